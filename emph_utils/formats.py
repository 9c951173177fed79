"""The task's files: sentences with or without labels, and predictions."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from emph_utils._io import labels
from emph_utils._io.decoding import read_lines
from emph_utils._io.files import file_name, write_atomically
from emph_utils._io.rows import Row, holds, quoted
from emph_utils._io.table import Table
from emph_utils.errors import EmphError
from emph_utils.metrics import Scores
from emph_utils.sentence import Sentence, composed

__all__ = ["read_predictions", "read_sentences", "write_submission"]

_POS = re.compile(r"[^a-z\d|]++")
_LABEL = re.compile(r"[^a-z\d]++|[BI]-\w++|[01]|\d*+[.,]\d++")  # not a number such as 2
_POS_HEADING = "[ux]?pos(tags?)?|partofspeech"


def read_sentences(path: Path | str, *, encoding: str | None = None) -> list[Sentence]:
    """A file with annotators' tags, probabilities or no labels. docs/files.md lists the forms."""
    table = Table(path, read_lines(path, encoding))
    annotators, value = labels.gold_columns(table)
    labelled = [*annotators, *([] if value is None else [value])]
    pos = table.named(_POS_HEADING)
    if not table.headings:
        after = [n for n in table.others if n > max(labelled, default=0)]
        pos = next((n for n in after if holds(table.rows, n, _POS)), None)
    values = iter([] if value is None else labels.numbers(table, value, "probability"))

    sentences = []
    for rows in table.sentences([*labelled, pos or table.word]):
        tags = tuple(labels.letters(table, row, annotators) for row in rows if annotators)
        if value is None:
            gold = tuple((len(tag) - tag.count("O")) / len(tag) for tag in tags)
        else:
            gold = tuple(next(values) for _ in rows)
        words, ids = tuple(row[table.word] for row in rows), _cells(rows, table.id)
        sentences.append(Sentence(words, gold or None, ids, tags or None, _cells(rows, pos)))
    return sentences


def read_labelled(path: Path | str, *, encoding: str | None = None) -> list[Sentence]:
    """As `read_sentences`, for a file that must have labels."""
    sentences = read_sentences(path, encoding=encoding)
    if sentences[0].probabilities is None:
        cause = "no tags or probabilities to score against; the gold file comes first"
        raise EmphError(f"{file_name(path)}: {cause}")
    return sentences


def read_words(path: Path | str, lines: Iterable[str]) -> list[Sentence]:
    """The words and ids in a file's lines, whatever labels or scores stand beside them."""
    table, sentences = Table(path, lines), []
    for rows in table.sentences(_label_like(table)):
        words = tuple(row[table.word] for row in rows)
        sentences.append(Sentence(words, ids=_cells(rows, table.id)))
    return sentences


def read_predictions(
    path: Path | str, gold: Sequence[Sentence], *, encoding: str | None = None
) -> list[list[float]]:
    """A score for each word of `gold`, from a file with the same ids and words in that order.

    `encoding` applies if the file is not Unicode, so that it can serve the gold file too.
    """
    table = Table(path, read_lines(path, legacy=encoding))
    column = labels.score_column(table, [p for each in gold for p in each.probabilities or ()])
    _check_words(table, gold)
    has_breaks = table.keys or any(row.after_blank for row in table.rows[1:])
    for rows, sentence in zip(
        table.sentences(table.others) if has_breaks else [], gold, strict=False
    ):
        if len(rows) != len(sentence):
            sizes = f"{len(rows)} words, but {len(sentence)} in the gold file"
            raise table.error(f"this sentence has {sizes}; check where the sentences end", rows[0])
    scores = iter(labels.numbers(table, column, "score"))
    return [[next(scores) for _ in sentence.words] for sentence in gold]


def submission_block(sentence: Sentence, scores: Scores, number: int) -> str:
    """One sentence's lines. Scores are fixed-point, as the official scorer sorts them as text."""
    lines, ids = [], sentence.ids or [f"S_{number}_{i}" for i in range(len(sentence))]
    for word_id, word, value in zip(ids, sentence.words, scores, strict=True):
        if not 0 <= value <= 1:
            raise EmphError(f"the score of {word_id} is {value}, not between 0 and 1")
        if not word.strip() or re.search("[\0\t\r\n]", word):
            raise EmphError(f"the word {word!r} is blank, or holds a tab or a line break")
        lines.append(f"{word_id}\t{quoted(word)}\t{abs(value):.8f}\n")  # -0.0 would keep its sign
    return "".join(lines)


def write_submission(
    path: Path | str,
    sentences: Sequence[Sentence],
    scores: Iterable[Scores],
    *,
    rescale: bool = False,
) -> None:
    """Id, word and score on each line, as the organisers' scorer reads them.

    `rescale` brings scores outside 0 to 1 within them. Unlike a clip, it makes no ties.
    """
    if rescale:
        scores = list(scores)
        low, high = min([0, *map(min, scores)]), max([1, *map(max, scores)])
        scores = [[(value - low) / (high - low) for value in each] for each in scores]
    pairs = zip(sentences, scores, strict=True)
    try:
        blocks = [submission_block(*pair, number) for number, pair in enumerate(pairs)]
    except EmphError as error:
        raise EmphError(f"cannot write {path}: {error}") from error
    write_atomically(Path(path), "\n".join(["", *blocks, ""]).encode())


def _label_like(table: Table) -> list[int]:
    return [n for n in table.others if holds(table.rows, n, _LABEL)]


def _cells(rows: list[Row], column: int | None) -> tuple[str, ...] | None:
    if column is None or not all(row[column] for row in rows):
        return None
    return tuple(row[column] for row in rows)


def _check_words(table: Table, gold: Sequence[Sentence]) -> None:
    def label(word_id: str, word: str) -> str:
        return f"{word_id if with_ids else ''} {composed(word)!r}".lstrip()

    with_ids = table.id is not None and all(sentence.ids for sentence in gold)
    wanted: list[str] = []
    for sentence in gold:
        wanted += map(label, sentence.ids or sentence.words, sentence.words)
    found = [label(row[table.id or 0], row[table.word]) for row in table.rows]
    if found == wanted:
        return
    common = min(len(found), len(wanted))
    i = next((i for i in range(common) if found[i] != wanted[i]), common)
    if i == len(found):
        cause = f"the file ends here; the gold file's words from {wanted[i]} on are missing"
    elif i == len(wanted) or found[i + 1 : i + 2] == [wanted[i]]:
        cause = f"{found[i]} is extra: the gold file does not have it here"
    elif wanted[i + 1 : i + 2] == [found[i]]:
        cause = f"{wanted[i]} is missing before this line"
    else:
        cause = f"{found[i]} does not match the gold file's {wanted[i]}"
    raise table.error(cause, table.rows[min(i, len(found) - 1)])

"""The task's files: sentences with or without labels, and predictions."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from emph_utils._io import labels
from emph_utils._io.decoding import read_lines
from emph_utils._io.files import file_name, write_atomically
from emph_utils._io.rows import TAGS, Cells, holds, quoted
from emph_utils._io.table import Table
from emph_utils.errors import EmphError
from emph_utils.metrics import Scores
from emph_utils.sentence import Sentence, composed

__all__ = ["read_predictions", "read_sentences", "write_submission"]

_POS = re.compile(r"[^a-z\d|]++")
_LABEL = re.compile(rf"[^a-z\d]++|{TAGS.pattern}|[01]|\d*+[.,]\d++")  # not a number such as 2
_POS_HEADING = "[ux]?pos(tags?)?|partofspeech"


def read_sentences(path: Path | str, *, encoding: str | None = None) -> list[Sentence]:
    """A file with annotators' tags, probabilities or no labels. docs/files.md lists the forms."""
    table = Table(path, read_lines(path, encoding))
    annotators, value = labels.gold_columns(table)
    labelled = [*annotators, *([] if value is None else [value])]
    pos = table.named(_POS_HEADING)
    if not table.headings:
        after = [n for n in table.others if n > max(labelled, default=0)]
        pos = next((n for n in after if holds(table[n], _POS)), None)
    tags = tuple(map("".join, zip(*(labels.letters(table, n) for n in annotators), strict=True)))
    if value is None:
        gold = tuple((len(tag) - tag.count("O")) / len(tag) for tag in tags)
    else:
        gold = labels.numbers(table, value, "probability")
    words, optional = table[table.word], (table[table.id], tags, table[pos])
    return [
        Sentence(words[rows], gold[rows] or None, *(_if_filled(cells[rows]) for cells in optional))
        for rows in table.sentences([*labelled, pos or table.word])
    ]


def read_labelled(path: Path | str, *, encoding: str | None = None) -> list[Sentence]:
    """As `read_sentences`, for a file that must have labels."""
    sentences = read_sentences(path, encoding=encoding)
    if sentences[0].probabilities is None:
        cause = "no tags or probabilities to score against; the gold file comes first"
        raise EmphError(f"{file_name(path)}: {cause}")
    return sentences


def read_words(path: Path | str, lines: list[str]) -> list[Sentence]:
    """The words and ids in a file's lines, whatever labels or scores stand beside them."""
    table = Table(path, lines)
    words, ids = table[table.word], table[table.id]
    blocks = table.sentences(n for n in table.others if holds(table[n], _LABEL))
    return [Sentence(words[rows], ids=_if_filled(ids[rows])) for rows in blocks]


def read_predictions(
    path: Path | str, gold: Sequence[Sentence], *, encoding: str | None = None
) -> list[list[float]]:
    """A score for each word of `gold`, from a file with the same ids and words in that order.

    `encoding` applies if the file is not Unicode, so that it can serve the gold file too.
    """
    table = Table(path, read_lines(path, encoding and "utf-8", encoding))
    column = labels.score_column(table, [p for each in gold for p in each.probabilities or ()])
    _check_words(table, gold)
    blocks = table.sentences(table.others) if table.keys or table.has_breaks else []
    for rows, sentence in zip(blocks, gold, strict=False):
        if rows.stop - rows.start != len(sentence):
            sizes = f"{rows.stop - rows.start} words, but {len(sentence)} in the gold file"
            raise table.error(f"this sentence has {sizes}; check where sentences end", rows.start)
    scores = iter(labels.numbers(table, column, "score"))
    return [list(islice(scores, len(sentence))) for sentence in gold]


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


def _if_filled(cells: Cells) -> Cells | None:
    return cells if cells and all(cells) else None


def _check_words(table: Table, gold: Sequence[Sentence]) -> None:
    def label(word_id: str, word: str) -> str:
        return f"{word_id} {composed(word)!r}" if with_ids else repr(composed(word))

    with_ids = table.id is not None and all(sentence.ids for sentence in gold)
    ids = tuple(chain.from_iterable(sentence.ids or sentence.words for sentence in gold))
    words = tuple(chain.from_iterable(sentence.words for sentence in gold))
    if words == table[table.word] and (not with_ids or ids == table[table.id]):
        return
    wanted = list(map(label, ids, words))
    found = list(map(label, table[table.id], table[table.word]))
    if found == wanted:  # only the way of storing accents differs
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
    raise table.error(cause, min(i, len(found) - 1))

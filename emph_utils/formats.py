"""The task's files: sentences with or without labels, and predictions."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from emph_utils._io.files import line_error, write_atomically
from emph_utils._io.rows import NUMBER, TAGS, TASK_ID, WORD_HEADINGS, Row, read_rows
from emph_utils.errors import EmphError
from emph_utils.metrics import Scores
from emph_utils.sentence import Sentence

__all__ = ["read_predictions", "read_sentences", "write_submission"]

_POS = re.compile(r"[^a-z\d|]+")
_TWO_PART_ID = re.compile(r"(\D*\d+\D+)(\d{1,9})")
_GOLD_HEADING, _PREDICTED_HEADING = ".*(gold|true|truth|target).*|label", ".*pred.*"
_SWAPPED = "are gold and predictions swapped? The gold file comes first"
_MAX_LONE_SENTENCE = 200


def read_sentences(path: Path | str) -> list[Sentence]:
    """A file with annotators' tags, bare probabilities or no labels. docs/files.md lists the forms."""
    table = _Table(path)
    tags = table.find(TAGS)
    value = table.named(_GOLD_HEADING, ".*prob.*", "emphasis|.*score")
    if value is None or value == tags:
        value = table.find(NUMBER)
    if table.is_named(value, _PREDICTED_HEADING):
        raise line_error(path, table.rows[0].line, f"predictions, not gold labels; {_SWAPPED}")
    pos = table.named("[ux]?pos(tags?)?|partofspeech")
    if pos is None and not table.headings:
        pos = table.find(_POS, after=max(table.word, tags or 0, value or 0))

    sentences = []
    for rows in table.sentences():
        letters = None if tags is None else tuple(table.letters(row, tags) for row in rows)
        if value is not None:
            gold = tuple(table.number(row, value, "probability") for row in rows)
        else:
            gold = tuple((len(tag) - tag.count("O")) / len(tag) for tag in letters or ())
        words, ids = tuple(row[table.word] for row in rows), _cells(rows, table.id)
        sentences.append(Sentence(words, gold or None, ids, letters, _cells(rows, pos)))
    return sentences


def read_words(path: Path | str, lines: Iterable[str]) -> list[Sentence]:
    """The words and ids in a file's lines, whatever labels or scores stand beside them."""
    table = _Table(path, lines)
    return [
        Sentence(tuple(row[table.word] for row in rows), ids=_cells(rows, table.id))
        for rows in table.sentences()
    ]


def read_predictions(path: Path | str, gold: Sequence[Sentence]) -> list[list[float]]:
    """A score for every word of `gold`, from a file that has the same ids and words in the same order."""
    table = _Table(path)
    column = table.named(_PREDICTED_HEADING, "scores?", "(?!gold|true).*score")
    if column is None:
        column = table.named("(?!gold|true).*prob.*") or table.word + 1
        if table.is_named(column, _GOLD_HEADING) or table.find(TAGS) == table.word + 1:
            raise line_error(path, table.rows[0].line, f"gold labels, not predictions; {_SWAPPED}")
    _check_words(table, gold)
    blocks = table.sentences() if any(row.after_blank for row in table.rows[1:]) else []
    for rows, sentence in zip(blocks, gold, strict=False):
        if len(rows) != len(sentence):
            cause = f"this sentence has {len(rows)} words, but {len(sentence)} in the gold file; check the blank lines"
            raise line_error(path, rows[0].line, cause)
    scores = (table.number(row, column, "score") for row in table.rows)
    return [[next(scores) for _ in sentence.words] for sentence in gold]


def submission_block(sentence: Sentence, scores: Scores, number: int) -> str:
    """One sentence's lines. The official scorer compares scores as text, so they are fixed-point, from 0 to 1."""
    lines, ids = [], sentence.ids or [f"S_{number}_{i}" for i in range(len(sentence))]
    for word_id, word, value in zip(ids, sentence.words, scores, strict=True):
        if not 0 <= value <= 1:
            raise EmphError(f"the score of {word_id} is {value}, not between 0 and 1")
        if not word.strip() or re.search("[\t\r\n]", word):
            raise EmphError(f"the word {word!r} is blank, or holds a tab or a line break")
        lines.append(f"{word_id}\t{word}\t{abs(value):.8f}\n")  # -0.0 would keep its sign
    return "".join(lines)


def write_submission(path: Path, sentences: Sequence[Sentence], scores: Iterable[Scores]) -> None:
    try:
        blocks = [
            submission_block(*pair, number)
            for number, pair in enumerate(zip(sentences, scores, strict=True))
        ]
    except EmphError as error:
        raise EmphError(f"cannot write {path}: {error}") from error
    write_atomically(path, "\n".join(["", *blocks, ""]).encode())


class _Table:
    """A file's rows, and what their columns mean."""

    def __init__(self, path: Path | str, lines: Iterable[str] | None = None) -> None:
        self.path = path
        self.headings, self.rows = read_rows(path, lines)
        word = self.named(*WORD_HEADINGS)
        self.word = 1 if word is None else word
        self.id = self.named("(word|token)id", "id")
        if self.id is None and self.word:
            self.id = self.word - 1
        for row in self.rows:
            if not row[self.word] or ("|" in row[self.word] and TAGS.fullmatch(row[self.word])):
                raise line_error(path, row.line, f"no word in column {self.word + 1}")
        if (
            word is None
            and self.find(NUMBER, after=0) == 1
            and not TASK_ID.fullmatch(self.rows[0][0])
        ):
            cause = "column 2 holds numbers, not words; add a header row that names the columns: word, probability"
            raise line_error(path, self.rows[0].line, cause)

    def is_named(self, column: int | None, pattern: str) -> bool:
        return any(
            i == column and re.fullmatch(pattern, heading)
            for i, heading in enumerate(self.headings)
        )

    def named(self, *patterns: str) -> int | None:
        """The column whose heading fits the earliest pattern."""
        for pattern in patterns:
            columns = [
                i for i, heading in enumerate(self.headings) if re.fullmatch(pattern, heading)
            ]
            if len(columns) > 1:
                names = " and ".join(repr(self.headings[i]) for i in columns)
                raise line_error(
                    self.path, self.rows[0].line, f"the columns {names} mean the same; remove one"
                )
            if columns:
                return columns[0]
        return None

    def find(self, pattern: re.Pattern[str], after: int | None = None) -> int | None:
        """The first column after the words in which half the values fit. The others are refused when read."""
        for column in range(
            (self.word if after is None else after) + 1, max(len(row.cells) for row in self.rows)
        ):
            fits = [bool(pattern.fullmatch(row[column])) for row in self.rows if row[column]]
            if fits and 2 * sum(fits) >= len(fits):
                return column
        return None

    def letters(self, row: Row, column: int) -> str:
        if not TAGS.fullmatch(row[column]):
            raise line_error(
                self.path, row.line, f"expected tags such as B|I|O, not {row[column][:60]!r}"
            )
        return row[column].replace("|", "")

    def number(self, row: Row, column: int, kind: str) -> float:
        cell, value = row[column], math.nan
        if NUMBER.fullmatch(cell):
            value = float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
        if not cell:
            raise line_error(self.path, row.line, f"no {kind} in column {column + 1}")
        if not math.isfinite(value):
            raise line_error(
                self.path, row.line, f"the {kind} {cell[:60]!r} is not a finite number"
            )
        if kind == "probability" and not 0 <= value <= 1:
            raise line_error(self.path, row.line, f"the probability {cell} is not between 0 and 1")
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) and any(
            "." in other[column] for other in self.rows
        ):
            raise line_error(
                self.path, row.line, f"the comma in {cell} may mark thousands or decimals"
            )
        return value

    def sentences(self) -> list[list[Row]]:
        """The task's own ids say where sentences start. Under other ids, blank lines do, and so does a restart."""
        ids = [row[self.id] if self.id is not None else "" for row in self.rows]
        if all(re.fullmatch(r"\d+\.0", i) for i in ids):  # a spreadsheet's whole numbers
            ids = [i.removesuffix(".0") for i in ids]
        strict = 2 * sum(bool(TASK_ID.fullmatch(i)) for i in ids) > len(ids)
        parts = [(m[1], int(m[2])) if (m := _TWO_PART_ID.fullmatch(i)) else ("", 1) for i in ids]
        first = min(1, *(position for _, position in parts))  # words are counted from 0 or from 1
        blocks: list[list[Row]] = []
        for row, word_id, (before, now) in zip(
            self.rows, ids, pairwise([("?", -2), *parts]), strict=True
        ):
            same, follows = now[0] == before[0], now[1] == before[1] + 1
            restarts = (
                now[1] == first and "" not in (now[0], before[0]) and (row.after_blank or not same)
            )
            if strict and not (TASK_ID.fullmatch(word_id) and (follows or restarts)):
                cause = f"the id {word_id} is out of sequence: mistyped, or a word is missing, repeated or moved"
                raise line_error(self.path, row.line, cause)
            if not blocks or restarts or (not same if strict else row.after_blank):
                blocks.append([])
            blocks[-1].append(row)
        blocks = _rejoin(blocks, self.id)
        for rows in blocks:
            if (
                1 < len(set(_cells(rows, self.id) or ())) < len(rows)
                or len(rows) == len(ids) > _MAX_LONE_SENTENCE
            ):
                cause = (
                    "several sentences seem to run together from here; put a blank line after each"
                )
                raise line_error(self.path, rows[0].line, cause)
        return blocks


def _rejoin(blocks: list[list[Row]], column: int | None) -> list[list[Row]]:
    """Where most sentences number their words anew, a blank line that the numbers run across is a stray one."""
    if column is None or not all(
        re.fullmatch(r"\d{1,9}(\.0)?", row[column]) for rows in blocks for row in rows
    ):
        return blocks
    starts = [float(rows[0][column]) for rows in blocks]
    if 2 * starts.count(starts[0]) <= len(starts):
        return blocks
    joined = blocks[:1]
    for start, rows in zip(starts[1:], blocks[1:], strict=True):
        if start == float(joined[-1][-1][column]) + 1:
            joined[-1] += rows
        else:
            joined.append(rows)
    return joined


def _cells(rows: list[Row], column: int | None) -> tuple[str, ...] | None:
    return (
        None
        if column is None or not all(row[column] for row in rows)
        else tuple(row[column] for row in rows)
    )


def _check_words(table: _Table, gold: Sequence[Sentence]) -> None:
    def label(word_id: str, word: str) -> str:
        return f"{word_id if with_ids else ''} {unicodedata.normalize('NFC', word)!r}".lstrip()

    with_ids = table.id is not None and all(sentence.ids for sentence in gold)
    wanted = [
        label(i, word) for s in gold for i, word in zip(s.ids or s.words, s.words, strict=True)
    ]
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
    raise line_error(table.path, table.rows[min(i, len(found) - 1)].line, cause)

"""A table of one word a line: its words, its ids, and where its sentences start."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile

from emph_utils._io.files import file_name, line_error, say
from emph_utils._io.rows import (
    LABEL,
    NUMBER,
    NUMBERED,
    TAGS,
    TASK_ID,
    WORD_HEADINGS,
    Row,
    holds,
    holds_ids,
    holds_texts,
    most,
    read_sheet,
)
from emph_utils.errors import EmphError

MAX_TABLE_BYTES = 200_000_000
SLIDE_ID = re.compile(r"S-(\d++)-\d++-\d++")
_MAX_LONE_SENTENCE = 200
_NUMBERING = "(ids?|idx|index|no|nr|num|number)?"
_SENTENCE_HEADING = f"sent(ence)?s?{_NUMBERING}|sid"
_GROUP_HEADING = f".*id|(text|doc|document|line|ad|poster|slide|quote|headline|slogan){_NUMBERING}"
_TWO_PART_ID = re.compile(r"(\D*+\d++\D++)(\d{1,9})")
_WHOLE = re.compile(r"(\d{1,9})(\.0)?")
_HALF_QUOTED = re.compile(r'"[^"\n]++\n[^"]++"')
_NOT_A_WORD = re.compile(rf"{LABEL.pattern}|-X-|_|[A-Z$]{{2,5}}")


class Table:
    """`word` and `id` are columns, `keys` those that name a row's sentence, `others` the rest."""

    def __init__(self, path: Path | str, lines: Iterable[str]) -> None:
        self.path, self._sheet = path, read_sheet(_within_limit(path, lines))
        sheet = self._sheet
        self.headings, self.rows = sheet.headings, sheet.rows
        if not (sheet.rows or sheet.header):
            raise EmphError(f"{file_name(path)}: the file is empty")
        self.word = self._find_words()
        self._check_rows()
        width = max(sheet.width, len(self.headings))
        columns = [n for n in range(width) if n != self.word]
        self.keys = list(filter(self._names_sentences, columns))
        self.id = self.named("(word|token)id", "id")
        before = self.word - 1
        if self.id is None and before >= 0 and not (self.headings and before in self.keys):
            numbers = self.is_named(before, "n[or]?|num(ber)?|idx|index|key") or self.counts(before)
            is_label = self.headings and holds(self.rows, before, LABEL) and not numbers
            self.id = None if is_label else before
        self.others = [n for n in columns if n not in (self.id, *self.keys)]

    def error(self, cause: str, row: Row | None = None) -> EmphError:
        """A refusal at a row; by default, the first."""
        return line_error(self.path, (row or self.rows[0]).line, cause)

    def name(self, column: int) -> str:
        """A column's heading as it was typed, or else its number."""
        header = self._sheet.header
        return repr(header[column][:60]) if header and header[column] else str(column + 1)

    def is_named(self, column: int, pattern: str) -> bool:
        """Whether the column has a heading that fits."""
        return column < len(self.headings) and bool(re.fullmatch(pattern, self.headings[column]))

    def named(self, *patterns: str, among: Iterable[int] | None = None) -> int | None:
        """The one column whose heading fits the earliest pattern."""
        among = range(len(self.headings)) if among is None else list(among)
        for pattern in patterns:
            columns = [column for column in among if self.is_named(column, pattern)]
            if len(columns) > 1:
                names = " and ".join(map(self.name, columns))
                raise self.error(f"the columns {names} mean the same; remove one")
            if columns:
                return columns[0]
        return None

    def counts(self, column: int) -> bool:
        """Whether it holds whole numbers that mostly go up by one, and not just 0 and 1."""
        found = [_WHOLE.fullmatch(row[column]) for row in self.rows]
        values = [int(match[1]) for match in found if match]
        rising = most(a + 1 == b for a, b in pairwise(values))
        return all(found) and max(values) > 1 and rising

    def sentences(self, labels: Iterable[int] = ()) -> list[list[Row]]:
        """The rows of each. `labels` are columns that are known to say nothing of sentences."""
        ids = [row[self.id] if self.id is not None else "" for row in self.rows]
        by_task_ids = holds(self.rows, self.id or 0, TASK_ID) or holds(self.rows, 0, SLIDE_ID)
        blocks: list[list[Row]] = []
        for row, starts in zip(self.rows, self._starts(ids), strict=True):
            if starts or not blocks:
                blocks.append([])
            blocks[-1].append(row)
        if by_task_ids:
            return blocks
        blocks = blocks if self.keys else self._rejoin(blocks)
        for rows in blocks:
            distinct = len({row[self.id] for row in rows}) if self.id is not None else 1
            too_long = len(rows) == len(ids) > _MAX_LONE_SENTENCE and not self.keys
            if too_long or 1 < distinct < len(rows):
                advice = "put a blank line after each, or add a column sentence_id"
                raise self.error(
                    f"several sentences seem to run together from here; {advice}", rows[0]
                )
        for column in set(self.others) - set(labels) if len(blocks) == 1 else ():
            if holds(self.rows, column, NUMBERED) and self._groups(column):
                advice = "name it sentence_id if so, and remove it if not"
                raise self.error(f"the column {self.name(column)} may number sentences; {advice}")
        return blocks

    def _find_words(self) -> int:
        """The named column. With no header: the second, unless that labels the first."""
        sheet, rows = self._sheet, self.rows
        named = self.named(*WORD_HEADINGS) if rows else None
        if named is not None:
            if self.headings[named] == "text" and holds_texts(rows, named):
                raise self.error(f"the column {self.name(named)} holds whole texts, not words")
            return named
        if most(len(row.cells) > 1 for row in rows):
            has_ids, few = holds_ids(rows, 0), 3 * len({row[1] for row in rows}) <= len(rows)
            if not has_ids and (few or holds(rows, 1, _NOT_A_WORD)):
                return 0
            if holds(rows, 1, NUMBER) and not holds(rows, 0, TASK_ID):
                raise self.error("column 2 holds numbers, not words; add a header row")
            if has_ids or any(holds(rows, n, LABEL) for n in range(2, sheet.width)):
                return 1
        cause = "no table here; expected one word a line, as id, word, then any labels"
        raise self.error(cause, next(filter(None, [*sheet.titles, sheet.header, *rows])))

    def _check_rows(self) -> None:
        """Refuse rows whose cells have shifted, as when a word holds the separator."""
        header, separator, rows = self._sheet.header, self._sheet.separator, self.rows
        for (row, cell), (_, following) in pairwise((r, cell) for r in rows for cell in r.cells):
            if cell[:1] == following[-1:] == '"' and _HALF_QUOTED.fullmatch(f"{cell}\n{following}"):
                raise self.error(f"the quoted cell {cell[:60]}… holds a line break or a tab", row)
        width = len(header.cells) if header and separator in ",;" else self._sheet.width
        wordless = all(TAGS.fullmatch(row[self.word]) for row in rows)
        wordless = wordless and bool(self._sheet.titles or "|" in rows[0][self.word])
        for row in rows:
            extra = sum(map(bool, row.cells[width:])) - (separator == "\t")  # that one is a note
            if extra > 0 or (separator == " " and len(row.cells) < width):
                cause = f"a missing value or line break, or a stray {separator!r}"
                raise self.error(f"{len(row.cells)} columns, not {width}: {cause}", row)
            if not row[self.word] or wordless or not (header or row[0]):
                raise self.error(f"no word in column {self.word + 1}, or no id before it", row)
        for n in range(self.word + 1, width - 1) if separator == "," and not header else ():
            if all(row[n].lstrip("-").isdigit() and row[n + 1].isdigit() for row in rows):
                raise self.error("commas may mark both columns and decimals; add a header row")
        for title in self._sheet.titles[-1:]:
            if sum(map(bool, title.cells)) == width and not (header or rows[0]).after_blank:
                say(f"{file_name(self.path)}: up to line {title.line} is skipped as a title")

    def _filled(self, column: int) -> list[str]:
        """Its cells. A blank one stands for the one above, as in merged cells."""
        cells = [row[column] for row in self.rows]
        for n in range(1, len(cells)):
            cells[n] = cells[n] or cells[n - 1]
        return cells

    def _groups(self, column: int) -> bool:
        """Whether its values come in runs that seldom return, as the names of sentences do."""
        runs = [value for value, _ in groupby(self._filled(column))]
        return 1 < len(runs) <= min(len(self.rows) * 2 / 3, len(set(runs)) * 4 / 3)

    def _names_sentences(self, column: int) -> bool:
        if self.is_named(column, _SENTENCE_HEADING):  # unless it numbers words within sentences
            repeats = any(a == b for a, b in pairwise(self._filled(column)))
            breaks = any(row.after_blank for row in self.rows[1:])
            return repeats or not (breaks or holds(self.rows, column, _TWO_PART_ID))
        may = self.is_named(column, _GROUP_HEADING) or (not self.headings and column < self.word)
        return may and self._groups(column)

    def _starts(self, ids: list[str]) -> list[bool]:
        """For each row, whether a sentence starts there."""
        starts = self._starts_by_id(ids)
        if not self.keys:
            return starts
        keys = list(zip(*map(self._filled, self.keys), strict=True))
        named = any(self.is_named(column, _SENTENCE_HEADING) for column in self.keys)
        decisive, seen = named and len(set(keys)) > 1, set()
        for n, (row, key) in enumerate(zip(self.rows, keys, strict=True)):
            changes = n == 0 or key != keys[n - 1]
            if changes and key in seen and not starts[n] and " " not in "".join(key):
                raise self.error(
                    "this row is apart from the rest of its sentence; sort the rows", row
                )
            starts[n] = changes or (starts[n] and not decisive)
            seen.add(key)
        return starts

    def _starts_by_id(self, ids: list[str]) -> list[bool]:
        """The task's own ids say where. Under other ids, blank lines do, and so does a restart."""
        strict = 2 * sum(bool(TASK_ID.fullmatch(each)) for each in ids) > len(ids)
        parts = list(map(_id_parts, ids))
        first = min(1, *(position for _, position in parts))  # words are counted from 0 or from 1
        starts = []
        for row, word_id, (before, now) in zip(
            self.rows, ids, pairwise([("?", -2), *parts]), strict=True
        ):
            same, follows = now[0] == before[0], now[1] == before[1] + 1
            restarts = (
                now[1] == first and "" not in (now[0], before[0]) and (row.after_blank or not same)
            )
            if strict and not (TASK_ID.fullmatch(word_id) and (follows or restarts)):
                cause = "mistyped, or a word is missing, repeated or moved"
                raise self.error(f"the id {word_id[:60]} is out of sequence: {cause}", row)
            starts.append(restarts or (not same if strict else row.after_blank))
        return starts

    def _rejoin(self, blocks: list[list[Row]]) -> list[list[Row]]:
        """If most sentences number their words anew, a blank line that they run across is stray."""
        column = self.id
        if column is None or not all(_WHOLE.fullmatch(row[column]) for row in self.rows):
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


def _id_parts(word_id: str) -> tuple[str, int]:
    """The sentence's part of an id and the word's position; ("", 1) if it has no such parts."""
    slide = SLIDE_ID.fullmatch(word_id)
    if slide:
        return slide[1], int(word_id.rpartition("-")[2][:9])
    match = None if _WHOLE.fullmatch(word_id) else _TWO_PART_ID.fullmatch(word_id)
    return (match[1], int(match[2])) if match else ("", 1)


def _within_limit(path: Path | str, lines: Iterable[str]) -> list[str]:
    """A file is measured before it is read, and a pipe waits on disk until it has ended."""
    size = Path(path).stat().st_size if str(path) != "-" and Path(path).is_file() else 0
    written = -1  # the last line may have had no ending
    with SpooledTemporaryFile(MAX_TABLE_BYTES // 20) as spool:
        for line in lines if size <= MAX_TABLE_BYTES else ():
            written += spool.write(f"{line}\n".encode())
            if written > MAX_TABLE_BYTES:
                break
        if max(size, written) > MAX_TABLE_BYTES:
            raise EmphError(f"{file_name(path)}: a table may have up to 200 MB; split the file")
        spool.seek(0)
        return spool.read().decode().split("\n")

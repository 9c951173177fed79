"""Split a file of one word a line into rows of cells, whichever program saved it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from emph_utils._io.files import file_name, line_error, read_lines
from emph_utils.errors import EmphError

_MAX_TITLE_ROWS = 20
_FIRST_CELL = re.compile(r'\s*"?([^\s,;"]+)"?( *\t|[,; ])')
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')
_HALF_QUOTED = re.compile(r'"[^"]+\n[^"]+"')
_NUMBERED = re.compile(r"(?=\D*\d)\S+")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?( ?%)?|nan", re.IGNORECASE)
TAGS = re.compile(r"[BIO](\|[BIO])*")
TASK_ID = re.compile(r"[SQ]_\d+_\d{1,9}")
WORD_HEADINGS = ("words?|tokens?", "text|form")


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]
    after_blank: bool

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def headings(self) -> list[str]:
        return [re.sub("[^a-z]", "", cell.lower()) for cell in self.cells]


def split_rows(lines: list[str]) -> tuple[str, list[Row]]:
    """The separator, and every row that is not blank."""
    separator = _separator(lines)
    split = [(), *(_split(line, separator) for line in lines)]
    return separator, [
        Row(n, cells, not any(split[n - 1])) for n, cells in enumerate(split) if any(cells)
    ]


def read_rows(path: Path | str, lines: Iterable[str] | None = None) -> tuple[list[str], list[Row]]:
    """The column headings in lower-case letters (none without a header row), and the rows of data."""
    separator, rows = split_rows(list(read_lines(path) if lines is None else lines))
    if not rows:
        raise EmphError(f"{file_name(path)}: the file is empty")
    start, header = _start(rows, separator)
    if start is None or start == len(rows):
        raise line_error(
            path,
            rows[0].line,
            "no table here; expected one word a line, as id, word, then any labels",
        )
    rows = rows[start:]
    if (
        separator == " "
        and header
        and (len(header.cells) != len(rows[0].cells) or "id" not in header[0].lower())
    ):
        header = (
            None if _NUMBERED.fullmatch(rows[0][0]) else header
        )  # a title, or headings with spaces in them
    _check_columns(path, header, rows, separator)
    return header.headings if header else [], rows


def _separator(lines: list[str]) -> str:
    """What most often follows a line's first cell. Words can hold commas and semicolons, but ids do not."""
    votes = Counter({"\t": 0})
    for match in filter(None, map(_FIRST_CELL.match, lines)):
        votes[match[2][-1]] += (
            5 if _NUMBERED.match(match[1]) else 1
        )  # a long title must not outvote a short table
    return votes.most_common(1)[0][0]


def _split(line: str, separator: str) -> tuple[str, ...]:
    if separator in ",;":
        try:
            cells = next(
                csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True)
            )
        except csv.Error:  # a lone " is a word
            cells = line.split(separator)
        return tuple(cell.strip() for cell in cells)
    spaced = separator == " " or (TASK_ID.match(line) and "\t" not in line.rstrip())
    cells = [cell.strip() for cell in line.split(None if spaced else "\t")]
    return tuple(_unquote(cell, always=cells[0].startswith('"')) for cell in cells)


def _unquote(cell: str, always: bool) -> str:
    """The task's format has no quoting, so quotes go only where a spreadsheet would have added them."""
    if (match := _QUOTED.fullmatch(cell)) and (always or re.search('[",;]', match[1])):
        return match[1].replace('""', '"')
    return "" if always and cell == '""' else cell


def _width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _start(rows: list[Row], separator: str) -> tuple[int | None, Row | None]:
    """The index of the first row of data, and the header row above it. Any other row above it is a title."""
    width, start, header = _width(rows), None, None
    for i, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        fits = row[1] and (separator != " " or len(row.cells) == width)
        if TASK_ID.fullmatch(row[0]) or (fits and _NUMBERED.fullmatch(row[0])):
            return (i if start is None else start), header
        if any(NUMBER.fullmatch(cell) or TAGS.fullmatch(cell) for cell in row.cells[1:]):
            start = i if start is None and fits and not TASK_ID.match(rows[-1][0]) else start
        elif row[1] and any(
            re.fullmatch("|".join(WORD_HEADINGS), heading) for heading in row.headings
        ):
            start, header = i + 1, row
    return start, header


def _check_columns(path: Path | str, header: Row | None, rows: list[Row], separator: str) -> None:
    """Refuse rows whose cells have shifted, as when a word holds the separator."""
    for (line, cell), (_, following) in pairwise(
        (row.line, cell) for row in rows for cell in row.cells
    ):
        if cell[:1] == following[-1:] == '"' and _HALF_QUOTED.fullmatch(f"{cell}\n{following}"):
            raise line_error(
                path, line, f"the quoted cell {cell[:60]}… holds a line break or a tab"
            )
    width = len(header.cells) if header and separator in ",;" else _width(rows)
    for row in rows:
        if not header and (not row[0] or " " in row[0] or len(row.cells) < 2):
            raise line_error(
                path, row.line, f"expected an id and a word, not {' '.join(row.cells)[:60]!r}"
            )
        extra = sum(map(bool, row.cells[width:])) - (
            separator == "\t"
        )  # no word holds a tab, so one more is a note
        if extra > 0 or (separator == " " and len(row.cells) < width):
            cause = f"{len(row.cells)} columns, not {width}: a missing value or line break, or a stray {separator!r}"
            raise line_error(path, row.line, cause)
    if separator == "," and not header:
        for column in range(2, width - 1):
            if all(row[column].lstrip("-").isdigit() and row[column + 1].isdigit() for row in rows):
                cause = "commas may mark both columns and decimals; quote the numbers, or add a header row"
                raise line_error(path, rows[0].line, cause)

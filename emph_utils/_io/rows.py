"""Split a file of one word a line into a header and rows of cells, whichever program saved it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode

NUMBER = re.compile(r"[+-]?(\d++([.,]\d*+)?|[.,]\d++)(e[+-]?\d++)?( ?%)?|nan", re.IGNORECASE)
TAGS = re.compile(r"[BIO](\|[BIO])*+|[BI]-\w++")
LABEL = re.compile(f"(?i:{NUMBER.pattern})|{TAGS.pattern}")
TASK_ID = re.compile(r"[SQ]_\d++_\d{1,9}")
NUMBERED = re.compile(r"(?=\D*+\d)\S++")
WORD_HEADINGS = ("words?|tokens?", "text|form")
_MAX_TITLE_ROWS = 20
_COMMENT = re.compile(r"#++( |$)")
_FIRST_CELL = re.compile(r'\s*+"?([^\s,;"]++)"?( *+\t|[,; ])')
_CLEAR_SEPARATORS = {"\t": r"\S *+\t\s*+\S", ";": ";", ",": r",[^\d\s]|[^\d\s],"}
_QUOTED = re.compile(r'"((?:[^"]|"")++)"')


@dataclass(frozen=True, slots=True)
class Row:
    """A line's cells. Those past its end are empty."""

    line: int
    cells: tuple[str, ...]
    after_blank: bool

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    """A file's rows, sorted into titles, at most one header, and data."""

    separator: str
    width: int
    titles: list[Row]
    header: Row | None
    rows: list[Row]

    @property
    def headings(self) -> list[str]:
        """The header's cells in lower-case letters; none without a header."""
        return _headings(self.header) if self.header else []


def most(facts: Iterable[object], share: float = 0.5) -> bool:
    """Whether that share of them is true, and at least one."""
    counts = Counter(map(bool, facts))
    return counts[True] >= max(1, share * counts.total())


def holds(rows: Sequence[Row], column: int, pattern: re.Pattern[str]) -> bool:
    """Whether half of a column's values fit. The others are refused when they are read."""
    counts = Counter(filter(None, (row[column] for row in rows)))
    fitting = sum(count for value, count in counts.items() if pattern.fullmatch(value))
    return 0 < counts.total() <= 2 * fitting


def holds_ids(rows: Sequence[Row], column: int) -> bool:
    """Ids have digits, or else repeat or go up by a letter from one row to the next."""
    cells = [row[column] for row in rows if row[column]]
    alike = (b in (a, a[:-1] + chr(ord(a[-1]) + 1 & 0xFFFF)) for a, b in pairwise(cells))
    return most((NUMBERED.fullmatch(row[column]) for row in rows), 0.6) or most(alike, 0.6)


def holds_texts(rows: Sequence[Row], column: int) -> bool:
    """Whether too many of its cells have several words for it to be a column of words."""
    return most((" " in row[column] for row in rows), 0.25)


def word_column(headings: Sequence[str]) -> int | None:
    """The first column that is named as the words are."""
    for pattern in WORD_HEADINGS:
        for column, heading in enumerate(headings):
            if re.fullmatch(pattern, heading):
                return column
    return None


def read_sheet(lines: list[str]) -> Sheet:
    """This refuses nothing, so that it can be tried on prose too."""
    lines = ["" if line.startswith("-DOCSTART-") else line for line in lines]
    separator = _separator([line for line in lines if line.strip() and not _COMMENT.match(line)])
    cells = [(), *(_split(line, separator) for line in lines)]
    rows = [Row(n, each, not any(cells[n - 1])) for n, each in enumerate(cells) if any(each)]
    plain = [row for row in rows if not _COMMENT.match(lines[row.line - 1])]
    width = mode(len(row.cells) for row in reversed(plain)) if plain else 0  # titles lose a tie
    labels = {n: kind for n in range(width) for kind in (NUMBER, TAGS) if holds(plain, n, kind)}
    has_ids = holds(plain, 0, NUMBERED)

    def is_data(row: Row) -> bool:
        whole = any(row.cells[1:]) and (separator != " " or len(row.cells) == width)
        fits = [kind.fullmatch(row[column]) for column, kind in labels.items()]
        names_all = fits and not any(fits) and word_column(_headings(row)) is not None
        numbered = has_ids and NUMBERED.fullmatch(row[0]) and not names_all
        labelled = fits and all(fits) and not TASK_ID.fullmatch(plain[-1][0])
        return bool(TASK_ID.fullmatch(row[0]) or (whole and (numbered or labelled)))

    start = next((n for n, row in enumerate(rows[:_MAX_TITLE_ROWS]) if is_data(row)), None)
    header = None
    for n, row in enumerate(rows[: _MAX_TITLE_ROWS if start is None else start]):
        if _is_header(row, rows[n + 1 :], separator, width):
            header, titles, data = row, rows[:n], rows[n + 1 :]
            if start is None:
                break
    if header is None:
        titles, data = rows[: start or 0], rows[start or 0 :]

    kept, after_blank = [], False
    for row in data:
        after_blank |= row.after_blank
        if header and row.cells == header.cells:  # files were joined here
            after_blank = True
        elif not _COMMENT.match(lines[row.line - 1]) or is_data(row):
            kept.append(Row(row.line, row.cells, after_blank))
            after_blank = False
    titles = [row for row in titles if not _COMMENT.match(lines[row.line - 1])]
    return Sheet(separator, width, titles, header, kept)


def quoted(cell: str) -> str:
    """A cell for a tab-separated file: in quotes only if it would not read back without them."""
    return cell if _unquote(cell.strip()) == cell else '"{}"'.format(cell.replace('"', '""'))


def _headings(row: Row) -> list[str]:
    return [re.sub("[^a-z]", "", cell.lower()) for cell in row.cells]


def _is_header(row: Row, below: list[Row], separator: str, width: int) -> bool:
    """It names the words, and the rows below have words there. Between spaces, it may be prose."""
    word = word_column(_headings(row))
    if word is None or sum(map(bool, row.cells)) < 2 or "=" in row[0]:
        return False
    if separator == " ":
        fits = len(row.cells) == width and row[0] != "#"
        if holds_ids(below, 0):
            return fits and word > 0
        return fits and any(holds(below, n, LABEL) for n in range(width) if n != word)
    return True


def _separator(lines: list[str]) -> str:
    """One that most lines have; failing that, what most often follows a line's first cell."""
    for separator, pattern in _CLEAR_SEPARATORS.items():
        if most((re.search(pattern, line) for line in lines), 0.75):
            return separator
    votes = Counter({"\t": 0})
    for match in filter(None, map(_FIRST_CELL.match, lines)):
        # A long title must not outvote a short table.
        votes[match[2][-1]] += 5 if NUMBERED.match(match[1]) else 1
    return votes.most_common(1)[0][0]


def _split(line: str, separator: str) -> tuple[str, ...]:
    if separator in ",;":
        try:
            (cells,) = csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True)
        except csv.Error:  # a lone " is a word
            cells = line.split(separator)
        return tuple(cell.strip() for cell in cells)
    spaced = separator == " " or (TASK_ID.match(line) and "\t" not in line.rstrip())
    cells = [cell.strip() for cell in line.split(None if spaced else "\t")]
    return tuple(_unquote(cell, always=cells[0].startswith('"')) for cell in cells)


def _unquote(cell: str, always: bool = False) -> str:
    """The task's format has no quoting, so quotes go only where a spreadsheet would add them."""
    match = _QUOTED.fullmatch(cell)
    if match and (always or re.search(r'[",;]|^\s|\s$', match[1])):
        return match[1].replace('""', '"')
    return "" if always and cell == '""' else cell

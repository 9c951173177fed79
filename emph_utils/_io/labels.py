"""Which of a table's columns hold the gold labels or the scores, and their values."""

import math
import re
from functools import lru_cache

from emph_utils._io.files import file_name, say
from emph_utils._io.rows import NUMBER, TAGS, Cells, holds, most
from emph_utils._io.table import Table

_GOLD, _PREDICTED = ".*(gold|true|truth|target).*", ".*pred.*"
_SWAPPED = "are gold and predictions swapped? The gold file comes first"
_VOTE = re.compile(r"[01]([.,]0)?")
_PROBABILITY = re.compile(r"0?([.,]\d++)?|1([.,]0++)?|.*(%|e[+-]\d++)", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_AS_BIO = str.maketrans("SUEL10", "BBIIBO")  # a span of one word begins; a span's end is inside it


def gold_columns(table: Table) -> tuple[list[int], int | None]:
    """The annotators' columns, and that of the probability."""
    own = [n for n in table.others if not table.is_named(n, _PREDICTED)]
    annotators = [n for n in own if holds(table[n], TAGS)]
    _check_same_marks(table, annotators)
    numbers = [n for n in own if n not in annotators and holds(table[n], NUMBER)]
    votes = [n for n in numbers if most(map(_VOTE.fullmatch, set(table[n]) - {""}), 1)]
    stems = {heading[:-1] for n, heading in enumerate(table.headings) if n in votes}
    if not annotators and len(votes) > 1 and len(stems) < 2:  # ann1, ann2; or A, B
        annotators = votes
    rest = [n for n in own if n not in annotators]
    value = table.named(f"{_GOLD}|label", ".*prob.*", "emphasis|.*score", among=rest)
    if value is not None:
        return annotators, value
    if not annotators and len(votes) > 2:
        annotators, names = votes, ", ".join(map(table.name, votes))
        say(f"{file_name(table.path)}: each of the columns {names} is read as an annotator")

    numbers = [n for n in numbers if n not in annotators]
    if annotators or len(numbers) > 1:
        numbers = [n for n in numbers if holds(table[n], _PROBABILITY) and not table.counts(n)]
    if not (annotators or numbers) and len(own) < len(table.others):
        raise table.error(f"predictions, not gold labels; {_SWAPPED}")
    return annotators, _only(table, numbers, "probability")


def score_column(table: Table, gold: list[float]) -> int:
    """The one that is named so, or else the only column of numbers."""
    own = [n for n in table.others if not table.is_named(n, _GOLD)]
    column = table.named(_PREDICTED, "scores?", ".*score", among=own)
    if column is not None:
        return column
    column = table.named(".*prob.*", among=own)
    if column is None:
        numeric = [n for n in own if holds(table[n], NUMBER)]
        if not table.headings:  # some teams append the gold to each row of a submission
            numeric[1:] = [n for n in numeric[1:] if not _copies(table[n], gold)]
        column = _only(table, numeric, "score")
    if column is None:
        column = table.word + 1
    are_votes = table.is_named(column, "label") and all(map(_VOTE.fullmatch, table[column]))
    if are_votes or table.is_named(column, _GOLD) or holds(table[table.word + 1], TAGS):
        raise table.error(f"gold labels, not predictions; {_SWAPPED}")
    return column


def letters(table: Table, column: int) -> Cells:
    """B, I or O for each annotator in each row. A vote of 1 is B."""
    cells, found = table[column], {}
    for cell in dict.fromkeys(cells):
        if not (TAGS.fullmatch(cell) or _VOTE.fullmatch(cell)):
            cause = f"expected tags such as B|I|O in column {table.name(column)}, not {cell[:60]!r}"
            raise table.error(cause, cells.index(cell))
        found[cell] = "".join(tag[0] for tag in cell.split("|")).translate(_AS_BIO)
    return tuple(map(found.__getitem__, cells))


def numbers(table: Table, column: int, kind: str) -> tuple[float, ...]:
    """Every row's "score", or its "probability", which lies from 0 to 1."""
    cells = table[column]
    values, has_points = tuple(map(lru_cache(_value), cells)), any("." in cell for cell in cells)
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if not cell:
            raise table.error(f"no {kind} in column {column + 1}", row)
        if not math.isfinite(value):
            raise table.error(f"the {kind} {cell[:60]!r} is not a finite number", row)
        if kind == "probability" and not 0 <= value <= 1:
            raise table.error(f"the probability {cell[:60]} is not between 0 and 1", row)
        if has_points and "," in cell and _THOUSANDS.fullmatch(cell):
            raise table.error(f"the comma in {cell} may mark thousands or decimals", row)
    return values


def _check_same_marks(table: Table, columns: list[int]) -> None:
    """Annotators mark the same thing. CoNLL's chunks and entities have tags too, but others."""
    tags = [{tag for cell in set(table[n]) for tag in cell.split("|")} - {"O", ""} for n in columns]
    marks = [{tag[1:].casefold() for tag in each} for each in tags if each]
    if marks and not set.intersection(*marks):
        listed = zip(map(table.name, columns), tags, strict=True)
        names = " and ".join(f"{name} ({min(each)[:60]})" for name, each in listed if each)
        raise table.error(f"the columns {names} tag different things; keep only those of emphasis")


def _copies(cells: Cells, gold: list[float]) -> bool:
    """Whether it holds the gold probabilities, to two decimals or more."""
    gaps = (abs(_value(cell) - p) for cell, p in zip(cells, gold, strict=False))
    return bool(gold) and all(gap < 0.0051 for gap in gaps)


def _value(cell: str) -> float:
    if not NUMBER.fullmatch(cell):
        return math.nan
    return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)


def _only(table: Table, columns: list[int], kind: str) -> int | None:
    """Among several, one that is constant or counts the rows cannot be it."""
    if len(columns) > 1:
        columns = [n for n in columns if len(set(table[n])) > 1 and not table.counts(n)] or columns
    if len(columns) > 1:
        names = " and ".join(map(table.name, columns))
        advice = f'in a header row, name the right one "{kind}"'
        raise table.error(f"the columns {names} could each be the {kind}; {advice}")
    return columns[0] if columns else None

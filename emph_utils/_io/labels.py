"""Which of a table's columns hold the gold labels or the scores, and their values."""

import math
import re

from emph_utils._io.files import file_name, say
from emph_utils._io.rows import NUMBER, TAGS, Row, holds, most
from emph_utils._io.table import Table

_GOLD, _PREDICTED = ".*(gold|true|truth|target).*", ".*pred.*"
_SWAPPED = "are gold and predictions swapped? The gold file comes first"
_VOTE = re.compile(r"[01]([.,]0)?")
_PROBABILITY = re.compile(r"0?([.,]\d++)?|1([.,]0++)?|.*(%|e[+-]\d++)", re.IGNORECASE)


def gold_columns(table: Table) -> tuple[list[int], int | None]:
    """The annotators' columns, and that of the probability."""
    rows, own = table.rows, [n for n in table.others if not table.is_named(n, _PREDICTED)]
    annotators = [n for n in own if holds(rows, n, TAGS)]
    numbers = [n for n in own if holds(rows, n, NUMBER)]
    votes = [n for n in numbers if most((_VOTE.fullmatch(row[n]) for row in rows if row[n]), 1)]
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
        numbers = [n for n in numbers if holds(rows, n, _PROBABILITY) and not table.counts(n)]
    if not (annotators or numbers) and len(own) < len(table.others):
        raise table.error(f"predictions, not gold labels; {_SWAPPED}")
    return annotators, _only(table, numbers, "probability")


def score_column(table: Table, gold: list[float]) -> int:
    """The one that is named so, or else the only column of numbers."""
    rows, own = table.rows, [n for n in table.others if not table.is_named(n, _GOLD)]
    column = table.named(_PREDICTED, "scores?", ".*score", among=own)
    if column is not None:
        return column
    column = table.named(".*prob.*", among=own)
    if column is None:
        numeric = [n for n in own if holds(rows, n, NUMBER)]
        if not table.headings:  # some teams append the gold to each row of a submission
            numeric[1:] = [n for n in numeric[1:] if not _copies(table, n, gold)]
        column = _only(table, numeric, "score")
    if column is None:
        column = table.word + 1
    are_votes = table.is_named(column, "label") and all(_VOTE.fullmatch(r[column]) for r in rows)
    if are_votes or table.is_named(column, _GOLD) or holds(rows, table.word + 1, TAGS):
        raise table.error(f"gold labels, not predictions; {_SWAPPED}")
    return column


def letters(table: Table, row: Row, columns: list[int]) -> str:
    """B, I or O for each annotator. A vote of 1 is B."""
    tags = []
    for column in columns:
        cell = row[column]
        if _VOTE.fullmatch(cell):
            cell = "OB"[int(cell[0])]
        if not TAGS.fullmatch(cell):
            raise table.error(
                f"expected tags such as B|I|O in column {table.name(column)}, not {cell[:60]!r}",
                row,
            )
        tags += cell.partition("-")[0].split("|")
    return "".join(tags)


def numbers(table: Table, column: int, kind: str) -> list[float]:
    """Every row's "score", or its "probability", which lies from 0 to 1."""
    values, has_points = [], any("." in row[column] for row in table.rows)
    for row in table.rows:
        cell, value = row[column], _value(row[column])
        if not cell:
            raise table.error(f"no {kind} in column {column + 1}", row)
        if not math.isfinite(value):
            raise table.error(f"the {kind} {cell[:60]!r} is not a finite number", row)
        if kind == "probability" and not 0 <= value <= 1:
            raise table.error(f"the probability {cell[:60]} is not between 0 and 1", row)
        if has_points and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
            raise table.error(f"the comma in {cell} may mark thousands or decimals", row)
        values.append(value)
    return values


def _copies(table: Table, column: int, gold: list[float]) -> bool:
    """Whether it holds the gold probabilities, to two decimals or more."""
    gaps = (abs(_value(row[column]) - p) for row, p in zip(table.rows, gold, strict=False))
    return bool(gold) and all(gap < 0.0051 for gap in gaps)


def _value(cell: str) -> float:
    if not NUMBER.fullmatch(cell):
        return math.nan
    return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)


def _only(table: Table, columns: list[int], kind: str) -> int | None:
    """Among several, one that is constant or counts the rows cannot be it."""
    if len(columns) > 1:
        varying = [n for n in columns if len({row[n] for row in table.rows}) > 1]
        columns = [n for n in varying if not table.counts(n)] or columns
    if len(columns) > 1:
        names = " and ".join(map(table.name, columns))
        advice = f'in a header row, name the right one "{kind}"'
        raise table.error(f"the columns {names} could each be the {kind}; {advice}")
    return columns[0] if columns else None

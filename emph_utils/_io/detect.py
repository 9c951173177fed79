"""Tell a table of one word a line from plain text, by a file's first lines."""

import re
from itertools import pairwise

from emph_utils._io.rows import TAGS, TASK_ID, WORD_HEADINGS, Row, split_rows

TASK_ROW = re.compile(
    rf'\s*"?{TASK_ID.pattern}"?( *\t|[,;]\S| +\S+\s*$| +\S+ +([BIO]\||[01][.,]\d))'
)
_WORD_HEADING = re.compile("|".join(WORD_HEADINGS))
_OTHER_HEADING = re.compile(
    "(word|token|sent|sentence)?id|sentence|[ux]?pos|.*prob.*|emphasis|gold|score|label|tags"
)
_PROBABILITY = re.compile(r"0[.,]\d+|1[.,]0+|\d([.,]\d+)?e[+-]\d+", re.IGNORECASE)
_COUNTER = re.compile(r"(\S{0,80}?)(\d{1,9})(?:\.0)?")
_SHORT_LIST = 5  # up to this many numbered words are more likely a list than a table


def is_table(lines: list[str]) -> bool:
    """It takes the task's ids; or else one word in most rows, along with a header, labels or ids that count up."""
    separator, rows = split_rows(lines)
    if any(map(TASK_ROW.match, lines)) or sum(bool(TASK_ID.fullmatch(row[0])) for row in rows) > 1:
        return True
    column = None
    for n, row in enumerate(rows):
        words = [i for i, heading in enumerate(row.headings) if _WORD_HEADING.fullmatch(heading)]
        others = row.headings[:2] if separator == " " else row.headings
        if words and any(map(_OTHER_HEADING.fullmatch, others)):
            column, rows = words[0], rows[n + 1 :]
            break
    if separator == " ":  # every cell is one word, so it is the rows' equal lengths that count
        fitting = [row for row in rows if len(row.cells) == len(rows[-1].cells) > 1]
    else:
        fitting = [
            row for row in rows if row[1] and " " not in row[1 if column is None else column]
        ]
    if column is not None:
        return 2 * len(fitting) >= len(rows) or not any(row[column] for row in rows)
    if not fitting or 2 * len(fitting) < len(rows) - 1:
        return False

    def most(count: int) -> bool:
        return 2 * count >= len(fitting) > 1

    ids = [match for row in fitting if (match := _COUNTER.fullmatch(row[0]))]
    labelled = most(sum(map(_has_label, fitting)))
    counting = most(sum(a[1] == b[1] and int(a[2]) + 1 == int(b[2]) for a, b in pairwise(ids)))
    if (
        separator == " " or f"{separator} " in lines[fitting[-1].line - 1]
    ):  # spaced like prose, so more is needed
        listed = len(fitting[-1].cells) > 2 or (
            len(ids) <= _SHORT_LIST and not any(match[1] for match in ids)
        )
        return (labelled and most(len(ids))) or (counting and not listed)
    return labelled or counting


def _has_label(row: Row) -> bool:
    return any(
        _PROBABILITY.fullmatch(cell) or ("|" in cell and TAGS.fullmatch(cell))
        for cell in row.cells[1:]
    )

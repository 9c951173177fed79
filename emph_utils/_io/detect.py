"""Tell a table of one word a line from plain text, by a file's first lines."""

import re
from itertools import pairwise
from typing import Literal

from emph_utils._io.rows import (
    LABEL,
    TAGS,
    TASK_ID,
    Sheet,
    holds,
    holds_ids,
    holds_texts,
    most,
    read_sheet,
    word_column,
)
from emph_utils._io.table import SLIDE_ID

TASK_ROW = re.compile(
    rf'\s*+"?({TASK_ID.pattern}|{SLIDE_ID.pattern})"?'
    r"( *+\t|[,;]\S| ++\S++\s*+$| ++\S++ ++([BIO]\||[01][.,]\d))"
)
_ID_HEADING = re.compile("(word|token|sent|sentence)?id|sentence")
_LABEL_HEADING = re.compile("[ux]?pos|.*prob.*|emphasis|gold|score|labels?|tags?|ann.*|pred.*")
_PROBABILITY = re.compile(r"0[.,]\d++|1[.,]0++|\d([.,]\d++)?e[+-]\d++", re.IGNORECASE)
_COUNTER = re.compile(r"(\S{0,80}?)(\d{1,9})(?:\.0)?")
_SHORT_LIST = 5  # up to this many numbered words are more likely a list than a table


def detect(lines: list[str]) -> Literal["task", "table", "texts", "prose"]:
    """ "task" has the task's ids, and "table" is a guess. "texts" is a table of whole texts."""
    sheet = read_sheet(lines)
    ids = sum(bool(TASK_ID.fullmatch(cell)) for row in sheet.rows for cell in row.cells[:3])
    if any(map(TASK_ROW.match, lines)) or ids > max(1, len(sheet.rows) / 2):
        return "task"
    # As in prose, a space follows the separator.
    spaced = sheet.separator == " " or most(f"{sheet.separator} " in line for line in lines if line)
    word = word_column(sheet.headings)
    if word is not None and _header_is_proven(sheet, word, spaced):
        return "texts" if holds_texts(sheet.rows, word) else "table"
    is_conll = any(line.startswith("-DOCSTART-") for line in lines)
    return "table" if is_conll or _has_ids_or_labels(sheet, spaced) else "prose"


def _header_is_proven(sheet: Sheet, word: int, spaced: bool) -> bool:
    """Some other column holds what its heading says. Unlike prose, a tight row needs less."""
    rows = sheet.rows
    if rows and not most(len(row.cells) == len(sheet.headings) for row in rows):
        return False
    for column, heading in enumerate(sheet.headings):
        is_id, is_label = _ID_HEADING.fullmatch(heading), _LABEL_HEADING.fullmatch(heading)
        labelled = holds(rows, column, LABEL)
        agrees = (is_id and holds_ids(rows, column)) or (is_label and labelled)
        proof = agrees if spaced else (is_id or is_label or labelled)
        if proof and column != word:
            return True
    return False


def _has_ids_or_labels(sheet: Sheet, spaced: bool) -> bool:
    """One word in most rows, along with labels or ids that count up."""
    rows = [row for row in sheet.rows if row[1] and " " not in row[1]]
    if (
        sheet.separator == " "
    ):  # every cell is one word, so it is the rows' equal lengths that count
        rows = [row for row in rows if len(row.cells) == sheet.width]
    if len(rows) < 2 or 2 * len(rows) < len(sheet.titles) + len(sheet.rows) - 1:
        return False
    ids = list(filter(None, (_COUNTER.fullmatch(row[0]) for row in rows)))
    steps = sum(a[1] == b[1] and int(a[2]) + 1 == int(b[2]) for a, b in pairwise(ids))
    counting = 2 * steps >= len(rows)
    labelled = any(
        holds(rows, n, kind) for n in range(1, sheet.width) for kind in (_PROBABILITY, TAGS)
    )
    if not spaced:
        return labelled or counting
    listed = sheet.width > 2 or (len(ids) <= _SHORT_LIST and not any(match[1] for match in ids))
    return (labelled and 2 * len(ids) >= len(rows)) or (counting and not listed)

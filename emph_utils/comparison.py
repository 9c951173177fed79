"""Is one system better than another? Prediction files side by side, with paired intervals."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from emph_utils._io.files import file_name, visible
from emph_utils.errors import EmphError
from emph_utils.formats import read_labelled, read_predictions
from emph_utils.metrics import TASK_MS, match_table, task_score
from emph_utils.study.statistics import estimate, p_value

__all__ = ["compare_files", "to_latex"]

Row = dict[str, Any]
_LATEX = {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}


def compare_files(
    gold: Path | str,
    files: Sequence[Path | str],
    ms: Sequence[int] = TASK_MS,
    *,
    encoding: str | None = None,
) -> list[Row]:
    """What `emph compare --json` prints: each file's score, and its difference from the first.

    The differences' intervals and p-values are adjusted for their number, by Bonferroni's rule.
    """
    if [str(path) for path in (gold, *files)].count("-") > 1:
        raise EmphError("only one file can be standard input")
    sentences = read_labelled(gold, encoding=encoding)
    groups = [sentence.repeat_key for sentence in sentences]
    if len({s.repeat_key for s in sentences if len(s) > min(ms)}) < 2:
        need = f"two or more different sentences of over {min(ms)} words"
        raise EmphError(f"{file_name(gold)}: an interval needs {need}")
    labels = [sentence.gold for sentence in sentences]
    tables = [
        match_table(labels, read_predictions(path, sentences, encoding=encoding), ms)
        for path in files
    ]

    rows = []
    for n, (path, table) in enumerate(zip(files, tables, strict=True)):
        own = estimate(table, groups)
        row = {"file": str(path), "score": task_score(table), "low": own.low, "high": own.high}
        if n:
            gain = estimate(table - tables[0], groups, comparisons=len(files) - 1)
            row |= {"difference": gain.value, "difference_low": gain.low}
            row["difference_high"] = gain.high
            row["p"] = min(1.0, (len(files) - 1) * p_value(gain, len(set(groups)) - 1))
        rows.append(row)
    return rows


def method(rows: Sequence[Row]) -> str:
    """What the intervals are, in a sentence or two."""
    text, count = "Intervals are 95%, for the choice of sentences.", len(rows) - 1
    if count:
        text += " Differences are from the first file, paired by sentence, and adjusted"
        text += f" for {count} comparison{'s' * (count > 1)} (Bonferroni), as is p."
    return text


def _cells(row: Row) -> list[str]:
    cells = [visible(row["file"]), "{score:.4f}".format(**row)]
    cells.append("{low:.4f} to {high:.4f}".format(**row))
    if "p" not in row:
        return [*cells, "", "", ""]
    interval = "{difference_low:+.4f} to {difference_high:+.4f}".format(**row)
    p = "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}"
    return [*cells, f"{row['difference']:+.4f}", interval, p]


def to_text(rows: Sequence[Row]) -> str:
    """A table for a terminal."""
    table = [["file", "score", "interval", "difference", "interval", "p"], *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join([*lines, "", method(rows)])


def to_latex(rows: Sequence[Row]) -> str:
    """A booktabs `tabular` of what `compare_files` returns."""
    heading = r"System & Score & 95\% interval & Difference & 95\% interval & $p$ \\"
    lines = [f"% {method(rows)}", r"\begin{tabular}{lrcrcr}", r"\toprule", heading, r"\midrule"]
    for name, *numbers in map(_cells, rows):
        escaped = "".join(_LATEX.get(character, character) for character in " ".join(name.split()))
        typeset = [re.sub(r"[-+<]?[\d.]+", r"$\g<0>$", cell) for cell in numbers]
        lines.append(" & ".join([rf"\texttt{{{escaped}}}", *typeset]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])

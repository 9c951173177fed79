"""What a claim's interval shows beyond its direction: a finding, and a sentence that states it."""

import math

from emph_utils.study.statistics import Estimate

NEGLIGIBLE = 0.005  # the smallest gain that either paper calls an improvement on average


def finding(verdict: str, ours: Estimate, paper: float | None, in_score: bool = True) -> str:
    """The first that fits, in the order of docs/statistics.md. `ours` may lack an interval."""
    excluded = paper is not None and (paper < ours.low or paper > ours.high)
    if verdict in ("not run", "not a result"):
        return verdict
    if verdict == "holds":
        return "different size" if excluded else "reproduced"
    if verdict == "contradicted" or excluded:
        return "not reproduced"
    if in_score and ours.low >= -NEGLIGIBLE and ours.high <= NEGLIGIBLE:
        return "negligible"
    return "open"


def in_words(what: str, found: str, ours: Estimate, paper: float | None) -> str:
    """A sentence about the statistic `what`, such as "The query's gain"."""
    if ours.missing:
        return f"{what} has not been measured."
    value, low, high = map(_figure, (ours.value, ours.low, ours.high))
    if math.isnan(ours.low):
        return f"{what} is {ours.value:.4g}."
    if found == "negligible":
        return f"{what} lies between {low} and {high}, too small to matter."
    if found in ("open", "not a result"):
        return f"{what} could be anywhere from {low} to {high}."
    if paper is None:
        return f"{what} is {value} ({low} to {high})."

    if found == "different size":
        claimed = value
    elif paper > ours.high:
        claimed = f"at most {high}"
    elif paper < ours.low:
        claimed = f"at least {low}"
    else:
        claimed = f"{value} ({low} to {high})"
    return f"{what} is {claimed}, where the paper has {_figure(paper)}."


def _figure(value: float) -> str:
    digits = 4 if abs(value) < 0.01 else 3
    return f"{round(value, digits) + 0:.{digits}f}".replace("-", "−")

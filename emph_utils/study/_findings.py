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


def in_words(what: str, ours: Estimate, paper: float | None, in_score: bool = True) -> str:
    """The statistic `what`, such as "The query's gain", and then the paper's figure."""
    digits = 4 if in_score and max(abs(ours.low), abs(ours.high)) < 0.02 else 3
    digits = 4 if max(abs(ours.low), abs(ours.high)) < 0.002 else digits

    def figure(value: float) -> str:
        return f"{round(value, digits) + 0:{'+' * in_score}.{digits}f}".replace("-", "−")

    if ours.missing:
        sentence = f"{what} has not been measured."
    elif math.isnan(ours.low):
        sentence = f"{what} is {ours.value:.4g}."
    else:
        sentence = f"{what} is {figure(ours.value)} ({figure(ours.low)} to {figure(ours.high)})."
    return sentence if paper is None else f"{sentence} The paper's figure is {figure(paper)}."

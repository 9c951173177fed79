"""Models that trained on folds of train, each scored on dev alone."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emph_utils.metrics import task_score
from emph_utils.study.records import Epoch
from emph_utils.study.results import Results, interval_table, matches, repeat_groups
from emph_utils.study.statistics import NOT_RUN, Estimate, RunNoise, estimate, run_noise

__all__ = ["OnDev"]


class OnDev:
    """A row's score is the mean of its models' scores on dev, and not their ensemble's.

    The first row of `yardstick` has several models of one recipe. Their spread is a training's
    luck, so there are no intervals until they are all recorded.
    """

    def __init__(self, results: Results, yardstick: Results) -> None:
        self._results, self._yardstick = results, yardstick
        self._dev = next(iter(results.runs.values()))[0][0].splits["dev"]

    def scores(self, name: str, epoch: Epoch = "last") -> list[float]:
        """Each of the row's models' scores."""
        return list(map(task_score, self._tables(self._results, name, epoch)))

    def contrast(self, weights: Mapping[str, float], comparisons: int = 1) -> Estimate:
        """A weighted sum of rows' scores at the last epoch, paired by sentence."""
        if weights.keys() & self._results.runs.keys() - set(self._results.names):
            return NOT_RUN
        tables = {name: self._tables(self._results, name) for name in weights}
        table = sum(weight * np.mean(tables[name], axis=0) for name, weight in weights.items())
        if not self._yardstick.complete:
            return Estimate(task_score(np.asarray(table)), math.nan, math.nan, math.nan)
        share = sum(weight**2 / len(tables[name]) for name, weight in weights.items())
        groups = repeat_groups(self._dev)
        return estimate(
            table, groups, noise=self._noise, noise_weight=share, comparisons=comparisons
        )

    def compare(self, against: str) -> pd.DataFrame:
        """Each row's score on dev and its difference from one row, and its held-out score."""
        names = self._results.runs
        others = [name for name in names if name != against]
        gains = {name: self.contrast({name: 1, against: -1}, len(others)) for name in others}
        table = interval_table(gains).reindex(list(names))
        table.insert(0, "on dev", [self.contrast({name: 1}).value for name in names])
        held_out = self._results.table()
        table["held out"], table["models"] = held_out["score"], held_out["folds"]
        return table.assign(note=pd.Series(self._results.notes))

    def _tables(
        self, results: Results, name: str, epoch: Epoch = "last"
    ) -> list[NDArray[np.float64]]:
        return [
            matches(self._dev, record.predictions(run, "dev", epoch), run.ms)
            for run, record in results.records(name)
        ]

    @cached_property
    def _noise(self) -> RunNoise:
        tables = self._tables(self._yardstick, self._yardstick.names[0])
        return run_noise([tables], repeat_groups(self._dev), np.zeros(len(self._dev)))

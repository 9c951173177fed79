"""An experiment's records as scores, tables and ensembles, all recomputed from predictions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emph_utils.errors import EmphError
from emph_utils.metrics import TASK_MS, Scores, match_table, smoothed_match_table, task_score
from emph_utils.sentence import Sentence
from emph_utils.study._cautions import cautions
from emph_utils.study.profiles import PROFILES
from emph_utils.study.records import Epoch, Record, check_epoch
from emph_utils.study.runs import Grid, Run, Sentences, runs_of
from emph_utils.study.statistics import (
    NOT_RUN,
    Estimate,
    RunNoise,
    estimate,
    estimate_over_folds,
    run_noise,
)

__all__ = ["Results", "average", "interval_table", "matches", "repeat_groups", "score_table"]

Predictions = list[NDArray[np.float64]]  # for each sentence, a score per word
OWN_NOISE_SEEDS = 2  # with fewer, an experiment borrows its system's seed study


def matches(
    sentences: Sequence[Sentence], predictions: Sequence[Scores], ms: Sequence[int] = TASK_MS
) -> NDArray[np.float64]:
    """Each sentence's Match_m for each m; NaN where one is too short to count."""
    return match_table([sentence.gold for sentence in sentences], predictions, ms)


def repeat_groups(sentences: Sequence[Sentence]) -> list[str]:
    """For each sentence, a value that it shares with its repeats."""
    return [sentence.repeat_key for sentence in sentences]


def interval_table(estimates: Mapping[str, Estimate], column: str = "difference") -> pd.DataFrame:
    """A row for each estimate: its value in `column`, and then "low" and "high"."""
    rows = {name: (each.value, each.low, each.high) for name, each in estimates.items()}
    return pd.DataFrame.from_dict(rows, "index", columns=[column, "low", "high"])


def average(members: Sequence[Predictions]) -> Predictions:
    """An ensemble: each word's mean score."""
    return [np.mean(scores, axis=0) for scores in zip(*members, strict=True)]


def score_table(
    sentences: Sequence[Sentence],
    systems: Mapping[str, Sequence[Scores]],
    ms: Sequence[int] = TASK_MS,
) -> pd.DataFrame:
    """Each Match_m and their mean, with an interval for the choice of sentences."""
    rows = {}
    for name, predictions in systems.items():
        table = matches(sentences, predictions, ms)
        result = estimate(table, repeat_groups(sentences))
        rows[name] = {f"match_{m}": task_score(table[:, [n]]) for n, m in enumerate(ms)}
        rows[name] |= {"score": result.value, "low": result.low, "high": result.high}
        rows[name]["sentences"] = len(sentences)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("system")


class Results:
    """What `Lab` returns: named recipes, each trained on the same folds with the same seeds."""

    def __init__(
        self,
        runs: Mapping[str, Grid],
        records: Mapping[str, Record],
        baseline_noise: Callable[[], RunNoise] | None,
        own_corpus: bool = False,
    ) -> None:
        self._own_corpus = own_corpus
        self._match_table: Callable[..., NDArray[np.float64]] = match_table
        self.runs, self._records, self._baseline_noise = runs, records, baseline_noise
        self._matches: dict[tuple[str, Epoch], list[NDArray[np.float64]]] = {}

    @property
    def names(self) -> list[str]:
        """The recipes whose runs are all at hand. The others' rows in tables read "not run"."""
        return [name for name, grid in self.runs.items() if self._has_all(grid)]

    def _has_all(self, grid: Grid) -> bool:
        return all(run.key in self._records for run in runs_of(grid))

    @property
    def complete(self) -> bool:
        """Whether every run is at hand."""
        return len(self.names) == len(self.runs)

    @cached_property
    def notes(self) -> dict[str, str]:
        """For each row, "not run", or why its number needs care, or nothing. Tables show these."""
        found = cautions({name: self.records(name) for name in self.names})
        return {name: found.get(name, "not run") for name in self.runs}

    @property
    def published(self) -> bool:
        """Whether the rows have a paper's own corpus, folds and epochs, with every weight tuned."""
        if self._own_corpus:
            return False
        firsts = [grid[0][0] for grid in self.runs.values()]
        folds = PROFILES["paper"].protocols[firsts[0].recipe.system].folds
        sizes = {(r.folds, r.recipe.epochs, r.recipe.tuned_layers) for r in firsts}
        return sizes == {(folds, 10, None)} and not any(r.recipe.adapter_rank for r in firsts)

    @property
    def _grid(self) -> Grid:
        return next(iter(self.runs.values()))

    @cached_property
    def sentences(self) -> Sentences:
        """The held-out sentences, fold after fold."""
        return tuple(sentence for run in self._grid[0] for sentence in run.held_out)

    @cached_property
    def folds(self) -> NDArray[np.int64]:
        """The fold of each of `sentences`."""
        return np.repeat(
            np.arange(len(self._grid[0])), [len(run.held_out) for run in self._grid[0]]
        )

    def records(self, name: str) -> list[tuple[Run, Record]]:
        """A recipe's runs and their records, by seed and then by fold."""
        if name not in self.names:
            raise EmphError(
                f"There are no results for {name!r}. "
                f"There are for: {', '.join(map(repr, self.names))}."
            )
        return [(run, self._records[run.key]) for runs in self.runs[name] for run in runs]

    def predictions(self, name: str, seed: int = 0, epoch: Epoch = "last") -> Predictions:
        """Each of `sentences` as scored by the model that held it out, with any softmax undone."""
        folds, seeds = len(self._grid[0]), len(self._grid)
        if not isinstance(seed, Integral) or seed not in range(seeds):
            raise EmphError(f"These results have seeds 0 to {seeds - 1}, not {seed!r}.")
        pairs = self.records(name)[seed * folds : (seed + 1) * folds]
        scores: Predictions = []
        for run, record in pairs:
            scores += record.predictions(run, "held_out", epoch)
        return scores

    def seed_matches(self, name: str, epoch: Epoch = "last") -> list[NDArray[np.float64]]:
        """For each seed, the lab's Match_m of each of `sentences`."""
        if (name, epoch) not in self._matches:
            seeds, gold = range(len(self._grid)), [sentence.gold for sentence in self.sentences]
            ms = self._grid[0][0].ms
            self._matches[name, epoch] = [
                self._match_table(gold, self.predictions(name, n, epoch), ms) for n in seeds
            ]
        return self._matches[name, epoch]

    def matches(self, name: str, epoch: Epoch = "last") -> NDArray[np.float64]:
        """The mean of `seed_matches`."""
        return np.mean(self.seed_matches(name, epoch), axis=0)

    @cached_property
    def smoothed(self) -> "Results":
        """The same runs, scored by the smoothed Match: a steadier statistic, never a finding's."""
        results = Results(self.runs, self._records, self._baseline_noise, self._own_corpus)
        results._match_table = smoothed_match_table
        return results

    def members(self, name: str, split: str = "dev") -> list[Predictions]:
        """Each model's predictions for dev or test.

        They are from its best epoch if the recipe stops early, and else from its last.
        """
        return [
            rec.predictions(run, split, "best" if run.recipe.patience else "last")
            for run, rec in self.records(name)
        ]

    def ensemble(self, name: str, split: str = "dev") -> Predictions:
        """The mean of `members`."""
        return average(self.members(name, split))

    @cached_property
    def noise(self) -> RunNoise:
        """Seed-to-seed variance: pooled over the recipes, or with one seed the baseline's."""
        if self._baseline_noise is None:
            raise EmphError(
                "These results have no seed study: their intervals use the folds' spread."
            )
        trained = [name for name in self.names if not self.runs[name][0][0].saved]
        if len(self._grid) < OWN_NOISE_SEEDS or not trained:
            return self._baseline_noise()
        tables = map(self.seed_matches, trained)
        return run_noise(tables, repeat_groups(self.sentences), self.folds)

    def contrast(
        self, weights: Mapping[str, float], epoch: Epoch = "last", comparisons: int = 1
    ) -> Estimate:
        """A weighted sum of recipes' scores, paired by sentence: {"a": 1, "b": -1} is a less b."""
        check_epoch(epoch)
        if weights.keys() & self.runs.keys() - set(self.names):
            return NOT_RUN
        table = sum(weight * self.matches(name, epoch) for name, weight in weights.items())
        squares = [weight**2 for name, weight in weights.items() if not self.runs[name][0][0].saved]
        noise_weight = sum(squares) / (len(self._grid) * len(self._grid[0]))
        groups = repeat_groups(self.sentences)
        if self._baseline_noise is None:
            return estimate_over_folds(table, groups, self.folds, comparisons=comparisons)
        noise = self.noise if squares else None
        return estimate(
            table, groups, noise=noise, noise_weight=noise_weight, comparisons=comparisons
        )

    def difference(
        self, name: str, against: str, epoch: Epoch = "last", comparisons: int = 1
    ) -> Estimate:
        """One recipe's score minus another's, paired by sentence."""
        return self.contrast({name: 1, against: -1}, epoch, comparisons)

    def table(self) -> pd.DataFrame:
        """Each recipe's out-of-fold score at the last epoch, with its interval, and at the best."""
        rows = {}
        for name in self.names:
            last = self.contrast({name: 1})
            best = task_score(self.matches(name, "best"))
            rows[name] = {
                "score": last.value,
                "low": last.low,
                "high": last.high,
                "best epoch": best,
            }
        return self._frame(rows, ["score", "low", "high", "best epoch"])

    def compare(
        self, against: str, epoch: Epoch = "last", comparisons: int | None = None
    ) -> pd.DataFrame:
        """Each recipe's difference from one of them. The rows' intervals all hold together."""
        if against not in self.runs:
            raise EmphError(
                f"There is no recipe {against!r}. There are: {', '.join(map(repr, self.runs))}."
            )
        check_epoch(epoch)
        rows = {name: {"score": task_score(self.matches(name, epoch))} for name in self.names}
        for name in rows.keys() - {against}:
            d = self.difference(name, against, epoch, comparisons or len(self.runs) - 1)
            rows[name] |= {"difference": d.value, "low": d.low, "high": d.high}
        return self._frame(rows, ["score", "difference", "low", "high"])

    def dev_table(self) -> pd.DataFrame:
        """Each recipe's ensemble, scored on dev."""
        first = self._grid[0][0]
        if "dev" not in first.splits:
            raise EmphError("There is no dev to score: the corpus has none, or these runs pool it.")
        dev, ensembles = first.splits["dev"], {name: self.ensemble(name) for name in self.names}
        columns = [*(f"match_{m}" for m in first.ms), "score", "low", "high"]
        table = score_table(dev, ensembles, first.ms).reindex(list(self.runs), columns=columns)
        return self._with_every_row(table.assign(sentences=len(dev)))

    def _frame(self, rows: Mapping[str, Mapping[str, float]], columns: list[str]) -> pd.DataFrame:
        frame = pd.DataFrame(
            [rows.get(name, {}) for name in self.runs], list(self.runs), columns, dtype=float
        )
        sizes = {
            "folds": len(self._grid[0]),
            "seeds": len(self._grid),
            "sentences": len(self.sentences),
        }
        return self._with_every_row(frame.assign(**sizes))

    def _with_every_row(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self._noted(frame, self.runs).rename_axis("recipe")

    def _noted(self, frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
        notes = [self.notes[name] for name in names]
        return frame.assign(note=notes) if any(notes) else frame

    def by_run(self) -> pd.DataFrame:
        """A row for each run: its fold's score at the last and the best epoch, and what it cost."""
        rows: list[dict[str, Any]] = []
        for name in self.names:
            for n, (_, record) in enumerate(self.records(name)):
                seed, fold = divmod(n, len(self._grid[0]))
                row = {"recipe": name, "seed": seed, "fold": fold}
                row["score"] = task_score(self.seed_matches(name)[seed][self.folds == fold])
                row["best epoch"] = task_score(
                    self.seed_matches(name, "best")[seed][self.folds == fold]
                )
                rows.append(
                    row
                    | {
                        key: record.provenance[key]
                        for key in ("tokens", "seconds", "processor_seconds")
                    }
                )
        return self._noted(pd.DataFrame(rows), [row["recipe"] for row in rows])

    def curves(self) -> pd.DataFrame:
        """A row for each epoch of each run, as logged in training."""
        rows: list[dict[str, Any]] = []
        for name in self.names:
            for n, (_, record) in enumerate(self.records(name)):
                seed, fold = divmod(n, len(self._grid[0]))
                for epoch, losses in enumerate(record.curve["train_loss"]):
                    row = {
                        "recipe": name,
                        "seed": seed,
                        "fold": fold,
                        "epoch": epoch + 1,
                        "train_loss": np.mean(losses or np.nan),
                    }
                    logged = [
                        key for key in ("held_out_score", "held_out_mse") if record.curve[key]
                    ]
                    rows.append(row | {key: record.curve[key][epoch] for key in logged})
        return self._noted(pd.DataFrame(rows), [row["recipe"] for row in rows])

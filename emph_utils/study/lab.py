"""The lab: ask it for an experiment, and it loads the runs that it has and trains the rest."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from emph_utils import paths
from emph_utils.errors import EmphError
from emph_utils.recipes import ERNIE, FPAI, Recipe
from emph_utils.study._attempts import as_recorded, attempts
from emph_utils.study._cluster import Unavailable
from emph_utils.study._work import train_missing
from emph_utils.study.profiles import choose_profile, long_run_precision, requested_precision
from emph_utils.study.records import Record, Store
from emph_utils.study.results import Grid, Results
from emph_utils.study.runs import Run, fold_runs

__all__ = ["Lab"]

_BASELINES = {"fpai": FPAI, "ernie": ERNIE}
_NOISE_SEEDS = 3
_TRIAL_FOLDS = 3


@dataclass(frozen=True)
class Plan:
    runs: list[Run] = field(default_factory=list)
    optional: list[Run] = field(default_factory=list)  # used if they are at hand, and trained only on request
    grids: list[tuple[str, Grid]] = field(default_factory=list)  # all of them, by recipe


_planned: ContextVar[Plan | None] = ContextVar("planned", default=None)


@contextmanager
def planning() -> Iterator[Plan]:
    """Within this block, labs only list the runs that they are asked for, and their results are empty."""
    plan = Plan()
    token = _planned.set(plan)
    try:
        yield plan
    finally:
        _planned.reset(token)


def _check_counts(folds: int | None, seeds: int | None) -> None:
    for name, value, least in (("folds", folds, 2), ("seeds", seeds, 1)):
        if value is not None and (type(value) is not int or value < least):
            raise EmphError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _check_experiment(recipes: Mapping[str, Recipe], folds: int | None, seeds: int | None) -> None:
    if not recipes:
        raise EmphError("An experiment needs at least one recipe.")
    _check_counts(folds, seeds)


class Lab:
    """Experiments under one profile. New records go to `out`/runs.

    `fresh` sets the shipped records aside. `folds` and `seeds` override those of every experiment.
    """

    def __init__(
        self,
        profile: str | None = None,
        *,
        out: Path | str = "output",
        fresh: bool = False,
        folds: int | None = None,
        seeds: int | None = None,
    ) -> None:
        _check_counts(folds, seeds)
        self.profile = choose_profile(profile)
        self.corpus = self.profile.load_corpus()
        self.out = Path(out).expanduser().absolute()
        self._fresh, self._folds, self._seeds = fresh, folds, seeds

    def store(self, fresh: bool = False) -> Store:
        return Store(self.out / "runs", None if fresh or self._fresh else paths.RECORDED_RUNS)

    def cross_validate(
        self,
        recipes: Mapping[str, Recipe],
        *,
        folds: int | None = None,
        seeds: int | None = None,
        fresh: bool = False,
        optional: bool | Collection[str] = False,
    ) -> Results:
        """Out-of-fold predictions of each recipe, exactly as given: reduce a paper's with `profile.adapt` first.

        Folds and seeds default to the profile's. `optional` names some recipes, or is True for all. Under `cpu` these
        are "not run" unless their runs ship with the project or `emph reproduce --train-all` has trained them.
        """
        return self._results(self._grids(recipes, folds, seeds, self.profile.pools_dev), fresh, optional)

    def fold_ensembles(self, recipes: Mapping[str, Recipe], *, fresh: bool = False) -> Results:
        """Cross-validation on train alone, in which every model also predicts dev and test."""
        grids = self._grids(recipes, None, None, pools_dev=False)
        return self._results({n: [[r.predicting for r in rs] for rs in grid] for n, grid in grids.items()}, fresh)

    def first_fold(self, recipes: Mapping[str, Recipe], *, fresh: bool = False, optional: bool = False) -> Results:
        """The first run of each fold ensemble, for recipes too long to cross-validate."""
        grids = self._grids(recipes, None, None, pools_dev=False)
        return self._results({name: [[grid[0][0].predicting]] for name, grid in grids.items()}, fresh, optional)

    def train_to_dev(
        self, recipes: Mapping[str, Recipe], *, seeds: int = 1, fresh: bool = False, optional: bool = False
    ) -> Results:
        """A model of each recipe and seed, which predicts dev and test. To stop early, it holds out 1/8 of train."""
        _check_experiment(recipes, None, seeds)
        train, splits = self.corpus.train, {"dev": self.corpus.dev, "test": self.corpus.test}

        def one(recipe: Recipe, seed: int) -> Run:
            if recipe.pseudo_labels != "none":
                raise EmphError("Pseudo labels come from fold models: use fold_ensembles or cross_validate.")
            if recipe.patience:
                return fold_runs(recipe, train, 8, seed, splits)[0]
            return Run(recipe, train, seed=seed, splits=splits)

        grids = {name: [[one(recipe, n).predicting] for n in range(seeds)] for name, recipe in recipes.items()}
        return self._results(grids, fresh, optional)

    def distil(self, student: Recipe, teachers: Collection[Recipe]) -> Results:
        """Cross-validation on train alone of `student`, "plain" and "distilled" from the teachers' fold models.

        Some of those models trained on the student's held-out fold, so its gain is an optimistic estimate.
        """
        if not teachers or any(recipe.pseudo_labels != "none" for recipe in (student, *teachers)):
            raise EmphError("Distillation needs at least one teacher, and recipes without pseudo labels.")
        recipes = {str(n): recipe for n, recipe in enumerate((student, *teachers))}
        plain, *others = self._grids(recipes, None, None, pools_dev=False).values()
        taught = [
            [replace(run, teachers=tuple(t for grid in others for t in grid[seed]), distils=True) for run in runs]
            for seed, runs in enumerate(plain)
        ]
        return self._results({"plain": plain, "distilled": taught})

    def as_published(self, recipes: Mapping[str, Recipe], *, folds: int, first_fold: bool = False) -> Results:
        """Cross-validation over train and dev together, under one seed. Every model predicts test.

        The lab's `folds` and `seeds` do not apply. A fold that collapses to a constant is retried
        once, and the row "NAME, first attempts" keeps the collapse. Under `cpu`, only
        `emph reproduce --train-all` trains these runs. Never score them on dev.
        """
        _check_experiment(recipes, folds, None)
        pooled, splits = self.corpus.train + self.corpus.dev, {"test": self.corpus.test}
        rows = {}
        for name, recipe in recipes.items():
            runs = fold_runs(recipe, pooled, folds, 0, splits)
            rows[name] = [run.predicting for run in (runs[:1] if first_fold else runs)]

        store, asked = self.store(), set[str]()
        while True:  # a run that has just collapsed adds its retry
            grids = self._with_retries(rows, store)
            runs = _all_runs(grids)
            if asked.issuperset(run.key for run in runs):
                return Results(grids, _records(runs, store), None)
            asked.update(run.key for run in runs)
            _ask(grids, [] if self.profile.name == "cpu" else runs, store)

    def trial(self, recipes: Mapping[str, Recipe]) -> Results:
        """One float32 run of each recipe on a third of train held out, to settle a setting.

        It is the same run under any `folds` and `seeds`, and under `cpu` it is optional.
        """
        _check_experiment(recipes, None, None)
        splits = {"dev": self.corpus.dev, "test": self.corpus.test}
        grids = {
            name: [fold_runs(recipe, self.corpus.train, _TRIAL_FOLDS, 0, splits)[:1]]
            for name, recipe in recipes.items()
        }
        store = self.store()
        _ask(grids, self._needed(grids, optional=True), store)
        return Results(grids, _records(_all_runs(grids), store), None)

    def seed_study(self, system: str) -> Results:
        """A system's baseline under three seeds or more. It gives the seed variance in that system's intervals."""
        recipes = {"baseline": self.profile.adapt(_BASELINES[system])}
        seeds = max(_NOISE_SEEDS, self._seeds or self.profile.protocols[system].seeds)
        return self._results(self._grids(recipes, None, None, self.profile.pools_dev, exact_seeds=seeds))

    def _grids(
        self,
        recipes: Mapping[str, Recipe],
        folds: int | None,
        seeds: int | None,
        pools_dev: bool,
        exact_seeds: int | None = None,
    ) -> dict[str, Grid]:
        _check_experiment(recipes, folds, seeds)
        protocol = self.profile.protocols[next(iter(recipes.values())).system]  # one for all, so that rows pair up
        protocol = replace(
            protocol,
            folds=self._folds or folds or protocol.folds,
            seeds=exact_seeds or self._seeds or seeds or protocol.seeds,
        )
        corpus = self.corpus
        sentences = corpus.train + corpus.dev if pools_dev else corpus.train
        splits = {"test": corpus.test} if pools_dev else {"dev": corpus.dev, "test": corpus.test}
        return {
            name: [fold_runs(recipe, sentences, protocol.folds, n, splits) for n in range(protocol.seeds)]
            for name, recipe in recipes.items()
        }

    def _with_retries(self, rows: Mapping[str, Sequence[Run]], store: Store) -> dict[str, Grid]:
        def precision() -> str:
            if self.profile.name == "quick":
                return requested_precision() or "float32"
            return long_run_precision()

        grids: dict[str, Grid] = {}
        for name, runs in rows.items():
            tried = [attempts(run, store, precision) for run in runs]
            grids[name] = [[each[-1] for each in tried]]
            if any(len(each) > 1 for each in tried):
                grids[f"{name}, first attempts"] = [[each[0] for each in tried]]
        return grids

    def _needed(self, grids: Mapping[str, Grid], optional: bool | Collection[str]) -> list[Run]:
        """All the runs but, under `cpu`, the optional ones that do not ship with the project."""
        if self.profile.name != "cpu" or not optional:
            return _all_runs(grids)
        spared, shipped = grids if optional is True else optional, Store(paths.RECORDED_RUNS)
        needed = []
        for name, grid in grids.items():
            needed += [run for run in _all_runs({name: grid}) if name not in spared or shipped.find(run)]
        return needed

    def _results(
        self, grids: Mapping[str, Grid], fresh: bool = False, optional: bool | Collection[str] = False
    ) -> Results:
        store = self.store(fresh)
        if self.profile.mixed_precision:
            settle = partial(as_recorded, store=store, precision=self.profile.precision)
            grids = {name: [list(map(settle, runs)) for runs in grid] for name, grid in grids.items()}
        runs = _all_runs(grids)
        unavailable = _ask(grids, self._needed(grids, optional), store)
        records = _records(runs, store)
        if unavailable and not records and not optional:
            raise next(iter(unavailable.values()))
        return Results(grids, records, lambda: self.seed_study(runs[0].recipe.system).noise)


def _all_runs(grids: Mapping[str, Grid]) -> list[Run]:
    return [run for grid in grids.values() for runs in grid for run in runs]


def _ask(grids: Mapping[str, Grid], needed: Sequence[Run], store: Store) -> Unavailable:
    """Train the needed runs or, while planning, list them and the rest."""
    plan = _planned.get()
    if plan is None:
        return train_missing(needed, store)
    plan.grids.extend(grids.items())
    plan.runs.extend(needed)
    plan.optional.extend(run for run in _all_runs(grids) if run not in needed)
    return {}


def _records(runs: Sequence[Run], store: Store) -> dict[str, Record]:
    """Those that the store has, by key; none while planning."""
    found = {} if _planned.get() else {run.key: store.find(run) for run in runs}
    return {key: record for key, record in found.items() if record}

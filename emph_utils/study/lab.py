"""The lab: ask it for an experiment, and it loads the runs that it has and trains the rest."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path

from emph_utils import paths
from emph_utils._io.saved import model_file, read_recipe
from emph_utils.corpus import Corpus
from emph_utils.errors import EmphError
from emph_utils.metrics import TASK_MS
from emph_utils.recipes import ERNIE, FPAI, MAX_FOLDS, MAX_SEEDS, Loss, Recipe
from emph_utils.study._runner.attempts import as_recorded, attempts
from emph_utils.study._runner.planning import ask_for, records_at_hand
from emph_utils.study._runner.work import training_forbidden
from emph_utils.study.profiles import choose_profile, long_run_precision, requested_precision
from emph_utils.study.records import Store
from emph_utils.study.results import OWN_NOISE_SEEDS, Results, repeat_groups
from emph_utils.study.runs import Grid, Run, Sentences, fold_runs, map_grid, runs_of
from emph_utils.study.statistics import RunNoise, run_noise

__all__ = ["Lab"]

_BASELINES = {"fpai": FPAI, "ernie": ERNIE}
_NOISE_SEEDS = 3
_TRIAL_FOLDS = 3


def _check_counts(folds: int | None, seeds: int | None) -> None:
    bounds = (("folds", folds, 2, MAX_FOLDS), ("seeds", seeds, 1, MAX_SEEDS))
    for name, value, least, most in bounds:
        if value is not None and (type(value) is not int or not least <= value <= most):
            raise EmphError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def _check_experiment(
    recipes: Mapping[str, Recipe | Path], folds: int | None, seeds: int | None
) -> None:
    if not recipes:
        raise EmphError("An experiment needs at least one recipe.")
    _check_counts(folds, seeds)
    functions: dict[Loss, object] = {}
    for recipe in recipes.values():
        loss = getattr(recipe, "loss", None)
        if isinstance(loss, Loss) and functions.setdefault(loss, loss.function) != loss.function:
            raise EmphError(f"Two functions are both {loss}. Give each its own name or version.")


def _checked_ms(ms: Sequence[int], corpus: Corpus) -> tuple[int, ...]:
    if not (isinstance(ms, Collection) and len(ms) and all(isinstance(m, Integral) for m in ms)):
        raise EmphError(f"ms must be whole numbers, such as (1, 5, 10), not {ms!r}.")
    longest = max(map(len, corpus.train), default=0)
    if not 1 <= min(ms) < longest:
        raise EmphError(f"ms must start from 1, and below the longest sentence's {longest} words.")
    return tuple(sorted(set(map(int, ms))))


class Lab:
    """Experiments under one profile. New records go to `out`/runs.

    `fresh` sets the shipped records aside. `folds` and `seeds` override those of every experiment.
    `corpus` replaces the profile's, and `ms` are the values of m that its score averages over.
    """

    def __init__(
        self,
        profile: str | None = None,
        *,
        out: Path | str = "output",
        fresh: bool = False,
        folds: int | None = None,
        seeds: int | None = None,
        corpus: Corpus | None = None,
        ms: Sequence[int] = TASK_MS,
    ) -> None:
        _check_counts(folds, seeds)
        self.profile = choose_profile(profile, "cpu" if corpus else None)
        self._own_corpus = corpus is not None
        if corpus:
            self.profile = replace(self.profile, caption=f"{self.profile.name} profile")
        self.corpus = corpus or self.profile.load_corpus()
        self.ms = _checked_ms(ms, self.corpus)
        self.out = Path(out).expanduser().absolute()
        self._fresh, self._folds, self._seeds = fresh, folds, seeds

    def store(self, fresh: bool = False) -> Store:
        """Where records are read and written. `fresh` sets the shipped ones aside."""
        return Store(self.out / "runs", None if fresh or self._fresh else paths.RECORDED_RUNS)

    def cross_validate(
        self,
        recipes: Mapping[str, Recipe | Path],
        *,
        folds: int | None = None,
        seeds: int | None = None,
        fresh: bool = False,
        optional: bool | Collection[str] = False,
    ) -> Results:
        """Out-of-fold predictions of each recipe, as given: `profile.adapt` a paper's first.

        Folds and seeds default to the profile's. `optional` names some recipes, or is True for all.
        Under `cpu` these are "not run" unless their runs ship with the project or
        `emph reproduce --train-all` has trained them.

        A saved model's path may stand for a recipe. That model is scored untouched.
        """
        return self._results(
            self._grids(recipes, folds, seeds, self.profile.pools_dev), fresh, optional
        )

    def fold_ensembles(self, recipes: Mapping[str, Recipe], *, fresh: bool = False) -> Results:
        """Cross-validation on train alone, in which every model also predicts dev and test."""
        grids = self._grids(recipes, None, None, pools_dev=False)
        for name, grid in grids.items():
            grids[name] = map_grid(lambda run: run.predicting, grid)
        return self._results(grids, fresh)

    def first_fold(
        self, recipes: Mapping[str, Recipe], *, fresh: bool = False, optional: bool = False
    ) -> Results:
        """The first run of each fold ensemble, for recipes too long to cross-validate."""
        grids = self._grids(recipes, None, None, pools_dev=False)
        return self._results(
            {name: [[grid[0][0].predicting]] for name, grid in grids.items()}, fresh, optional
        )

    def train_to_dev(
        self,
        recipes: Mapping[str, Recipe],
        *,
        seeds: int = 1,
        fresh: bool = False,
        optional: bool = False,
    ) -> Results:
        """A model of each recipe and seed, which predicts dev and test.

        To stop early, it holds out an eighth of train.
        """
        _check_experiment(recipes, None, seeds)
        train, splits = self.corpus.train, self._splits("dev", "test")
        if not splits:
            raise EmphError("This corpus has neither dev nor test to predict: use cross_validate.")

        def one(recipe: Recipe, seed: int) -> Run:
            if recipe.pseudo_labels != "none":
                raise EmphError(
                    "Pseudo labels come from fold models: use fold_ensembles or cross_validate."
                )
            if recipe.patience:
                return fold_runs(recipe, train, 8, seed, splits, ms=self.ms)[0]
            return Run(recipe, train, seed=seed, splits=splits, ms=self.ms)

        grids: dict[str, Grid] = {}
        for name, recipe in recipes.items():
            grids[name] = [[one(recipe, seed).predicting] for seed in range(seeds)]
        return self._results(grids, fresh, optional, with_noise=False)

    def distil(self, student: Recipe, teachers: Collection[Recipe]) -> Results:
        """Cross-validation on train alone of `student`, "plain" and "distilled" from `teachers`.

        Some of the teachers' fold models trained on the student's held-out fold, so its gain is an
        optimistic estimate.
        """
        if not teachers or any(recipe.pseudo_labels != "none" for recipe in (student, *teachers)):
            raise EmphError(
                "Distillation needs at least one teacher, and recipes without pseudo labels."
            )
        recipes = {str(n): recipe for n, recipe in enumerate((student, *teachers))}
        plain, *others = self._grids(recipes, None, None, pools_dev=False).values()
        taught = []
        for seed, runs in enumerate(plain):
            fold_models = tuple(runs_of([grid[seed] for grid in others]))
            taught.append([replace(run, teachers=fold_models, distils=True) for run in runs])
        return self._results({"plain": plain, "distilled": taught})

    def as_published(
        self, recipes: Mapping[str, Recipe], *, folds: int, first_fold: bool = False
    ) -> Results:
        """Cross-validation over train and dev together, under one seed. Every model predicts test.

        The lab's `folds` and `seeds` do not apply. A fold that collapses to a constant is retried
        once, and the row "NAME, first attempts" keeps the collapse. Under `cpu`, on the task's
        corpus, only `emph reproduce --train-all` trains these runs. Never score them on dev.
        """
        _check_experiment(recipes, folds, None)
        pooled, splits = self.corpus.train + self.corpus.dev, self._splits("test")
        rows = {}
        for name, recipe in recipes.items():
            runs = fold_runs(recipe, pooled, folds, 0, splits, ms=self.ms)
            rows[name] = [run.predicting for run in (runs[:1] if first_fold else runs)]
        return self._long_runs(rows)

    def at_full_size(
        self, recipes: Mapping[str, Recipe], *, folds: int, first: int | None = None
    ) -> Results:
        """As `as_published`, but on folds of train alone, so that every model predicts dev too.

        `first` keeps only that many of the folds. `quick` trains a miniature, on three folds.
        """
        _check_experiment(recipes, folds, None)
        if first is not None and (type(first) is not int or not 1 <= first <= folds):
            raise EmphError(f"first must be a whole number from 1 to {folds}, not {first!r}.")
        if self.profile.name == "quick":
            recipes = {name: self.profile.adapt(recipe) for name, recipe in recipes.items()}
            folds = min(folds, _TRIAL_FOLDS)
        train, splits = self.corpus.train, self._splits("dev", "test")
        rows = {}
        for name, recipe in recipes.items():
            runs = fold_runs(recipe, train, folds, 0, splits, ms=self.ms)
            rows[name] = [run.predicting for run in runs[:first]]
        return self._long_runs(rows)

    def _long_runs(self, rows: Mapping[str, Sequence[Run]]) -> Results:
        store, asked = self.store(), set[str]()
        while True:  # a run that has just collapsed adds its retry
            grids = self._with_retries(rows, store)
            runs = runs_of(*grids.values())
            if asked.issuperset(run.key for run in runs):
                return Results(grids, records_at_hand(grids, store), None)
            asked.update(run.key for run in runs)
            ask_for(grids, [] if self._replays else runs, store)

    def trial(self, recipes: Mapping[str, Recipe]) -> Results:
        """One float32 run of each recipe on a third of train held out, to settle a setting.

        It is the same run under any `folds` and `seeds`, and under `cpu` it is optional.
        """
        _check_experiment(recipes, None, None)
        train, splits = self.corpus.train, self._splits("dev", "test")
        grids = {
            name: [fold_runs(recipe, train, _TRIAL_FOLDS, 0, splits, ms=self.ms)[:1]]
            for name, recipe in recipes.items()
        }
        store = self.store()
        ask_for(grids, self._needed(grids, optional=self._replays), store)
        return Results(grids, records_at_hand(grids, store), None)

    @property
    def _replays(self) -> bool:
        """Whether the long runs are left to their shipped records."""
        return self.profile.name == "cpu" and not self._own_corpus

    def seed_study(self, system: str) -> Results:
        """A system's baseline under three seeds or more: the seed variance of its intervals."""
        return self._results({"baseline": self._baseline(system)})

    def _splits(self, *names: str) -> dict[str, Sentences]:
        return {name: getattr(self.corpus, name) for name in names if getattr(self.corpus, name)}

    def _grids(
        self,
        recipes: Mapping[str, Recipe | Path],
        folds: int | None,
        seeds: int | None,
        pools_dev: bool,
        exact_seeds: int | None = None,
    ) -> dict[str, Grid]:
        _check_experiment(recipes, folds, seeds)
        first = next((each for each in recipes.values() if isinstance(each, Recipe)), FPAI)
        protocol = self.profile.protocols[first.system]  # one for all, so that rows pair up
        folds = self._folds or folds or protocol.folds
        seeds = exact_seeds or self._seeds or seeds or protocol.seeds
        corpus = self.corpus
        sentences = corpus.train + corpus.dev if pools_dev else corpus.train
        splits = self._splits("test") if pools_dev else self._splits("dev", "test")
        runs = partial(fold_runs, sentences=sentences, folds=folds, splits=splits, ms=self.ms)
        grids: dict[str, Grid] = {}
        for name, recipe in recipes.items():
            if isinstance(recipe, Recipe):
                grids[name] = [runs(recipe, seed=seed) for seed in range(seeds)]
            else:
                untaught = runs(replace(read_recipe(recipe), pseudo_labels="none"), seed=0)
                saved = [replace(run, train=(), saved=model_file(recipe)) for run in untaught]
                grids[name] = [saved] * seeds
        return grids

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
            return runs_of(*grids.values())
        spared, shipped = grids if optional is True else optional, Store(paths.RECORDED_RUNS)
        needed = []
        for name, grid in grids.items():
            needed += [run for run in runs_of(grid) if name not in spared or shipped.find(run)]
        return needed

    def _results(
        self,
        grids: Mapping[str, Grid],
        fresh: bool = False,
        optional: bool | Collection[str] = False,
        with_noise: bool = True,
    ) -> Results:
        """Train what is missing. `with_noise` includes the seed study that the intervals need."""
        store = self.store(fresh)
        grids = self._as_recorded(grids, store)
        runs, needed = runs_of(*grids.values()), self._needed(grids, optional)
        unavailable = ask_for(grids, needed, store)
        records = records_at_hand(grids, store)
        if unavailable and not records and not optional:
            raise next(iter(unavailable.values()))

        trained, seeds = [run for run in runs if not run.saved], len(next(iter(grids.values())))
        system = (trained or runs)[0].recipe.system
        if with_noise and trained and seeds < OWN_NOISE_SEEDS and not training_forbidden():
            baseline = self._baseline(system)
            used = not set(trained).isdisjoint(needed) or any(run.key in records for run in trained)
            listed = {f"{system} baseline, for the seed noise": baseline}
            ask_for(listed, runs_of(baseline) if used else [], self.store())
        return Results(grids, records, partial(self._recorded_noise, system))

    def _as_recorded(self, grids: Mapping[str, Grid], store: Store) -> Mapping[str, Grid]:
        if not self.profile.mixed_precision:
            return grids
        settle = partial(as_recorded, store=store, precision=self.profile.precision)
        return {name: map_grid(settle, grid) for name, grid in grids.items()}

    def _baseline(self, system: str) -> Grid:
        recipes = {"baseline": self.profile.adapt(_BASELINES[system])}
        seeds = max(_NOISE_SEEDS, self._seeds or self.profile.protocols[system].seeds)
        grids = self._grids(recipes, None, None, self.profile.pools_dev, exact_seeds=seeds)
        return self._as_recorded(grids, self.store())["baseline"]

    def _recorded_noise(self, system: str) -> RunNoise:
        """The seed study's noise, from the records at hand. This never trains."""
        grids = {"baseline": self._baseline(system)}
        study = Results(grids, records_at_hand(grids, self.store()), None)
        if study.complete:
            tables = [study.seed_matches("baseline")]
            return run_noise(tables, repeat_groups(study.sentences), study.folds)
        advice = f"lab.seed_study({system!r}) trains the runs that measure it"
        print(f"These intervals leave out the seed's luck: {advice}.", file=sys.stderr)
        return RunNoise(0.0, 0.0, 0)

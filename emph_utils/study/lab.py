"""The lab: ask it for an experiment, and it loads the runs that it has and trains the rest."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

from emph_utils import paths
from emph_utils._io.saved import model_file, read_recipe
from emph_utils.corpus import Corpus
from emph_utils.errors import EmphError
from emph_utils.metrics import TASK_MS
from emph_utils.recipes import ERNIE, FPAI, MAX_FOLDS, MAX_SEEDS, Recipe
from emph_utils.study._cautions import refuse_if_trained_on
from emph_utils.study._runner.planning import ask_for, at_hand, skipped_names, trains_all
from emph_utils.study._runner.progress import notify
from emph_utils.study._runner.work import training_forbidden
from emph_utils.study.profiles import PROFILES, choose_profile, requested_precision
from emph_utils.study.results import OWN_NOISE_SEEDS, Results, repeat_groups
from emph_utils.study.runs import FASTEST, Grid, Run, Sentences, fold_runs, runs_of
from emph_utils.study.statistics import RunNoise, run_noise
from emph_utils.study.store import Store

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
    functions: dict[object, object] = {}
    for recipe in recipes.values():
        for part in getattr(recipe, "own_parts", ()):
            if functions.setdefault(part, part.function) != part.function:
                raise EmphError(
                    f"Two functions are both {part}. Give each its own name or version."
                )


def _system(recipes: Mapping[str, Recipe | Path]) -> str:
    """Whose folds and seeds apply: one system's for all the rows, so that they pair up."""
    return next((each.system for each in recipes.values() if isinstance(each, Recipe)), "fpai")


def _changed(run: Run, **changes: Any) -> Run:
    """The run and its teachers, alike."""
    return replace(run, teachers=tuple(_changed(t, **changes) for t in run.teachers), **changes)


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
        self._asked: list[Results] = []
        self._only_replays = False

    @cached_property
    def reduced(self) -> "Lab":
        """The lab for every experiment that no paper asks for at full size.

        Under `paper` it replays the `cpu` profile's records, whatever `fresh`, `folds` and `seeds`
        say, and trains nothing. Otherwise, or with `emph reproduce --train-all`, it is this lab.
        """
        if self.profile.name != "paper" or trains_all():
            return self
        lab = copy(self)
        lab.profile, lab._only_replays = PROFILES["cpu"], True
        lab._fresh, lab._folds, lab._seeds = False, None, None
        return lab

    def on(self, corpus: Corpus, *, ms: Sequence[int] = TASK_MS, folds: int | None = None) -> "Lab":
        """A lab like this one for another corpus. This lab's own `folds` come first."""
        options: dict[str, Any] = {"out": self.out, "fresh": self._fresh, "seeds": self._seeds}
        lab = Lab(self.profile.name, folds=self._folds or folds, corpus=corpus, ms=ms, **options)
        lab._asked, lab._only_replays = self._asked, self._only_replays
        return lab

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
        more_seeds: int | None = None,
        pool_dev: bool = True,
    ) -> Results:
        """Out-of-fold predictions of each recipe, as given: `profile.adapt` a paper's first.

        Folds and seeds default to the profile's. `optional` names some recipes, or is True for all.
        Under `cpu` these are "not run" unless their runs ship with the project or
        `emph reproduce --train-all` has trained them. `more_seeds` is optional in the same way:
        `cpu` uses that many if every row has them. `pool_dev=False` keeps dev out under `paper`.

        A saved model's path may stand for a recipe. That model is scored untouched.
        """
        grids = partial(self._grids, recipes, pool_dev and self.profile.pools_dev, folds)
        results = self._results(grids(seeds), fresh, optional)
        if more_seeds and self.profile.name == "cpu":
            seeded = self._results(grids(more_seeds), fresh, optional=True)
            return seeded if seeded.complete else results
        return results

    def fold_ensembles(self, recipes: Mapping[str, Recipe], *, fresh: bool = False) -> Results:
        """Cross-validation on train alone, in which every model also predicts dev and test."""
        return self._results(self._grids(recipes, predicts=True), fresh)

    def first_fold(
        self, recipes: Mapping[str, Recipe], *, fresh: bool = False, optional: bool = False
    ) -> Results:
        """The first run of each fold ensemble, for recipes too long to cross-validate."""
        grids = self._grids(recipes, predicts=True)
        return self._results({n: [grid[0][:1]] for n, grid in grids.items()}, fresh, optional)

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
            run = Run(recipe, train, seed=seed, splits=splits, ms=self.ms)
            if recipe.patience:
                run = fold_runs(recipe, train, 8, seed, splits, ms=self.ms)[0]
            return replace(run, predicts=True, **self._precision(self.profile.mixed_precision))

        grids = {name: [[one(each, n)] for n in range(seeds)] for name, each in recipes.items()}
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
        plain, *others = self._grids(recipes).values()
        taught = []
        for seed, runs in enumerate(plain):
            fold_models = tuple(runs_of([grid[seed] for grid in others]))
            taught.append([replace(run, teachers=fold_models, distils=True) for run in runs])
        return self._results({"plain": plain, "distilled": taught})

    def as_published(
        self, recipes: Mapping[str, Recipe], *, folds: int | None = None, first_fold: bool = False
    ) -> Results:
        """Cross-validation over train and dev together, under one seed. Every model predicts test.

        The folds default to the paper's, or two under `quick`; the lab's `folds` and `seeds` do not
        apply. A fold that collapses to a constant is retried once, and the row "NAME, first
        attempts" keeps the collapse. Under `cpu`, on the task's corpus, only
        `emph reproduce --train-all` trains these runs.
        """
        return self._long_runs(recipes, True, folds, 1 if first_fold else None)

    def at_full_size(
        self, recipes: Mapping[str, Recipe], *, folds: int | None = None, first: int | None = None
    ) -> Results:
        """As `as_published`, but on folds of train alone, so that every model predicts dev too.

        `first` keeps only that many of the folds.
        """
        if first is not None and (type(first) is not int or first < 1):
            raise EmphError(f"first must be a whole number from 1, not {first!r}.")
        return self._long_runs(recipes, False, folds, first)

    def trial(self, recipes: Mapping[str, Recipe]) -> Results:
        """One float32 run of each recipe on a third of train held out, to settle a setting.

        It is the same run under any `folds` and `seeds`, and under `cpu` it is optional.
        """
        _check_experiment(recipes, None, None)
        rows = {name: self._fold_runs(each, False, _TRIAL_FOLDS) for name, each in recipes.items()}
        return self._replayed({name: [runs[:1]] for name, runs in rows.items()})

    def seed_study(self, system: str) -> Results:
        """A system's baseline under three seeds or more: the seed variance of its intervals."""
        return self._results({"baseline": self._baseline(system)})

    @property
    def follows_the_papers(self) -> bool:
        """Whether it has run experiments, and all of them by their paper's own protocol."""
        return bool(self._asked) and all(results.published for results in self._asked)

    @property
    def as_committed(self) -> bool:
        """Whether it shows the committed results: all of `cpu`'s, with no run or size of your own.

        A notebook's prose is about those, so it asserts `not lab.as_committed or ...`.
        """
        yours = self._folds or self._seeds or any(self.store().folder.glob("*.npz"))
        return self.profile.name == "cpu" and not (yours or skipped_names())

    def _splits(self, *names: str) -> dict[str, Sentences]:
        return {name: getattr(self.corpus, name) for name in names if getattr(self.corpus, name)}

    def _precision(self, mixed: bool) -> dict[str, Any]:
        """A run's fields for it: float32, or whichever is recorded and else the fastest."""
        new = (requested_precision() or "float32") if self.profile.name == "quick" else FASTEST
        return {"precision": new, "either_precision": True} if mixed else {}

    def _fold_runs(
        self, recipe: Recipe | Path, pools_dev: bool, folds: int, seed: int = 0, **changes: Any
    ) -> list[Run]:
        """One seed's runs. `changes` are to the fields of each, and of its teachers."""
        sentences = self.corpus.train + (self.corpus.dev if pools_dev else ())
        splits = self._splits("test") if pools_dev else self._splits("dev", "test")
        if not isinstance(recipe, Recipe):
            refuse_if_trained_on(recipe, sentences)
            changes |= {"train": (), "saved": model_file(recipe)}
            recipe, seed = replace(read_recipe(recipe), pseudo_labels="none"), 0
        runs = fold_runs(recipe, sentences, folds, seed, splits, ms=self.ms)
        return [_changed(run, **changes) for run in runs] if changes else runs

    def _grids(
        self,
        recipes: Mapping[str, Recipe | Path],
        pools_dev: bool = False,
        folds: int | None = None,
        seeds: int | None = None,
        least_seeds: int = 1,
        **changes: Any,
    ) -> dict[str, Grid]:
        _check_experiment(recipes, folds, seeds)
        protocol = self.profile.protocols[_system(recipes)]
        folds = self._folds or folds or protocol.folds
        seeds = max(least_seeds, self._seeds or seeds or protocol.seeds)
        changes |= self._precision(self.profile.mixed_precision)
        return {
            name: [self._fold_runs(recipe, pools_dev, folds, n, **changes) for n in range(seeds)]
            for name, recipe in recipes.items()
        }

    def _long_runs(
        self, recipes: Mapping[str, Recipe], pools_dev: bool, folds: int | None, first: int | None
    ) -> Results:
        _check_experiment(recipes, folds, None)
        profile = self.profile if self.profile.name == "quick" else PROFILES["paper"]
        folds = folds or profile.protocols[_system(recipes)].folds
        changes = {"predicts": True, "retries": True, **self._precision(mixed=True)}
        rows = {n: self._fold_runs(r, pools_dev, folds, **changes) for n, r in recipes.items()}
        return self._replayed({name: [runs[:first]] for name, runs in rows.items()})

    def _replayed(self, grids: Mapping[str, Grid]) -> Results:
        """Runs that `cpu` never trains by itself, so that even a fresh lab may show the shipped."""
        store, replays = self.store(), self.profile.name == "cpu" and not self._own_corpus
        if not self._only_replays:
            ask_for(grids, [] if replays else runs_of(*grids.values()), store)
        if replays and self._fresh and not all(map(store.has, grids.values())):
            store = Store(store.folder, paths.RECORDED_RUNS)
        self._asked.append(Results(*at_hand(grids, store), None, self._own_corpus))
        return self._asked[-1]

    def _results(
        self,
        grids: Mapping[str, Grid],
        fresh: bool = False,
        optional: bool | Collection[str] = False,
        with_noise: bool = True,
    ) -> Results:
        """Train what is missing. `with_noise` includes the seed study that the intervals need."""
        store, shipped = self.store(fresh), Store(paths.RECORDED_RUNS)
        spared = grids if optional is True else optional or ()
        needed = []
        for name, grid in grids.items():
            is_spared = self.profile.name == "cpu" and name in spared
            needed += [run for run in runs_of(grid) if not is_spared or shipped.find(run)]
        unavailable = [] if self._only_replays else ask_for(grids, needed, store)
        settled, records = at_hand(grids, store)
        if unavailable and not records and not optional:
            raise unavailable[0]

        runs = runs_of(*grids.values())
        trained, seeds = [run for run in runs if not run.saved], len(next(iter(grids.values())))
        system = (trained or runs)[0].recipe.system
        may_train = not (self._only_replays or training_forbidden())
        if with_noise and trained and seeds < OWN_NOISE_SEEDS and may_train:
            baseline = self._baseline(system)
            used = not set(trained).isdisjoint(needed) or any(run.key in records for run in trained)
            listed = {f"{system} baseline, for the seed noise": baseline}
            ask_for(listed, runs_of(baseline) if used else [], self.store())
        noise = partial(self._recorded_noise, system)
        self._asked.append(Results(settled, records, noise, self._own_corpus))
        return self._asked[-1]

    def _baseline(self, system: str) -> Grid:
        recipes = {"baseline": self.profile.adapt(_BASELINES[system])}
        return self._grids(recipes, self.profile.pools_dev, least_seeds=_NOISE_SEEDS)["baseline"]

    def _recorded_noise(self, system: str) -> RunNoise:
        """The seed study's noise, from the records at hand. This never trains."""
        study = Results(*at_hand({"baseline": self._baseline(system)}, self.store()), None)
        if study.complete:
            tables = [study.seed_matches("baseline")]
            return run_noise(tables, repeat_groups(study.sentences), study.folds)
        advice = f"lab.seed_study({system!r}) trains the runs that measure it"
        notify(f"These intervals leave out the seed's luck: {advice}.")
        return RunNoise(0.0, 0.0, 0)

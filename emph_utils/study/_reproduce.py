"""`emph reproduce`: train what the notebooks need, then execute them."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emph_utils.errors import EmphError
from emph_utils.study._cluster import connect, workers_precision
from emph_utils.study._notebook_files import execute_notebook, find_notebooks, planned_runs
from emph_utils.study._progress import estimated_time
from emph_utils.study._work import distinct, missing, train_missing
from emph_utils.study.lab import Lab, Plan
from emph_utils.study.records import Store

if TYPE_CHECKING:
    from distributed import Client


def reproduce(
    *,
    profile: str | None = None,
    only: Sequence[str] = (),
    folds: int | None = None,
    seeds: int | None = None,
    out: Path = Path("output"),
    fresh: bool = False,
    train_all: bool = False,
    plan: bool = False,
    scheduler: str | None = None,
) -> None:
    notebooks = find_notebooks(only)
    lab = Lab(profile, out=out, fresh=fresh, folds=folds, seeds=seeds)
    store = lab.store()
    parameters = {"profile": lab.profile.name, "out": str(lab.out), "fresh": fresh, "folds": folds, "seeds": seeds}
    with connect(scheduler) if scheduler else nullcontext() as cluster:
        if cluster and lab.profile.name != "quick":
            os.environ.setdefault("EMPH_PRECISION", workers_precision(cluster))
        replan = partial(make_plans, parameters=parameters, train_all=train_all)
        plans = replan(notebooks)
        if plan:
            _print_plans(plans, store, lab.profile.name)
            return

        store.check_writable()
        todo = missing((run for each in plans.values() for run in each.runs), store)
        training = f"{len(todo)} run{'s' * (len(todo) > 1)} to train, about {estimated_time(todo)} on two CPU cores"
        _say(f"Profile {lab.profile.name}: {training if todo else 'nothing to train'}.")
        if cluster:  # all at once, so that no worker waits for a notebook
            plans = _train(plans, replan, store, cluster, "The cluster")
        for path, each in plans.items():
            started = time.monotonic()
            _say(f"{path.stem} …")
            lacking = missing(each.runs, store)
            if not cluster:  # here rather than in the kernel, where the terminal could not show its progress
                each = _train({path: each}, replan, store, None, path.name)[path]
            execute_notebook(path, lab.out / "notebooks" / path.name, parameters)
            trained = len(lacking) - len(missing(lacking, store))
            _say(f"  {_counts(each, trained, store)} ({time.monotonic() - started:.0f} s)")


def make_plans(notebooks: Sequence[Path], parameters: Mapping[str, Any], train_all: bool = False) -> dict[Path, Plan]:
    """Where any notebook wants a run's dev and test predictions, all ask for them, so that it is trained once."""
    plans = {path: planned_runs(path, parameters) for path in notebooks}
    store = Lab(**parameters).store()
    everything = distinct(run for plan in plans.values() for run in (*plan.runs, *plan.optional))
    shared = {run.predicting.key: run for run in everything}
    for path, plan in plans.items():
        runs = [
            shared[run.predicting.key] for run in distinct([*plan.runs, *(plan.optional if train_all else ())], store)
        ]
        optional = [shared[run.predicting.key] for run in distinct(plan.optional, store)]
        plans[path] = Plan(runs, [run for run in optional if run not in runs], plan.grids)
    return plans


def _train(
    plans: dict[Path, Plan],
    replan: Callable[[Sequence[Path]], dict[Path, Plan]],
    store: Store,
    cluster: "Client | None",
    who: str,
) -> dict[Path, Plan]:
    """Train and plan again until nothing is new, since a run that collapses adds its retry."""
    tried: set[str] = set()
    while True:
        todo = missing((run for plan in plans.values() for run in plan.runs), store)
        todo = [run for run in todo if run.predicting.key not in tried]
        if not todo:
            return plans
        tried |= {run.predicting.key for run in todo}
        try:
            train_missing(todo, store, cluster)
        except EmphError as error:
            raise EmphError(f"{who} stopped while training. {error} Finished runs are kept.") from error
        plans = replan(list(plans))


def _counts(plan: Plan, trained: int, store: Store) -> str:
    runs = [*plan.runs, *plan.optional]
    not_run = len(missing(runs, store))
    loaded = len(runs) - trained - not_run
    counts = f"{loaded} runs loaded, {trained} trained" if runs else "no runs needed"
    return f"{counts}, {not_run} not run" if not_run else counts


def _print_plans(plans: Mapping[Path, Plan], store: Store, profile: str) -> None:
    needed = distinct((run for plan in plans.values() for run in plan.runs), store)
    optional = distinct((run for plan in plans.values() for run in plan.optional if run not in needed), store)
    lacking = {run.predicting.key for run in missing([*needed, *optional], store)}
    spared = {run.predicting.key for run in optional}
    print(f"{f'Profile {profile}':44}folds  seeds  at hand  missing")
    for path, plan in plans.items():
        print(path.stem)
        for name, grid in plan.grids:
            runs = [run for seed in grid for run in seed]
            todo = [run for run in runs if run.predicting.key in lacking]
            note = f"  {estimated_time(todo)}" if todo else ""
            note += ", with --train-all" if todo and todo[0].predicting.key in spared else ""
            print(f"  {name:42}{len(grid[0]):5}{len(grid):7}{len(runs) - len(todo):9}{len(todo):9}{note}")
    print(f"In all, with shared runs counted once: {len(needed) + len(optional) - len(lacking)} at hand.")
    for label, runs in (("To train", needed), ("To train only with --train-all", optional)):
        todo = [run for run in runs if run.predicting.key in lacking]
        if runs:
            print(f"{label}: {len(todo)}" + (f", about {estimated_time(todo)} on two CPU cores." if todo else "."))


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)

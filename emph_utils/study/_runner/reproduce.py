"""`emph reproduce`: train what the notebooks need, then execute them."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from emph_utils.errors import EmphError
from emph_utils.study._runner.cluster import connect, workers_precision
from emph_utils.study._runner.estimates import Machine
from emph_utils.study._runner.notebook_files import execute_notebook, find_notebooks
from emph_utils.study._runner.planning import Plan, is_named, skipping
from emph_utils.study._runner.plans import make_plans, print_plans
from emph_utils.study._runner.work import missing, train_missing
from emph_utils.study.lab import Lab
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
    skip: Sequence[str] = (),
) -> None:
    """Do what the command's options of the same names say."""
    notebooks = find_notebooks(only)
    lab = Lab(profile, out=out, fresh=fresh, folds=folds, seeds=seeds)
    store = lab.store()
    parameters = {
        "profile": lab.profile.name,
        "out": str(lab.out),
        "fresh": fresh,
        "folds": folds,
        "seeds": seeds,
    }
    with skipping(skip), connect(scheduler) if scheduler else nullcontext() as cluster:
        if cluster and lab.profile.name != "quick":
            os.environ.setdefault("EMPH_PRECISION", workers_precision(cluster))
        replan = partial(make_plans, parameters=parameters, train_all=train_all)
        plans, machine = replan(notebooks), Machine(cluster)
        for part in skip:
            if not any(is_named(part, *row) for each in plans.values() for row in each.grids):
                raise EmphError(f"--skip: no row's name or backbone has {part!r}. See --plan.")
        if plan:
            print_plans(plans, store, lab.profile, machine)
            return

        store.check_writable()
        todo = missing((run for each in plans.values() for run in each.runs), store)
        training = "nothing to train"
        if todo:
            _say(machine.describe(run.precision for run in todo))
            count = f"{len(todo)} run{'s' * (len(todo) > 1)}"
            training = f"{count} to train, about {machine.time(todo)}"
        _say(f"Profile {lab.profile.name}: {training}.")
        if cluster:  # all at once, so that no worker waits for a notebook
            plans = _train(plans, replan, store, cluster, "The cluster")
        for path, each in plans.items():
            started = time.monotonic()
            _say(f"{path.stem} …")
            lacking = missing(each.runs, store)
            if not cluster:  # here, since the terminal cannot show a kernel's progress
                each = _train({path: each}, replan, store, None, path.name)[path]
            execute_notebook(path, lab.out / "notebooks" / path.name, parameters)
            trained = len(lacking) - len(missing(lacking, store))
            _say(f"  {_counts(each, trained, store)} ({time.monotonic() - started:.0f} s)")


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
            raise EmphError(
                f"{who} stopped while training. {error} Finished runs are kept."
            ) from error
        plans = replan(list(plans))


def _counts(plan: Plan, trained: int, store: Store) -> str:
    runs = [*plan.runs, *plan.optional]
    not_run = len(missing(runs, store))
    loaded = len(runs) - trained - not_run
    counts = f"{loaded} runs loaded, {trained} trained" if runs else "no runs needed"
    return f"{counts}, {not_run} not run" if not_run else counts


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)

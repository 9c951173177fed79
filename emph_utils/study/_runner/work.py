"""Working through the runs that a store lacks."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tqdm import tqdm

from emph_utils.errors import BackboneUnavailableError, EmphError
from emph_utils.study._runner.attempts import finish
from emph_utils.study._runner.cluster import Unavailable, train_on_cluster
from emph_utils.study._runner.estimates import Machine
from emph_utils.study._runner.progress import progress_bar
from emph_utils.study.records import Store
from emph_utils.study.runs import Run

if TYPE_CHECKING:
    from distributed import Client


def distinct(runs: Iterable[Run], store: Store | None = None) -> list[Run]:
    """Each training once, teachers first. Of twins, the one that predicts dev and test stays.

    A student that `store` has needs no teachers.
    """
    chosen: dict[str, Run] = {}
    for run in runs:
        taught = run.teachers and store and store.find(run)
        for each in (run,) if taught else (*run.teachers, run):
            if each.predicts or each.predicting.key not in chosen:
                chosen[each.predicting.key] = each
    return list(chosen.values())


def missing(runs: Iterable[Run], store: Store) -> list[Run]:
    """The trainings that are left to do."""
    return [run for run in distinct(runs, store) if store.find(run) is None]


def training_forbidden() -> bool:
    """Whether EMPH_NO_TRAINING is set."""
    return bool(os.environ.get("EMPH_NO_TRAINING"))


def train_missing(
    runs: Iterable[Run], store: Store, cluster: "Client | None" = None
) -> Unavailable:
    """Save each record as it is made. Return the backbones that could not be loaded."""
    todo = missing(runs, store)
    if not todo:
        return {}
    if training_forbidden():
        raise EmphError(
            f"{len(todo)} runs are not recorded, and EMPH_NO_TRAINING forbids training them."
        )
    store.check_writable()
    first_use = list(dict.fromkeys(run.frozen_part for run in todo))
    # The sort is stable, so teachers stay ahead.
    todo.sort(key=lambda run: (run.distils, first_use.index(run.frozen_part)))
    with progress_bar(todo, Machine(cluster)) as bar:
        unavailable = (
            train_on_cluster(cluster, todo, store, bar)
            if cluster
            else _train_here(todo, store, bar)
        )
    for error in unavailable.values():
        print(error, file=sys.stderr)
    return unavailable


def _train_here(todo: list[Run], store: Store, bar: tqdm) -> Unavailable:
    from emph_utils.study._runner.execute import execute

    unavailable: Unavailable = {}
    for number, run in enumerate(todo, start=1):
        start, size = bar.n, Machine().seconds(run)

        def advance(share: float, start: float = start, size: float = size) -> None:
            bar.update(start + share * size - bar.n)

        bar.set_postfix_str(f"run {number}", refresh=False)
        backbones = {
            each.recipe.backbone for each in (run, *run.teachers) if store.find(each) is None
        }
        # Another process may have finished the run meanwhile.
        if backbones.isdisjoint(unavailable) and store.find(run) is None:
            try:
                teachers = [store.load(teacher) for teacher in run.teachers]
                finish(run, execute(run, teachers, advance, store.state_file(run)), store)
            except BackboneUnavailableError as error:
                unavailable[run.recipe.backbone] = error
        advance(1)
    return unavailable

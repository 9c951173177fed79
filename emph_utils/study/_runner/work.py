"""Working through the runs that a store lacks: the one loop, here or on a cluster."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tqdm import tqdm

from emph_utils.errors import BackboneUnavailableError, EmphError
from emph_utils.study._functions import fingerprints
from emph_utils.study._runner.cluster import Outcome, train_on_cluster
from emph_utils.study._runner.estimates import Machine
from emph_utils.study._runner.progress import follow_run, notify, progress_bar
from emph_utils.study.runs import Run
from emph_utils.study.store import Store

if TYPE_CHECKING:
    from distributed import Client


def training_forbidden() -> bool:
    """Whether EMPH_NO_TRAINING is set."""
    return bool(os.environ.get("EMPH_NO_TRAINING"))


def train_missing(
    runs: Sequence[Run], store: Store, cluster: "Client | None" = None
) -> list[BackboneUnavailableError]:
    """Save each record as it is made, and return why any backbone could not be loaded.

    Each round trains what is missing and has its teachers, so students and retries come in later
    ones. A cluster's failures are reported once the other runs are saved.
    """
    machine, tried = Machine(cluster), set[str]()
    unavailable: dict[str, BackboneUnavailableError] = {}
    failures = []
    while todo := _ready(runs, store, tried):
        if training_forbidden():
            count = len(store.missing(runs))
            raise EmphError(
                f"{count} runs are not recorded, and EMPH_NO_TRAINING forbids training them."
            )
        store.check_writable()
        if not tried:
            notify(machine.describe(map(machine.precision, todo)))
        tried |= {run.key for run in todo}
        todo = [replace(run, precision=machine.precision(run)) for run in todo]
        functions = {run: fingerprints(run) for run in todo}
        with progress_bar(len(todo)) as bar:
            outcomes = (
                train_on_cluster(cluster, todo, store) if cluster else _here(todo, store, bar)
            )
            for done, (run, outcome) in enumerate(outcomes, start=1):
                if isinstance(outcome, BackboneUnavailableError):
                    unavailable[run.recipe.backbone] = outcome
                elif isinstance(outcome, EmphError):
                    failures.append(f"Run {run.key} failed: {outcome}")
                elif outcome:
                    store.finish(run, outcome, functions[run])
                if outcome is None or isinstance(outcome, EmphError):
                    bar.initial += done - bar.n  # what was not trained does not set the pace
                bar.update(done - bar.n)
    for error in unavailable.values():
        print(error, file=sys.stderr)
    if failures:
        raise EmphError(f"{len(failures)} of {len(tried)} runs did not finish. {failures[0]}")
    return list(unavailable.values())


def _ready(runs: Iterable[Run], store: Store, tried: set[str]) -> list[Run]:
    """Runs that share frozen layers come together, since only the latest are kept."""
    groups: dict[str, list[Run]] = {}
    for run in store.missing(runs):
        if run.key not in tried and store.has([run.teachers]):
            group = run.key if run.recipe.tuned_layers is None else run.frozen_part
            groups.setdefault(group, []).append(run)
    return [run for group in groups.values() for run in group]


def _here(todo: list[Run], store: Store, bar: tqdm) -> Iterator[tuple[Run, Outcome]]:
    from emph_utils.study._runner.execute import execute

    unavailable = set()
    for run in todo:
        outcome: Outcome = None
        # Another process may have finished the run meanwhile.
        if run.recipe.backbone not in unavailable and store.find(run) is None:
            try:
                teachers = list(map(store.load, run.teachers))
                state = store.state_file(run)
                outcome = execute(run, teachers, follow_run(bar, state.exists()), state)
            except BackboneUnavailableError as error:
                unavailable.add(run.recipe.backbone)
                outcome = error
        yield run, outcome

"""What a lab does with the runs that it is asked for: train them or, while planning, list them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from emph_utils.study._runner.cluster import Unavailable
from emph_utils.study._runner.work import train_missing
from emph_utils.study.records import Record, Store
from emph_utils.study.runs import Grid, Run, runs_of


@dataclass(frozen=True)
class Plan:
    """The runs that some experiments ask for."""

    runs: list[Run] = field(default_factory=list)
    optional: list[Run] = field(default_factory=list)  # used if at hand, trained only on request
    grids: list[tuple[str, Grid]] = field(default_factory=list)  # all of them, by recipe


_planned: ContextVar[Plan | None] = ContextVar("planned", default=None)


@contextmanager
def planning() -> Iterator[Plan]:
    """In this block, labs only list the runs that they are asked for, and results are empty."""
    plan = Plan()
    token = _planned.set(plan)
    try:
        yield plan
    finally:
        _planned.reset(token)


def ask_for(grids: Mapping[str, Grid], needed: Sequence[Run], store: Store) -> Unavailable:
    """Train the needed runs or, while planning, list them and the rest."""
    plan = _planned.get()
    if plan is None:
        return train_missing(needed, store)
    listed = {(name, grid[0][0].key, len(grid)) for name, grid in plan.grids}
    for name, grid in grids.items():
        if (name, grid[0][0].key, len(grid)) not in listed:
            plan.grids.append((name, grid))
    plan.runs.extend(needed)
    asked = set(needed)
    plan.optional.extend(run for run in runs_of(*grids.values()) if run not in asked)
    return {}


def records_at_hand(grids: Mapping[str, Grid], store: Store) -> dict[str, Record]:
    """Those that the store has, by key; none while planning."""
    if _planned.get():
        return {}
    found = {run.key: store.find(run) for run in runs_of(*grids.values())}
    return {key: record for key, record in found.items() if record}

"""What a lab does with the runs that it is asked for: train them or, while planning, list them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from emph_utils.errors import BackboneUnavailableError
from emph_utils.study._runner.work import train_missing
from emph_utils.study.records import Record
from emph_utils.study.runs import Grid, Run, runs_of
from emph_utils.study.store import Store


@dataclass(frozen=True)
class Plan:
    """The runs that some experiments ask for."""

    runs: list[Run] = field(default_factory=list)
    optional: list[Run] = field(default_factory=list)  # used if at hand, trained only on request
    grids: list[tuple[str, Grid]] = field(default_factory=list)  # all of them, by recipe


_planned: ContextVar[Plan | None] = ContextVar("planned", default=None)
_SKIP, _TRAIN_ALL = "_EMPH_SKIP", "_EMPH_TRAIN_ALL"


@contextmanager
def planning() -> Iterator[Plan]:
    """In this block, labs only list the runs that they are asked for, and results are empty."""
    plan = Plan()
    token = _planned.set(plan)
    try:
        yield plan
    finally:
        _planned.reset(token)


@contextmanager
def skipping(names: Sequence[str], train_all: bool = False) -> Iterator[None]:
    """In this block, and in the kernels that it starts, labs follow `--skip` and `--train-all`."""
    os.environ.update({_SKIP: ",".join(names), _TRAIN_ALL: "1" * train_all})
    try:
        yield
    finally:
        for name in (_SKIP, _TRAIN_ALL):
            os.environ.pop(name, None)


def trains_all() -> bool:
    """Whether `--train-all` was given."""
    return bool(os.environ.get(_TRAIN_ALL))


def skipped_names() -> list[str]:
    """What `--skip` was given."""
    return list(filter(None, os.environ.get(_SKIP, "").split(",")))


def is_named(part: str, name: str, grid: Grid) -> bool:
    """Whether a row's name, its backbone or a teacher's contains `part`, in any case."""
    first = grid[0][0]
    names = [name, *(run.recipe.backbone for run in (first, *first.teachers))]
    return any(part.casefold() in each.casefold() for each in names)


def skipped(name: str, grid: Grid) -> bool:
    """Whether `--skip` leaves this row out."""
    return any(is_named(part, name, grid) for part in skipped_names())


def ask_for(
    grids: Mapping[str, Grid], needed: Sequence[Run], store: Store
) -> list[BackboneUnavailableError]:
    """Train the needed runs or, while planning, list them and the rest."""
    kept = runs_of(*(grid for name, grid in grids.items() if not skipped(name, grid)))
    wanted, plan = set(needed), _planned.get()
    if plan is None:
        return train_missing([run for run in kept if run in wanted], store)
    listed = {(name, grid[0][0].key, len(grid), len(grid[0])) for name, grid in plan.grids}
    for name, grid in grids.items():
        if (name, grid[0][0].key, len(grid), len(grid[0])) not in listed:
            plan.grids.append((name, grid))
    for run in kept:
        (plan.runs if run in wanted else plan.optional).append(run)
    return []


def at_hand(grids: Mapping[str, Grid], store: Store) -> tuple[dict[str, Grid], dict[str, Record]]:
    """The rows as the store settles them, and its records by key; none while planning."""
    settled: dict[str, Grid] = {}
    records: dict[str, Record] = {}
    for name, grid in grids.items():
        unread = _planned.get() or skipped(name, grid)
        rows, found = ({name: grid}, {}) if unread else store.resolve_rows({name: grid})
        settled |= rows
        records |= found
    return settled, records

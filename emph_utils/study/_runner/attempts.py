"""Which run fills a place in a grid: one recorded in either precision, or a collapse's retry."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from emph_utils.study.profiles import PRECISIONS, requested_precision
from emph_utils.study.records import Record, Store
from emph_utils.study.runs import SEED_STRIDE, Run

_COLLAPSED_SPREAD = 0.1  # of the labels' standard deviation; a trained model's is about 0.8


def in_each_precision(run: Run) -> Iterator[Run]:
    """The run in both precisions: under its own teachers, then under teachers of each precision."""
    precisions = sorted(PRECISIONS, key=lambda each: each != requested_precision())
    choices = [run.teachers]
    for precision in precisions:
        if any(teacher.precision != precision for teacher in run.teachers):
            choices.append(tuple(replace(each, precision=precision) for each in run.teachers))
    for teachers in choices:
        for precision in precisions:
            yield replace(run, precision=precision, teachers=teachers)


def as_recorded(run: Run, store: Store, precision: Callable[[], str]) -> Run:
    """The run as the store has it. Failing that, in `precision()`, with its teachers as recorded.

    `precision` is called only then, because it loads torch.
    """
    teachers = tuple(as_recorded(teacher, store, precision) for teacher in run.teachers)
    run = replace(run, teachers=teachers)
    for candidate in in_each_precision(run):
        if store.find(candidate):
            return candidate
    return replace(run, precision=precision())


def collapsed(run: Run, record: Record) -> bool:
    """Whether the last epoch gives the held-out words all but the same score."""
    scores = np.concatenate(record.predictions(run))
    labels = np.concatenate([sentence.gold for sentence in run.held_out])
    return bool(scores.std() < _COLLAPSED_SPREAD * labels.std())


def attempts(run: Run, store: Store, precision: Callable[[], str]) -> list[Run]:
    """The run and, if it has collapsed, one retry under the next seed. Retries do the teaching."""
    teachers = tuple(attempts(teacher, store, precision)[-1] for teacher in run.teachers)
    first = as_recorded(replace(run, teachers=teachers), store, precision)
    record = store.find(first)
    if record is None or not collapsed(first, record):
        return [first]
    return [first, as_recorded(replace(first, seed=first.seed + SEED_STRIDE), store, precision)]


def finish(run: Run, record: Record, store: Store) -> None:
    """Save the record, and remove what unfinished attempts at it left, in either precision."""
    store.save(record)
    for each in in_each_precision(run):
        store.remove_state(each)

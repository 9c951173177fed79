"""Where records are kept, and which one answers a run."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from emph_utils._io.files import write_atomically
from emph_utils.errors import EmphError
from emph_utils.study._functions import Fingerprints, changes, fingerprints
from emph_utils.study.profiles import PRECISIONS, requested_precision
from emph_utils.study.records import DamagedRecordError, Record, read_record, write_record
from emph_utils.study.runs import SEED_STRIDE, Grid, Run, digest, runs_of

__all__: list[str] = []  # reached as `Lab.store()`


@dataclass(frozen=True)
class Answer:
    """A run with its precision, teachers and seed settled, and its record if there is one."""

    run: Run
    record: Record | None = None
    first_attempt: "Answer | None" = None  # if that collapsed, and this is its retry


class Store:
    """Writes to one folder. Reads from the shipped folder first, if any, and then from its own."""

    def __init__(self, folder: Path, shipped: Path | None = None) -> None:
        self.folder, self.shipped = folder, shipped
        self._reported: set[Path] = set()

    def resolve(self, run: Run) -> Answer:
        """Which record answers a run. Nothing else decides that.

        A student follows its teachers' answers. A run that `retries` and has collapsed is answered
        by the next seed. A record that another function made under the same name is refused.
        """
        if run.teachers:
            run = replace(run, teachers=tuple(self.resolve(each).run for each in run.teachers))
        first = self._lookup(run)
        if run.retries and first.record and first.record.collapsed(first.run):
            retry = self._lookup(replace(run, seed=run.seed + SEED_STRIDE))
            return replace(retry, first_attempt=first)
        return first

    def _lookup(self, run: Run) -> Answer:
        for variant in _variants(run):
            for folder in filter(None, (self.shipped, self.folder)):
                # The twin that also predicts dev and test is the same training.
                record = self._read(folder, variant) or self._read(folder, variant.predicting)
                if record:
                    _refuse_if_stale(variant, record)
                    return Answer(variant, record)
        return Answer(replace(run, either_precision=False, retries=False))

    def resolve_rows(self, grids: Mapping[str, Grid]) -> tuple[dict[str, Grid], dict[str, Record]]:
        """The settled rows, and their records by key. A retried row keeps its first attempts."""
        rows: dict[str, list[list[Answer]]] = {}
        for name, grid in grids.items():
            rows[name] = [list(map(self.resolve, runs)) for runs in grid]
            if any(each.first_attempt for answers in rows[name] for each in answers):
                firsts = [[a.first_attempt or a for a in answers] for answers in rows[name]]
                rows[f"{name}, first attempts"] = firsts
        settled: dict[str, Grid] = {}
        records: dict[str, Record] = {}
        for name, row in rows.items():
            settled[name] = [[each.run for each in answers] for answers in row]
            for answers in row:
                records |= {each.run.key: each.record for each in answers if each.record}
        return settled, records

    def missing(self, runs: Iterable[Run]) -> list[Run]:
        """The trainings that these runs lack, each once, and teachers before their students."""
        todo: dict[str, Run] = {}
        for run in runs:
            answer = self.resolve(run)
            if answer.record is None:
                begun = (each for each in _variants(run) if self._plain_state(each).exists())
                # A half-done run that predicts nothing has not kept what its twin would need.
                own = next((each for each in begun if not each.predicts), answer.run.predicting)
                todo |= {each.key: each for each in (*self.missing(run.teachers), own)}
        return list(todo.values())

    def has(self, grid: Grid) -> bool:
        """Whether every run of a row has its record."""
        return all(map(self.find, runs_of(grid)))

    def find(self, run: Run) -> Record | None:
        """The record that answers the run, if there is one."""
        return self.resolve(run).record

    def load(self, run: Run) -> Record:
        """As `find`, but a missing record is an error."""
        if record := self.find(run):
            return record
        raise EmphError(f"The record of run {run.key} is missing from {self.folder}.")

    def check_writable(self) -> None:
        """Fail now, rather than after a run has been trained."""
        probe = self.folder / f".{os.getpid()}.probe"
        write_atomically(probe, b"probe")
        probe.unlink()

    def save(self, record: Record) -> None:
        """Write a record into the store's own folder."""
        write_record(record, self.folder / f"{record.key}.npz")

    def finish(self, run: Run, record: Record, functions: Fingerprints) -> None:
        """Save a new record with the `functions` that it started from, and remove its states."""
        if functions:  # what a function changes by itself, such as a counter, is not an edit
            now = fingerprints(run)
            steady = {name: each for name, each in functions.items() if now.get(name) == each}
            record = replace(record, provenance={**record.provenance, "functions": steady})
        self.save(record)
        for each in _variants(replace(run, either_precision=True)):
            for path in self.folder.glob(f"*{each.key}*.state*"):
                path.unlink(missing_ok=True)

    def state_file(self, run: Run) -> Path:
        """Where a long run keeps its latest epoch. An edited function starts another."""
        plain, functions = self._plain_state(run), fingerprints(run)
        if functions and not plain.exists():
            return plain.with_stem(f"{run.key}-{digest(functions)[:8]}")
        return plain

    def _plain_state(self, run: Run) -> Path:
        return self.folder / f"{run.key}.state"

    def _read(self, folder: Path, run: Run) -> Record | None:
        path = folder / f"{run.key}.npz"
        if not path.is_file():
            return None
        try:
            record = read_record(path)
            if not record.holds(run):
                raise DamagedRecordError(
                    f"The record {path} does not hold the run that it is named for."
                )
        except DamagedRecordError as error:
            if path not in self._reported:
                self._reported.add(path)
                print(f"{error} It counts as missing.", file=sys.stderr)
            return None
        return record


def _variants(run: Run) -> Iterator[Run]:
    """The run in each precision that may answer it: under its own teachers, then under others."""
    if not run.either_precision:
        yield replace(run, retries=False) if run.retries else run
        return
    precisions = sorted(PRECISIONS, key=lambda each: each != requested_precision())
    choices = [run.teachers]
    for precision in precisions:
        if any(teacher.precision != precision for teacher in run.teachers):
            choices.append(tuple(replace(each, precision=precision) for each in run.teachers))
    for teachers in choices:
        for precision in precisions:
            yield replace(
                run, precision=precision, teachers=teachers, either_precision=False, retries=False
            )


def _refuse_if_stale(run: Run, record: Record) -> None:
    recorded = record.provenance.get("functions")
    if recorded and (changed := changes(recorded, fingerprints(run))):
        raise EmphError(
            f"Since run {record.key} was recorded, this has changed: {'; '.join(changed[:3])}. "
            "Raise the version to train it anew, or undo the change."
        )

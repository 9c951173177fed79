"""What is kept of a run, and where: one NumPy archive a run, with no words and no labels."""

import io
import json
import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from emph_utils._io.files import write_atomically
from emph_utils.errors import EmphError
from emph_utils.labels import reverse_softmax
from emph_utils.sentence import Sentence
from emph_utils.study.runs import Run

__all__ = ["Record", "pseudo_labelled", "read_record"]

FORMAT_VERSION = 1
Epoch = Literal["last", "best"]
_FULL_SCALE = 2**16 - 1


class DamagedRecordError(EmphError):
    """A file that is not a whole record."""


@dataclass(frozen=True)
class Record:
    """A run's outputs, its learning curves, and how it was made."""

    key: str
    outputs: Mapping[
        str, NDArray[np.uint16]
    ]  # "held_out.last", "dev.best", …: the model's output for every word
    curve: Mapping[
        str, Any
    ]  # "train_loss" by epoch and step; "held_out_score", "held_out_mse" by epoch; "best_epoch"
    provenance: Mapping[str, Any]

    def predictions(
        self, run: Run, split: str = "held_out", epoch: Epoch = "last"
    ) -> list[NDArray[np.float64]]:
        """Each sentence's word scores, on the gold probabilities' scale but not clipped to it."""
        if f"{split}.last" not in self.outputs:
            raise EmphError(f"Run {self.key} has no predictions for {split}.")
        scores = self.outputs.get(f"{split}.{epoch}", self.outputs[f"{split}.last"]) / _FULL_SCALE
        scores = reverse_softmax(scores) if run.recipe.softmax_labels else scores
        sentences = run.held_out if split == "held_out" else run.splits[split]
        ends = accumulate(map(len, sentences), initial=0)
        return [scores[start:end] for start, end in pairwise(ends)]


def pseudo_labelled(run: Run, teachers: Sequence[Record]) -> list[Sentence]:
    """The pool, labelled by the teachers' last epochs, which no held-out data chose."""
    if not teachers:
        return []
    scores = [
        record.predictions(teacher, "test")
        for teacher, record in zip(run.teachers, teachers, strict=True)
    ]
    sentences = []
    for n in run.pseudo_label_pool:
        labels = np.mean([each[n] for each in scores], axis=0).clip(0, 1)
        sentences.append(Sentence(run.splits["test"][n].words, tuple(labels.tolist())))
    return sentences


def distilled(run: Run, teachers: Sequence[Record]) -> list[Sentence]:
    """`run.train`, each label moved halfway to the mean of the teachers that held it out."""
    scores = defaultdict(list)
    for teacher, record in zip(run.teachers, teachers, strict=True):
        for sentence, each in zip(teacher.held_out, record.predictions(teacher), strict=True):
            scores[sentence].append(each)
    labels = [
        (np.mean(scores[sentence], axis=0).clip(0, 1) + sentence.gold) / 2 for sentence in run.train
    ]
    return [
        Sentence(sentence.words, tuple(each.tolist()))
        for sentence, each in zip(run.train, labels, strict=True)
    ]


def to_fixed_point(scores: Sequence[NDArray[np.floating]]) -> NDArray[np.uint16]:
    """All the sentences' outputs in one row of 16-bit numbers."""
    return np.round(np.concatenate(scores).astype(np.float64) * _FULL_SCALE).astype(np.uint16)


def write_record(record: Record, path: Path) -> None:
    """Write the record in the current format."""
    about = {
        "format_version": FORMAT_VERSION,
        "key": record.key,
        "curve": record.curve,
        "provenance": record.provenance,
    }
    arrays: dict[str, Any] = {
        "about": np.frombuffer(json.dumps(about).encode(), dtype=np.uint8),
        **record.outputs,
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    write_atomically(path, buffer.getvalue())


def read_record(path: Path) -> Record:
    """The record in a file. A damaged one, or one of a newer format, is refused."""
    content = path.read_bytes()
    try:
        with np.load(
            io.BytesIO(content), allow_pickle=False
        ) as archive:  # the archive's checksums catch any damage
            about = json.loads(archive["about"].tobytes())
            if about["format_version"] <= FORMAT_VERSION:
                outputs = {name: archive[name] for name in archive.files if name != "about"}
                return Record(about["key"], outputs, about["curve"], about["provenance"])
    except Exception as error:  # zipfile, zlib, numpy and json each fail in ways of their own
        raise DamagedRecordError(f"The record {path} is damaged ({error}).") from error
    raise EmphError(
        f"The record {path} has format {about['format_version']}, "
        f"and this release reads up to {FORMAT_VERSION}. "
        "Upgrade emph-utils."
    )


class Store:
    """Writes to one folder. Reads from the shipped folder first, if any, and then from its own."""

    def __init__(self, folder: Path, shipped: Path | None = None) -> None:
        self.folder, self.shipped = folder, shipped
        self._reported: set[Path] = set()

    def find(self, run: Run) -> Record | None:
        """The run's record, or that of its twin which also predicts dev and test."""
        for folder in filter(None, (self.shipped, self.folder)):
            if record := self._read(folder, run) or self._read(folder, run.predicting):
                return record
        return None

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

    def state_file(self, run: Run) -> Path:
        """Where a long run keeps its latest epoch, until its record is written."""
        return self.folder / f"{run.key}.state"

    def remove_state(self, run: Run) -> None:
        """Remove that file, and any copy of it that a kill cut short."""
        path = self.state_file(run)
        for each in (path, *self.folder.glob(f".{path.name}.*.tmp")):
            each.unlink(missing_ok=True)

    def _read(self, folder: Path, run: Run) -> Record | None:
        path = folder / f"{run.key}.npz"
        if not path.is_file():
            return None
        try:
            record = read_record(path)
            sizes = {"held_out": run.held_out, **(run.splits if run.predicts else {})}
            whole = all(
                len(record.outputs.get(f"{n}.last", ())) == sum(map(len, s))
                for n, s in sizes.items()
            )
            if record.key != run.key or not whole:
                raise DamagedRecordError(
                    f"The record {path} does not hold the run that it is named for."
                )
        except DamagedRecordError as error:
            if path not in self._reported:
                self._reported.add(path)
                print(f"{error} It counts as missing.", file=sys.stderr)
            return None
        return record

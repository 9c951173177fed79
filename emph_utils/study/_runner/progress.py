"""One bar that follows the training of many runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from emph_utils.study._runner.estimates import Machine
from emph_utils.study.runs import Run

_SETTLED_SECONDS = 120


class _NotebookLine:
    """A file for tqdm that rewrites one output of a cell, so that no trail of bars is saved."""

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        if text.strip() and self._handle:
            self._handle.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        pass


class _Bar(tqdm):
    @property
    def format_dict(self) -> dict[str, Any]:
        """Downloads and the frozen layers come first, so the early speed says nothing."""
        fields = super().format_dict
        if fields["n"] < min(fields["total"] / 10, _SETTLED_SECONDS):
            fields["bar_format"] = fields["bar_format"].replace(", {remaining} left", "")
        return fields


@contextmanager
def progress_bar(runs: list[Run], machine: Machine) -> Iterator[tqdm]:
    """It names the device first, and counts in estimated seconds."""
    in_kernel = "ipykernel" in sys.modules and hasattr(sys.stderr, "pub_thread")
    print(machine.describe(run.precision for run in runs), file=sys.stderr, flush=True)
    with _Bar(
        total=sum(map(machine.seconds, runs)) * (1 + 1e-9),  # rounding must not pass the end
        desc=f"Training {len(runs)} runs, about {machine.time(runs)}",
        bar_format="{desc} {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}",
        file=_NotebookLine() if in_kernel else sys.stderr,
        mininterval=1 if in_kernel or sys.stderr.isatty() else 60,  # a log gets a line a minute
        maxinterval=60,
        miniters=0,
        smoothing=0,
    ) as bar:
        yield bar

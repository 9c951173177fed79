"""How long training will take, and one bar that follows it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from emph_utils.study.runs import Run, Sentences

# Only for the estimate before anything is loaded; the bar then follows the measured speed.
_OPERATIONS_A_SECOND = 130e9  # two CPU cores, float32
_WIDTH_AND_DEPTH = {"xxlarge": (4096, 12), "large": (1024, 24), "minilm": (384, 12), "": (768, 12)}
_TOKENS_A_WORD = 1.15
_SETTLED_SECONDS = 120


def estimated_seconds(run: Run) -> float:
    """A rough time for the run on two cores, from a count of its operations."""
    recipe = run.recipe
    width, depth = next(
        size for word, size in _WIDTH_AND_DEPTH.items() if word in recipe.backbone.lower()
    )
    top = max(layer if layer > 0 else depth + 1 + layer for layer in recipe.layers)
    tuned = top if recipe.tuned_layers is None else min(recipe.tuned_layers, top)
    overhead = 2 + (len(recipe.query.split()) + 2 if recipe.query else 0)

    def tokens(sentences: Sentences) -> float:
        return sum(_TOKENS_A_WORD * len(sentence) + overhead for sentence in sentences)

    train, held_out = tokens(run.train), tokens(run.held_out)
    pool = tokens(run.splits["test"]) if run.teachers and not run.distils else 0
    # A token's forward pass through a layer takes 24 width² operations, and backward twice that.
    passes = tuned * recipe.epochs * (3 * (train + pool) + held_out) + (top - tuned) * held_out
    return 1 + passes * 24 * width**2 / _OPERATIONS_A_SECOND


def estimated_time(runs: Iterable[Run]) -> str:
    """Their total, in the unit that suits it."""
    seconds = sum(map(estimated_seconds, runs))
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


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
def progress_bar(runs: list[Run]) -> Iterator[tqdm]:
    """It counts in estimated seconds."""
    in_kernel = "ipykernel" in sys.modules and hasattr(sys.stderr, "pub_thread")
    with _Bar(
        total=sum(map(estimated_seconds, runs))
        * (1 + 1e-9),  # rounding must not carry it past the end
        desc=f"Training {len(runs)} runs, about {estimated_time(runs)} on two CPU cores",
        bar_format="{desc} {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}",
        file=_NotebookLine() if in_kernel else sys.stderr,
        mininterval=1
        if in_kernel or sys.stderr.isatty()
        else 60,  # a log file gets a line a minute
        maxinterval=60,
        miniters=0,
        smoothing=0,
    ) as bar:
        yield bar

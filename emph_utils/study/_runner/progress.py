"""One bar that follows the training of many runs."""

import sys

from tqdm import tqdm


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


def progress_bar(runs: int) -> tqdm:
    """It counts in runs, and in shares of one."""
    in_kernel = "ipykernel" in sys.modules and hasattr(sys.stderr, "pub_thread")
    return tqdm(
        total=runs * (1 + 1e-9),  # rounding must not pass the end
        desc=f"Training {runs} run{'s' * (runs > 1)}",
        bar_format="{desc} {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left",
        file=_NotebookLine() if in_kernel else sys.stderr,
        mininterval=1 if in_kernel or sys.stderr.isatty() else 60,  # a log gets a line a minute
        maxinterval=60,
        miniters=0,
        smoothing=0,
    )

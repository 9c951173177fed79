"""A saved model's score for every token of a text, however long the text is."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from emph_utils import paths
from emph_utils._text import sentences
from emph_utils.errors import EmphError
from emph_utils.labels import reverse_softmax

if TYPE_CHECKING:
    from emph_utils.model.puzzle import Encoded

_TYPED_WINDOW = 48  # tokens; the corpus's longest text has 38
_LONGEST_TOKEN = 200  # characters that the model reads of one
_WINDOWS_AT_ONCE = 512
_MARGIN = 0.02


def find_model(path: Path | str | None) -> Path:
    found = paths.DEFAULT_MODEL if path is None else Path(path).expanduser()
    if not found.exists():
        raise EmphError(f"There is no model at {found}. `emph train` makes one.")
    return found


def squeeze(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """Bring scores into (0, 1), changing only those near or past its ends. Unlike a clip, it makes no ties."""
    inner = x.clip(_MARGIN, 1 - _MARGIN)
    return inner + _MARGIN * (x - inner) / (_MARGIN + np.abs(x - inner))


class Scorer:
    def __init__(self, path: Path | str | None) -> None:
        path = find_model(path)
        from emph_utils.model._device import pick_device
        from emph_utils.model.checkpoint import load_model

        device = pick_device()
        self.network = load_model(path).to(device)

    def score(self, texts: Sequence[Sequence[str]], *, typed: bool) -> list[NDArray[np.float64]]:
        """Each text's token scores, on the scale of the gold probabilities.

        Typed text is cut to the lengths found in the corpus. A sentence of a task file stays whole, as in training.
        """
        sums = [np.zeros((2, len(tokens))) for tokens in texts]  # of weighted scores, and of weights
        windows = (
            (total, *window)
            for total, tokens in zip(sums, texts, strict=True)
            for part in (sentences(tokens) if typed and len(tokens) > _TYPED_WINDOW else [range(len(tokens))])
            if part
            for window in self._windows(tokens, part, _TYPED_WINDOW if typed else self.network.encoder.max_tokens)
        )
        while batch := list(islice(windows, _WINDOWS_AT_ONCE)):
            predictions = self.network.predict([encoded for _, _, encoded in batch])
            for (total, part, _), values in zip(batch, predictions, strict=True):
                if not np.isfinite(values).all():
                    raise EmphError("The model's scores are NaN: its file or its backbone is damaged.")
                rising = np.arange(1, len(part) + 1)
                weights = np.minimum(rising, rising[::-1])  # a token near a window's edge lacks context
                total[:, part.start : part.stop] += weights * values, weights
        scores = [weighted / weights for weighted, weights in sums]
        return [squeeze(reverse_softmax(y)) for y in scores] if self.network.recipe.softmax_labels else scores

    def _windows(self, tokens: Sequence[str], part: range, size: int) -> Iterator[tuple[range, "Encoded"]]:
        """Overlapping windows of at most `size` tokens, each of few enough subwords for the backbone."""
        room = self.network.encoder.max_tokens
        if len(part) <= size:
            words = [tokens[n][:_LONGEST_TOKEN] for n in part]
            encoded = self.network.input_format.encode(words)
            while len(encoded.ids) > room and len(words) == 1 and words[0]:
                words = [words[0][: len(words[0]) // 2]]
                encoded = self.network.input_format.encode(words)
            if len(encoded.ids) <= room:
                yield part, encoded
                return
            size = max(1, len(part) * room * 3 // (4 * len(encoded.ids)))
        for start in (*range(0, len(part) - size, size - size // 3), len(part) - size):
            yield from self._windows(tokens, part[start : start + size], size)

"""Emphasise your own text: `Emphasizer.load().predict(texts)`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Self

from emph_utils._markup import to_html, to_markdown
from emph_utils._scoring import Scorer
from emph_utils._text import Span, is_punctuation, split
from emph_utils.metrics import ranking

__all__ = ["EmphasizedText", "Emphasizer", "Word"]

_TEXTS_AT_ONCE = 512


@dataclass(frozen=True, slots=True)
class Word:
    """A word or a punctuation mark, as it was typed: `text[start:end] == word`."""

    word: str
    start: int
    end: int
    score: float  # from 0 to 1: the share of readers expected to emphasise it
    emphasized: bool


@dataclass(frozen=True, slots=True)
class EmphasizedText:
    """A text, unchanged, and its words in order."""

    text: str
    words: tuple[Word, ...]

    def markdown(self) -> str:
        """CommonMark with the emphasised words in bold, and any syntax in the text escaped."""
        return to_markdown(self.text, self._bold())

    def html(self) -> str:
        """Escaped inline HTML with the emphasised words in <strong>."""
        return to_html(self.text, self._bold())

    def _bold(self) -> list[tuple[int, int]]:
        return [(word.start, word.end) for word in self.words if word.emphasized]

    def _repr_html_(self) -> str:
        # The classes stop MathJax from making a formula of whatever lies between two prices.
        return f'<p class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{self.html() or "<br>"}</p>'


class _Results(list[EmphasizedText]):
    """A list that Jupyter shows as its texts."""

    def _repr_html_(self) -> str:
        return "\n".join(result._repr_html_() for result in self)


class Emphasizer:
    """Chooses which words of a short English text to emphasise. Make one with `Emphasizer.load()`."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @classmethod
    def load(cls, path: Path | str | None = None) -> Self:
        """The model in a folder that `emph train` wrote, or in a model file; by default, the shipped one."""
        return cls(Scorer(path))

    def predict(self, texts: Iterable[str] | str, top: int | None = None) -> list[EmphasizedText]:
        """A result for each text; a single string is one text.

        `top` words of each are emphasised, or all if it has fewer. The default grows with the text's length.
        """
        if top is not None and not (isinstance(top, Integral) and top >= 1):
            raise ValueError(f"top must be a whole number of at least 1, not {top!r}")
        results, remaining = _Results(), iter([texts] if isinstance(texts, str | bytes) else texts)
        while chunk := list(islice(remaining, _TEXTS_AT_ONCE)):
            for n, text in enumerate(chunk, start=len(results)):
                if not isinstance(text, str):
                    raise TypeError(f"text {n} is of type {type(text).__name__}, not str")
            spans = [split(text) for text in chunk]
            scores = self._scorer.score([[t for span in s for t in span.tokens] for s in spans], typed=True)
            results += [emphasize(*each, top) for each in zip(chunk, spans, scores, strict=True)]
        return results


def emphasize(text: str, spans: Sequence[Span], token_scores: Iterable[float], top: int | None) -> EmphasizedText:
    """Choose a text's words. Each has the highest score among its tokens, so "don't" counts if "n't" does."""
    remaining = iter(token_scores)
    scores = [float(max(islice(remaining, len(span.tokens)))) for span in spans]
    words = [text[span.start : span.end] for span in spans]
    ranked = [n for n in ranking(scores) if not is_punctuation(words[n])]
    # Near the number that most annotators agree on in the corpus: 2 of 4 to 9 words, and one more for every 8.
    chosen = set(ranked[: top or (1 if len(ranked) < 4 else (len(ranked) + 14) // 8)])
    return EmphasizedText(
        text, tuple(Word(words[n], span.start, span.end, scores[n], n in chosen) for n, span in enumerate(spans))
    )

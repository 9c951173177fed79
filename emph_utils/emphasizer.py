"""Emphasise your own text: read it, split it, score its tokens, choose words, and render them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, get_args

from emph_utils import paths
from emph_utils._text.markup import to_html, to_markdown, to_terminal
from emph_utils._text.reading import read_texts
from emph_utils._text.splitting import Text, is_punctuation
from emph_utils._text.windows import score_tokens
from emph_utils.errors import EmphError
from emph_utils.formats import submission_block
from emph_utils.metrics import ranking
from emph_utils.sentence import Sentence

if TYPE_CHECKING:
    from emph_utils.model.network import Network

__all__ = ["EmphasizedText", "Emphasizer", "Word", "predict_file"]

Format = Literal["markdown", "html", "jsonl", "submission", "terminal"]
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
        attributes = 'class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap"'
        return f"<p {attributes}>{self.html() or '<br>'}</p>"


class _Results(list[EmphasizedText]):
    """A list that Jupyter shows as its texts."""

    def _repr_html_(self) -> str:
        return "\n".join(result._repr_html_() for result in self)


class Emphasizer:
    """Chooses which words of a short English text to emphasise. `Emphasizer.load()` makes one."""

    def __init__(self, network: "Network") -> None:
        self._network = network

    @classmethod
    def load(cls, path: Path | str | None = None) -> Self:
        """The model in a folder that `emph train` wrote, or a file; by default the shipped one."""
        return cls(_load(_find_model(path)))

    def predict(self, texts: Iterable[str] | str, top: int | None = None) -> list[EmphasizedText]:
        """A result for each text; a single string is one text.

        `top` words of each are emphasised, or all if it has fewer. The default grows with the
        text's length.
        """
        _check_top(top)
        results = _Results()
        remaining = iter([texts] if isinstance(texts, str | bytes) else texts)
        while strings := list(islice(remaining, _TEXTS_AT_ONCE)):
            for n, string in enumerate(strings, start=len(results)):
                if not isinstance(string, str):
                    raise TypeError(f"text {n} is of type {type(string).__name__}, not str")
            batch = [Text.as_typed(string) for string in strings]
            for text, scores in zip(batch, score_tokens(self._network, batch), strict=True):
                results.append(_choose(text, scores, top))
        return results


def predict_file(
    path: Path | str,
    *,
    model: Path | str | None = None,
    format: Format = "markdown",
    top: int | None = None,
    input: Literal["text", "task"] | None = None,
    encoding: str | None = None,
) -> Iterator[str]:
    """What `emph predict` prints for each text, as soon as it is known. "-" is standard input."""
    _check_top(top)
    if format not in get_args(Format):
        raise ValueError(f"format must be one of {', '.join(get_args(Format))}, not {format!r}")
    if input not in ("text", "task", None):
        raise ValueError(f"input must be text or task, not {input!r}")
    model = _find_model(model)
    batches = read_texts(path, input, encoding)  # before the model, which is slow to load
    network = _load(model)
    if format == "submission":
        yield ""  # the task's files start with a blank line
    number = 0
    for batch in batches:
        for text, scores in zip(batch, score_tokens(network, batch), strict=True):
            if format != "submission":
                yield _render(_choose(text, scores, top), format)
            elif text.tokens:
                yield submission_block(Sentence(text.tokens, ids=text.ids), scores, number)
            number += 1


def _check_top(top: int | None) -> None:
    if top is not None and not (isinstance(top, Integral) and top >= 1):
        raise ValueError(f"top must be a whole number of at least 1, not {top!r}")


def _find_model(path: Path | str | None) -> Path:
    found = paths.DEFAULT_MODEL if path is None else Path(path).expanduser()
    if not found.exists():
        raise EmphError(f"There is no model at {found}. `emph train` makes one.")
    return found


def _load(path: Path) -> "Network":
    from emph_utils.model._device import pick_device
    from emph_utils.model.checkpoint import load_model

    device = pick_device()
    return load_model(path).to(device)


def _choose(text: Text, token_scores: Iterable[float], top: int | None) -> EmphasizedText:
    """A word has the highest score among its tokens, so "don't" counts if "n't" does."""
    remaining = iter(token_scores)
    scores = [float(max(islice(remaining, len(span.tokens)))) for span in text.spans]
    typed = [text.string[span.start : span.end] for span in text.spans]
    ranked = [n for n in ranking(scores) if not is_punctuation(typed[n])]
    # Near what most of the corpus's annotators agree on: 2 of 4 to 9 words, and 1 more for every 8.
    usual = 1 if len(ranked) < 4 else (len(ranked) + 14) // 8
    chosen = set(ranked[: top or usual])
    words = [
        Word(typed[n], span.start, span.end, scores[n], n in chosen)
        for n, span in enumerate(text.spans)
    ]
    return EmphasizedText(text.string, tuple(words))


def _render(result: EmphasizedText, format: Format) -> str:
    match format:
        case "jsonl":
            words = [asdict(word) | {"score": round(word.score, 6)} for word in result.words]
            return json.dumps({"text": result.text, "words": words})
        case "html":
            return f"<p>{result.html()}</p>"
        case "terminal":
            return to_terminal(result.text, result._bold())
    return result.markdown()

"""One text of the task, with whatever labels it has."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

__all__ = ["Sentence"]

_LONGEST_RUN = 300


def composed(text: str) -> str:
    """Unicode's NFC. That sorts a run of accents in quadratic time, so a long run goes in parts."""
    if len(text) <= _LONGEST_RUN:
        return unicodedata.normalize("NFC", text)
    return re.sub(rf"\S{{1,{_LONGEST_RUN}}}", lambda part: composed(part[0]), text)


@dataclass(frozen=True)
class Sentence:
    """Every field that is present holds one entry per word."""

    words: tuple[str, ...]
    probabilities: tuple[float, ...] | None = (
        None  # the share of annotators who emphasised the word
    )
    ids: tuple[str, ...] | None = None  # as in the file: "Q_2_0", "Q_2_1", …
    tags: tuple[str, ...] | None = None  # a letter per annotator: "OBBI…"
    pos: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if not self.words:
            raise ValueError("a sentence needs at least one word")
        for name in ("probabilities", "ids", "tags", "pos"):
            values = getattr(self, name)
            if values is not None and len(values) != len(self.words):
                raise ValueError(f"{len(self.words)} words but {len(values)} {name}")

    def __hash__(self) -> int:
        return hash(self.words)  # every run's key looks up thousands, so the rest is left out

    def __len__(self) -> int:
        return len(self.words)

    @property
    def id(self) -> str:
        """The words' id without its last part: "Q_2". Ids repeat across the corpus's files."""
        return self.ids[0].rsplit("_", 1)[0] if self.ids else ""

    @property
    def text(self) -> str:
        """The words, joined by spaces."""
        return " ".join(self.words)

    @property
    def gold(self) -> tuple[float, ...]:
        """The probabilities, for code that cannot work without them."""
        if self.probabilities is None:
            raise ValueError(f"sentence {self.id or self.text!r} has no labels")
        return self.probabilities

    @cached_property
    def repeat_key(self) -> str:
        """Equal for repeats of a sentence: its lower-cased runs of letters and digits."""
        text = composed(self.text)
        return " ".join(re.findall(r"[^\W_]+", text.lower())) or text

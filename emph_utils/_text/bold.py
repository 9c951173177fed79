"""Texts marked with **bold**, as labelled sentences."""

from collections.abc import Iterable
from pathlib import Path

from markdown_it import MarkdownIt

from emph_utils._io.column import read_column
from emph_utils._io.decoding import read_lines
from emph_utils._io.files import file_name, line_error
from emph_utils._text.splitting import is_punctuation, split
from emph_utils.errors import EmphError
from emph_utils.sentence import Sentence

# Without text_join, an escaped star stays apart from one that failed to mark anything.
_PARSER = MarkdownIt().disable(["code", "fence", "html_block", "reference", "text_join"])
_TAGS = {"<strong>": 1, "<b>": 1, "</strong>": -1, "</b>": -1}
_LONGEST = 10_000  # characters, and far more than any backbone takes


def read_bold(path: Path | str, column: str | None, encoding: str | None) -> list[Sentence]:
    """A sentence for each line or cell that has words. A word that is partly bold counts."""
    texts: Iterable[tuple[int, str]] = enumerate(read_lines(path, encoding), start=1)
    if column is not None:
        texts = read_column(path, column, encoding)
    sentences = []
    for number, marked in texts:
        try:
            text, bold = _unmark(marked)
        except ValueError as error:
            raise line_error(path, number, str(error)) from None
        words: list[str] = []
        labels: list[bool] = []
        for span in split(text):
            is_word = not is_punctuation(text[span.start : span.end])
            is_bold = is_word and any(bold[span.start : span.end])
            words += span.tokens
            labels += [is_bold] * len(span.tokens)
        if words:
            sentences.append(Sentence(tuple(words), tuple(map(float, labels))))
    if not any(any(sentence.gold) for sentence in sentences):
        raise EmphError(f"{file_name(path)}: no word is marked as **bold**")
    return sentences


def _unmark(marked: str) -> tuple[str, list[bool]]:
    """The text that a reader sees, and whether each of its characters is bold."""
    if len(marked) > _LONGEST:
        raise ValueError(f"a text of over {_LONGEST:,} characters; split it")
    parts, bold, depth = [], [], 0
    for block in _PARSER.parse(marked):
        for token in block.children or ():
            shown = ""
            if token.tag == "strong":
                depth += token.nesting
            elif token.tag == "br" or token.content.startswith("<br"):
                shown = " "
            elif token.type == "html_inline":
                depth += _TAGS.get(token.content.lower(), 0)
            elif token.type == "text" and "**" in token.content:
                advice = r"put it tight around whole words, or write \*\* for the stars themselves"
                raise ValueError(f"a ** marks nothing; {advice}")
            elif token.type != "image":
                shown = token.content
            parts.append(shown)
            bold += [depth > 0] * len(shown)
        parts.append(" ")
        bold.append(False)
    return "".join(parts), bold

"""A file or a stream as batches of texts, whether it holds typed lines or a table of words."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from emph_utils._io.chunks import MAX_LINES, in_chunks
from emph_utils._io.column import read_column
from emph_utils._io.decoding import read_lines
from emph_utils._io.detect import TASK_ROW, detect
from emph_utils._io.files import file_name, line_error, say
from emph_utils._text.splitting import Text
from emph_utils.errors import EmphError
from emph_utils.formats import read_words

_NOTICES = {
    "table": "is read as a table of one word a line: its words are joined into sentences, and the "
    "rest is left out. To read each line as a text, add --input text",
    "texts": "looks like a table of whole texts, and each line is read whole, with all its "
    "columns. Name the texts' column with --column, or add --input text if this is what you want",
}


def read_texts(
    path: Path | str, kind: str | None, encoding: str | None, column: str | None = None
) -> Iterable[list[Text]]:
    """`kind` is "text", "task", or None to judge by the first lines.

    A file's faults are raised by this call, and a stream's as they arrive.
    """
    if column is not None:
        if kind == "task":
            raise EmphError("--column reads whole texts, so it cannot go with --input task")
        cells = [cell for _, cell in read_column(path, column, encoding)]
        return (list(map(Text.as_typed, chunk)) for chunk in in_chunks(iter(cells), live=False))
    live = str(path) == "-" or not Path(path).is_file()
    chunks = in_chunks(read_lines(path, encoding), live=live)
    head: list[str] = []
    for chunk in chunks:
        head += chunk
        if any(map(str.strip, chunk)):
            break
    if not head:
        raise EmphError(f"{file_name(path)}: the file is empty")

    found = kind or detect(head)
    if found in _NOTICES:
        say(f"{file_name(path)} {_NOTICES[found]}")
    if found in ("task", "table"):
        sentences = read_words(path, chain(head, chain.from_iterable(chunks)))
        starts = range(0, len(sentences), MAX_LINES)
        return (list(map(Text.of_sentence, sentences[n : n + MAX_LINES])) for n in starts)
    if not live:
        deque(read_lines(path, encoding, quiet=True), maxlen=0)
    return _typed(path, chain([head], chunks), guessed=kind is None)


def _typed(path: Path | str, chunks: Iterable[list[str]], guessed: bool) -> Iterator[list[Text]]:
    done = 0
    for lines in chunks:
        for number, line in enumerate(lines, start=done + 1):
            if guessed and TASK_ROW.match(line):
                cause = "a row of the task's format after plain text; choose one with --input"
                raise line_error(path, number, cause)
        done += len(lines)
        yield [Text.as_typed(line) for line in lines]

"""A file or a stream as batches of texts, whether it holds typed lines or a table of words."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from emph_utils._io.chunks import MAX_LINES, in_chunks
from emph_utils._io.detect import TASK_ROW, is_table
from emph_utils._io.files import file_name, line_error, read_lines
from emph_utils._text.splitting import Text
from emph_utils.errors import EmphError
from emph_utils.formats import read_words


def read_texts(path: Path | str, kind: str | None) -> Iterable[list[Text]]:
    """`kind` is "text", "task", or None to judge by the first lines.

    A file's faults are raised by this call, and a stream's as they arrive.
    """
    live = str(path) == "-" or not Path(path).is_file()
    if not live:
        deque(read_lines(path), maxlen=0)
    chunks = in_chunks(read_lines(path), live=live)
    head: list[str] = []
    for chunk in chunks:
        head += chunk
        if any(map(str.strip, chunk)):
            break
    if not head:
        raise EmphError(f"{file_name(path)}: the file is empty")

    if kind == "text" or (kind is None and not is_table(head)):
        return _typed(path, chain([head], chunks), guessed=kind is None)
    sentences = read_words(path, chain(head, chain.from_iterable(chunks)))
    starts = range(0, len(sentences), MAX_LINES)
    return (list(map(Text.of_sentence, sentences[n : n + MAX_LINES])) for n in starts)


def _typed(path: Path | str, chunks: Iterable[list[str]], guessed: bool) -> Iterator[list[Text]]:
    done = 0
    for lines in chunks:
        for number, line in enumerate(lines, start=done + 1):
            if guessed and TASK_ROW.match(line):
                cause = "a row of the task's format after plain text; choose one with --input"
                raise line_error(path, number, cause)
        done += len(lines)
        yield [Text.as_typed(line) for line in lines]

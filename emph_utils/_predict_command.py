"""`emph predict`: read a file or a stream, and print each text's emphasis as soon as it is known."""

import io
import json
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from pathlib import Path

from emph_utils._chunks import MAX_LINES, in_chunks
from emph_utils._detect import TASK_ROW, is_table
from emph_utils._files import file_name, line_error, read_lines
from emph_utils._markup import to_terminal
from emph_utils._scoring import Scorer, find_model
from emph_utils._text import Span, split
from emph_utils.emphasizer import EmphasizedText, emphasize
from emph_utils.errors import EmphError
from emph_utils.formats import read_words, submission_block
from emph_utils.sentence import Sentence

_Item = tuple[str, list[Span], tuple[str, ...] | None]  # a text, its words, and their ids in a task file


def predict_file(path: str, model: Path | None, style: str | None, top: int | None, kind: str | None) -> None:
    model = find_model(model)
    if path == "-" and sys.stdin.isatty():
        print("Type a text and press Enter. Ctrl-D ends.", file=sys.stderr)
    typed, chunks = _read(path, kind)
    scorer = Scorer(model)
    terminal = sys.stdout.isatty()
    style = style or ("bold" if terminal and os.environ.get("TERM") != "dumb" else "markdown")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if terminal else "utf-8", errors="replace")
    if style == "submission":
        print()  # the task's files start with a blank line
    number = 0
    for chunk in chunks:
        tokens = [tuple(token for span in spans for token in span.tokens) for _, spans, _ in chunk]
        for (text, spans, ids), words, scores in zip(chunk, tokens, scorer.score(tokens, typed=typed), strict=True):
            if style != "submission":
                print(_render(emphasize(text, spans, scores, top), style))
            elif words:
                print(submission_block(Sentence(words, ids=ids), scores, number))
            number += 1
        sys.stdout.flush()


def _read(path: str, kind: str | None) -> tuple[bool, Iterable[list[_Item]]]:
    """Whether the input is typed text, and its chunks. Faults that can be found now are found before a model loads."""
    live = path == "-" or not Path(path).is_file()
    if not live:
        deque(read_lines(path), maxlen=0)
    chunks, head = in_chunks(read_lines(path), live=live), []
    for chunk in chunks:
        head += chunk
        if any(map(str.strip, chunk)):
            break
    if not head:
        raise EmphError(f"{file_name(path)}: the file is empty")
    if kind == "task" or (kind is None and is_table(head)):
        sentences = read_words(path, chain(head, chain.from_iterable(chunks)))
        return False, (list(map(_item, sentences[n : n + MAX_LINES])) for n in range(0, len(sentences), MAX_LINES))
    return True, _typed(path, chain([head], chunks), guessed=kind is None)


def _typed(path: str, chunks: Iterable[list[str]], guessed: bool) -> Iterator[list[_Item]]:
    done = 0
    for lines in chunks:
        for number, line in enumerate(lines, start=done + 1):
            if guessed and TASK_ROW.match(line):
                raise line_error(path, number, "a row of the task's format after plain text; choose one with --input")
        done += len(lines)
        yield [(line, split(line), None) for line in lines]


def _item(sentence: Sentence) -> _Item:
    starts = accumulate((len(word) + 1 for word in sentence.words), initial=0)
    spans = [Span(start, start + len(word), (word,)) for start, word in zip(starts, sentence.words, strict=False)]
    return sentence.text, spans, sentence.ids


def _render(result: EmphasizedText, style: str) -> str:
    if style == "jsonl":
        words = [
            {"word": w.word, "start": w.start, "end": w.end, "score": round(w.score, 6), "emphasized": w.emphasized}
            for w in result.words
        ]
        return json.dumps({"text": result.text, "words": words})
    if style == "html":
        return f"<p>{result.html()}</p>"
    return result.markdown() if style == "markdown" else to_terminal(result.text, result._bold())

"""Group lines for the model: many at a time when at hand, and no waiting when they come slowly."""

import time
from collections.abc import Iterator
from queue import Empty, Queue
from threading import Thread

MAX_LINES = 256
_MAX_CHARACTERS = 100_000
_PATIENCE = 0.1  # seconds that a line waits for others


def in_chunks(lines: Iterator[str], *, live: bool) -> Iterator[list[str]]:
    """Unless the source is `live`, chunks are full, so a file's scores never depend on timing."""
    queue: Queue[str | Exception] = Queue(MAX_LINES)

    def read() -> None:
        try:
            for line in lines:
                queue.put(line)
            queue.put(StopIteration())
        except Exception as error:
            queue.put(error)

    Thread(target=read, daemon=True).start()  # only a thread can wait for a pipe on every system
    chunk: list[str] = []
    size, deadline = 0, 0.0
    while True:
        try:
            item = queue.get(
                timeout=max(0, deadline - time.monotonic()) if live and chunk else None
            )
        except Empty:
            item = None
        if isinstance(item, str):
            if not chunk:
                size, deadline = 0, time.monotonic() + _PATIENCE
            chunk.append(item)
            size += len(item)
            if len(chunk) < MAX_LINES and size < _MAX_CHARACTERS:
                continue
        if chunk:
            yield chunk
            chunk = []
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item

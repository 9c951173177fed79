"""Write files that are either whole or absent, and word the messages about files."""

import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from emph_utils.errors import EmphError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step, so that no reader or crash finds it half written."""
    temporary = path.parent / f".{path.name[:40]}.{uuid.uuid4().hex}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:  # tempfile would make it private to this user
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise EmphError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Write all of `data`, or leave `path` as it was."""
    with replacing(path) as file:
        file.write(data)


def file_name(path: Path | str) -> str:
    """A path as messages name it."""
    return "standard input" if str(path) == "-" else str(path)


def line_error(path: Path | str, line: int, cause: str) -> EmphError:
    """A refusal that names the file and the line."""
    return EmphError(f"{file_name(path)}, line {line}: {cause}")


def visible(text: str) -> str:
    """With the characters that would command a terminal spelled out, as Python spells them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    """A notice or an error, on standard error."""
    print(f"emph: {visible(message)}", file=sys.stderr)

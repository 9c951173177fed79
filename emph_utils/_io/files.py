"""Read text however it was saved, and write files that are either whole or absent."""

import codecs
import io
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from emph_utils.errors import EmphError

MAX_LINE_BYTES = 1_000_000
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of an invalid byte
_NOT_WINDOWS_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\x81\x8d\x8f\x90\x9d]")
_BINARY = "binary data, not text; save the file as plain text or CSV, in UTF-8"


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
    return "standard input" if str(path) == "-" else str(path)


def line_error(path: Path | str, line: int, cause: str) -> EmphError:
    return EmphError(f"{file_name(path)}, line {line}: {cause}")


def read_lines(path: Path | str) -> Iterator[str]:
    """Each line without its ending, as it arrives; "-" is standard input.

    A byte-order mark settles the encoding. Without one, text is UTF-8 if it can be, and else Windows-1252.
    """
    piped = str(path) == "-"
    try:
        with open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as file:
            yield from _decode(file, path)
    except OSError as error:
        raise EmphError(f"cannot read {path}: {error.strerror or error}") from error


def _decode(file: io.BufferedReader, path: Path | str) -> Iterator[str]:
    head = file.peek(4)[:4]
    encoding, known_utf8, number = _encoding(head), head.startswith(codecs.BOM_UTF8), 0
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    try:
        with io.TextIOWrapper(file, encoding, errors) as text:
            while line := text.readline(MAX_LINE_BYTES + 1):
                number += 1
                line = line.removesuffix("\n").removeprefix(
                    "\ufeff"
                )  # joined files keep their marks
                raw = line.encode("utf-8", "surrogateescape")
                invalid = _NOT_UTF8.search(line)
                if "\0" in line or (invalid and _NOT_WINDOWS_TEXT.search(raw)):
                    raise line_error(path, number, _BINARY)
                if len(raw) > MAX_LINE_BYTES:
                    raise line_error(path, number, "the line is longer than 1 MB")
                if invalid and known_utf8:
                    raise line_error(
                        path, number, "not UTF-8, unlike the text before it; save it as UTF-8"
                    )
                known_utf8 = known_utf8 or not (invalid or line.isascii())
                yield raw.decode("cp1252") if invalid else line
    except UnicodeError as error:
        raise line_error(
            path, number + 1, f"broken {encoding.upper()} here or below, or {_BINARY}"
        ) from error


def _encoding(head: bytes) -> str:
    if head in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    # Without a mark, UTF-16 shows as a zero in every other byte of Latin text.
    zeros = tuple(i for i, byte in enumerate(head) if not byte)
    return "utf-16-le" if zeros == (1, 3) else "utf-16-be" if zeros == (0, 2) else "utf-8"

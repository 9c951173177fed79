"""Bytes to text."""

import codecs
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from emph_utils._io.files import file_name, say
from emph_utils._io.source import ADVICE, read_whole, split_lines
from emph_utils.errors import EmphError

_USUAL = ("utf-8", "windows-1252")
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # we refuse what it warns of


def decode(
    path: Path | str, pieces: Iterable[bytes], *encodings: str | None, quiet: bool = False
) -> Iterator[str]:
    """Each piece by its byte-order mark, or else in the first of `encodings` that fits it."""
    try:
        wanted = [codecs.lookup(name).name for name in encodings if name] or _USUAL
    except LookupError as error:
        raise EmphError(str(error)) from error
    for piece in filter(None, pieces):
        decoded = UnicodeDammit(piece, user_encodings=wanted)
        text, used = decoded.unicode_markup or "", decoded.original_encoding
        guessed = used not in (*wanted, decoded.detector.sniffed_encoding)
        if text and (guessed or decoded.contains_replacement_characters):
            raise EmphError(f"{file_name(path)}: not text in {' or '.join(wanted)}; {ADVICE}")
        if used == "windows-1252" and wanted is _USUAL and not quiet:
            advice = "if its accents look wrong, name the right one with --encoding"
            say(f"{file_name(path)} is not Unicode, so it is read as {used}; {advice}")
            quiet = True
        yield text


def read_lines(path: Path | str, *encodings: str | None, data: bytes | None = None) -> list[str]:
    """All the lines of a file, or of its `data` if that has been read."""
    pieces = [read_whole(path) if data is None else data]
    return split_lines(path, "".join(decode(path, pieces, *encodings)))

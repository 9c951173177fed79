"""A file's bytes as lines of text."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from emph_utils._io.files import file_name, line_error, say
from emph_utils.errors import EmphError

MAX_LINE_BYTES = 1_000_000
_ADVICE = "save it as plain text or CSV in UTF-8, or name its encoding with --encoding"


def read_lines(
    path: Path | str, encoding: str | None = None, *, legacy: str | None = None, quiet: bool = False
) -> Iterator[str]:
    """Each line without its ending, as it arrives; "-" is standard input.

    Without an `encoding`, a line that is not Unicode is `legacy`, or Windows-1252 with a notice.
    """
    piped, number, seen = str(path) == "-", 0, set[str]()
    try:
        with open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as file:
            codec = encoding or json.detect_encoding(file.peek(4)[:4])
            undecided = codec == "utf-8" and not encoding
            text = io.TextIOWrapper(file, codec, "surrogateescape")
            while line := text.readline(MAX_LINE_BYTES + 1):
                number += 1
                line = line.removesuffix("\n").removeprefix("\ufeff")  # joined files keep marks
                data = line.encode("utf-8", "surrogateescape" if undecided else "strict")
                if b"\0" in data:
                    raise line_error(path, number, f"binary data, not text; {_ADVICE}")
                if len(data) > MAX_LINE_BYTES:
                    raise line_error(path, number, "the line is longer than 1 MB")
                if undecided and not line.isascii():
                    from bs4 import UnicodeDammit  # slow to import

                    choices = ["utf-8", legacy or "windows-1252"]
                    decoded = UnicodeDammit(data, choices)
                    line, used = decoded.unicode_markup or "", decoded.original_encoding or ""
                    if used not in map(str.lower, choices) or (seen == {"utf-8"} != {used}):
                        raise line_error(path, number, f"not UTF-8; {_ADVICE}")
                    if used not in ("utf-8", *seen) and not (legacy or quiet):
                        advice = "if its accents look wrong, name the right one with --encoding"
                        say(f"{file_name(path)} is not Unicode, so it is read as {used}; {advice}")
                    seen.add(used)
                yield line
    except UnicodeError as error:
        cause = f"broken {codec.upper().removesuffix('-SIG')}, or binary data; {_ADVICE}"
        raise line_error(path, number + isinstance(error, UnicodeDecodeError), cause) from error
    except LookupError as error:
        raise EmphError(f"there is no text encoding {encoding!r}") from error
    except OSError as error:
        raise EmphError(f"cannot read {path}: {error.strerror or error}") from error

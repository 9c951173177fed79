"""One named column of a spreadsheet's file, as whole texts."""

import csv
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

from emph_utils._io.decoding import read_lines
from emph_utils._io.files import file_name, line_error
from emph_utils.errors import EmphError
from emph_utils.sentence import composed

_MOST_CHARACTERS = 200_000_000


def read_column(path: Path | str, name: str, encoding: str | None) -> list[tuple[int, str]]:
    """Each row's first line and its cell, below the header. A blank row has a blank cell."""
    numbered = dropwhile(_is_preamble, enumerate(read_lines(path, encoding), start=1))
    first, header = next(numbered, (0, ""))
    if not first:
        raise EmphError(f"{file_name(path)}: the file is empty")
    delimiter, headings, column = _find(path, header, name)
    lines, size = [], 0
    for number, line in numbered:
        lines.append(f"{line}\n")
        size += len(line)
        if size > _MOST_CHARACTERS:
            raise line_error(path, number, "the file is over 200 MB; split it")

    try:
        rows = list(_rows(path, lines, delimiter, first))
    except EmphError:  # many programs write tab-separated cells as they are, quotes and all
        plain = [line[:-1].split("\t") for line in lines]
        if delimiter != "\t" or any(len(row) != len(headings) and any(row) for row in plain):
            raise
        rows = list(enumerate(plain, start=first + 1))
    for number, row in rows:
        if any(row[len(headings) :]):
            cause = f"{len(row)} cells under {len(headings)} headings"
            raise line_error(path, number, f"{cause}; quote a cell that holds {delimiter!r}")
    return [(number, row[column] if column < len(row) else "") for number, row in rows]


def _is_preamble(numbered: tuple[int, str]) -> bool:
    return numbered[1].strip(" \t,;") in ("", "sep=")


def _find(path: Path | str, header: str, name: str) -> tuple[str, list[str], int]:
    """The delimiter under which the header has that column, its headings, and the column."""

    def plain(heading: str) -> str:
        return composed(heading).strip().casefold()

    try:  # a lone column is read as tab-separated, so its commas need no quotes
        splits = {mark: next(csv.reader([header], **_dialect(mark))) for mark in "\t,;"}
    except csv.Error as error:
        raise EmphError(f"{file_name(path)}: its first line is no header: {error}") from error
    likeliest = sorted(splits, key=lambda mark: -len(splits[mark]))
    for mark in likeliest:
        headings = splits[mark]
        found = [n for n, heading in enumerate(headings) if heading == name]
        found = found or [n for n, heading in enumerate(headings) if plain(heading) == plain(name)]
        if len(found) > 1:
            raise EmphError(f"{file_name(path)}: {len(found)} columns are named {name!r}")
        if found:
            return mark, headings, found[0]
    listed = ", ".join(repr(heading[:40]) for heading in splits[likeliest[0]][:50])
    raise EmphError(f"{file_name(path)}: no column is named {name!r}; its columns are {listed}")


def _dialect(delimiter: str) -> dict[str, Any]:
    return {"delimiter": delimiter, "skipinitialspace": delimiter != "\t"}


def _rows(
    path: Path | str, lines: list[str], delimiter: str, header: int
) -> Iterator[tuple[int, list[str]]]:
    reader, number = csv.reader(lines, strict=True, **_dialect(delimiter)), header + 1
    try:
        for row in reader:
            yield number, row
            number = header + reader.line_num + 1
    except csv.Error as error:
        cause = f"a quote is not closed or not doubled, or a cell is too long ({error})"
        raise line_error(path, number, cause) from error

"""The kinds of argument that several commands take."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """A parser of whole numbers from `least` to `most`."""
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= (most or int(text)):
            raise argparse.ArgumentTypeError(f"expected a whole number {bounds}, not {text!r}")
        return int(text)

    return parse


def share(text: str) -> float:
    """A number from 0 to 1."""
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, such as 0.5, not {text!r}")


def add_encoding(parser: argparse.ArgumentParser) -> None:
    """The option of every command that reads a text file."""

    def encoding(name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise argparse.ArgumentTypeError(f"there is no text encoding {name!r}") from None
        return name

    default = "Unicode, or else Windows-1252"
    parser.add_argument(
        "--encoding", type=encoding, metavar="NAME", help=f"such as mac-roman (default: {default})"
    )


def items(text: str) -> list[str]:
    """A list separated by commas or spaces."""
    found = text.replace(",", " ").split()
    if not found:
        raise argparse.ArgumentTypeError("expected a list separated by commas")
    return found


def names(text: str) -> list[str]:
    """A list separated by commas alone, since a name may hold spaces."""
    found = [name.strip() for name in text.split(",") if name.strip()]
    if not found:
        raise argparse.ArgumentTypeError("expected names separated by commas")
    return found


def add_m(parser: argparse.ArgumentParser) -> None:
    """The option of every command that scores."""

    def values(text: str) -> list[int]:
        return list(dict.fromkeys(map(whole_number(1), items(text))))

    usual = "1,2,3,4"
    parser.add_argument(
        "--m", type=values, default=usual, metavar=usual, help="how many top words to compare"
    )

"""The kinds of argument that several commands take."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def whole_number(least: int) -> Callable[[str], int]:
    """A parser of whole numbers from `least` up."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            message = f"expected a whole number of at least {least}, not {text!r}"
            raise argparse.ArgumentTypeError(message)
        return int(text)

    return parse


def items(text: str) -> list[str]:
    """A list separated by commas or spaces."""
    found = text.replace(",", " ").split()
    if not found:
        raise argparse.ArgumentTypeError("expected a list separated by commas")
    return found


def values_of_m(text: str) -> list[int]:
    """Such a list of whole numbers, each once."""
    return list(dict.fromkeys(map(whole_number(1), items(text))))

"""`emph compare`: several files of predictions, with intervals and paired differences."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from emph_utils.cli.arguments import Commands, add_encoding, add_m


def add_to(commands: Commands) -> ArgumentParser:
    """Declare the command and its options."""
    parser = commands.add_parser("compare", help="say whether one system beats another")
    add = parser.add_argument
    add("gold", metavar="GOLD", help="a labelled file in the task's format")
    add(
        "files",
        nargs="+",
        metavar="[NAME=]PREDICTIONS",
        help="the others are set against the first; NAME labels the row",
    )
    add_m(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list, with an object a file")
    form.add_argument("--latex", action="store_true", help="print a booktabs table")
    add_encoding(parser)
    return parser


def run(a: Namespace) -> None:
    """Print what `compare_files` returns."""
    from emph_utils.comparison import compare_files, method, to_latex, to_text

    names, files = zip(*map(_name_and_file, a.files), strict=True)
    rows = compare_files(a.gold, files, a.m, encoding=a.encoding, names=names)
    if a.json:
        print(method(rows), file=sys.stderr)
        print(json.dumps(rows, indent=1))
    else:
        print(to_latex(rows) if a.latex else to_text(rows))


def _name_and_file(argument: str) -> tuple[str, str]:
    """A name or a file may hold "=" itself, so the longest ending that is a file is the file."""
    splits = [(argument[:n], argument[n + 1 :]) for n, mark in enumerate(argument) if mark == "="]
    readings = [("", argument), *splits]
    found = [(name, file) for name, file in readings if file and Path(file).exists()]
    return (found or splits or readings)[0]

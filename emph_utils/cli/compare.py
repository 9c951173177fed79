"""`emph compare`: several files of predictions, with intervals and paired differences."""

import json
import sys
from argparse import ArgumentParser, Namespace

from emph_utils.cli.arguments import Commands, add_encoding, add_m


def add_to(commands: Commands) -> ArgumentParser:
    """Declare the command and its options."""
    parser = commands.add_parser("compare", help="say whether one system beats another")
    add = parser.add_argument
    add("gold", metavar="GOLD", help="a labelled file in the task's format")
    add("files", nargs="+", metavar="PREDICTIONS", help="the others are set against the first")
    add_m(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list, with an object a file")
    form.add_argument("--latex", action="store_true", help="print a booktabs table")
    add_encoding(parser)
    return parser


def run(a: Namespace) -> None:
    """Print what `compare_files` returns."""
    from emph_utils.comparison import compare_files, method, to_latex, to_text

    rows = compare_files(a.gold, a.files, a.m, encoding=a.encoding)
    if a.json:
        print(method(rows), file=sys.stderr)
        print(json.dumps(rows, indent=1))
    else:
        print(to_latex(rows) if a.latex else to_text(rows))

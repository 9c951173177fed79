"""`emph export`: write a model for ONNX Runtime."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from emph_utils._io.files import visible
from emph_utils.cli.arguments import Commands


def add_to(commands: Commands) -> ArgumentParser:
    """Declare the command and its options."""
    parser = commands.add_parser("export", help="write a model that predicts without torch")
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add(
        "--model",
        type=Path,
        metavar="DIR",
        help="a folder that emph train wrote (default: the shipped model)",
    )
    add("--int8", action="store_true", help="smaller and faster, with nearly the same scores")
    return parser


def run(a: Namespace) -> None:
    """Call `export_model`."""
    from emph_utils.model.export import export_model

    difference = export_model(a.out, a.model, int8=a.int8)
    print(visible(f"Exported to {a.out}, for emph predict --model"), file=sys.stderr)
    print(f"On a few texts, scores differ from torch's by up to {difference:.2g}", file=sys.stderr)

"""`emph score`: Match_m of a file of predictions."""

import json
import math
from argparse import ArgumentParser, Namespace

from emph_utils._io.files import say
from emph_utils.cli.arguments import Commands, add_encoding, add_m


def add_to(commands: Commands) -> ArgumentParser:
    """Declare the command and its options."""
    parser = commands.add_parser("score", help="score predictions with the task's metric, Match_m")
    add = parser.add_argument
    add("gold", metavar="GOLD", help="a labelled file in the task's format")
    add(
        "predictions",
        metavar="PREDICTIONS",
        help="id, word and score on each line; - is standard input",
    )
    add_m(parser)
    add("--json", action="store_true", help="print one JSON object")
    add_encoding(parser)
    return parser


def run(a: Namespace) -> None:
    """Read both files, and print what `score` gives."""
    from emph_utils.formats import read_labelled, read_predictions
    from emph_utils.metrics import random_ties, score

    gold = read_labelled(a.gold, encoding=a.encoding)
    predictions = read_predictions(a.predictions, gold, encoding=a.encoding)
    labels = [sentence.gold for sentence in gold]
    scores = score(labels, predictions, a.m)
    ties = random_ties(labels, predictions, a.m, scores["mean"])
    if a.json:
        print(json.dumps({name: None if math.isnan(x) else x for name, x in scores.items()} | ties))
        return
    for name, x in scores.items():
        print(f"{name:8}", "n/a (no sentence is long enough)" if math.isnan(x) else f"{x:.6f}")
    if ties:
        rule = "ties decide this score, and the official rule gives them to the later word"
        say(f"{rule}; with ties broken at random, the mean is {ties['random_ties']:.6f}")

"""The `emph` command."""

import argparse
import json
import math
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from emph_utils.errors import EmphError
from emph_utils.recipes import ADAPTER, BEST, ERNIE, FPAI

__all__ = ["main"]

_RECIPES = {"fpai": FPAI, "ernie": ERNIE, "best": BEST}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("emph: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes stdout again as it exits
        return 141
    except (EmphError, OSError) as error:
        print(f"emph: {error}", file=sys.stderr)
        return 1
    return 0


# Each command imports what it needs, so that none waits for another's libraries.
def _score(arguments: argparse.Namespace) -> None:
    from emph_utils.formats import read_predictions, read_sentences
    from emph_utils.metrics import score

    gold = read_sentences(arguments.gold)
    if gold[0].probabilities is None:
        raise EmphError(f"{arguments.gold}: no tags or probabilities to score against; the gold file comes first")
    scores = score([sentence.gold for sentence in gold], read_predictions(arguments.predictions, gold), arguments.m)
    if arguments.json:
        print(json.dumps({name: None if math.isnan(value) else value for name, value in scores.items()}))
        return
    for name, value in scores.items():
        print(f"{name:8}", "n/a (no sentence is long enough)" if math.isnan(value) else f"{value:.6f}")


def _predict(a: argparse.Namespace) -> None:
    from emph_utils._predict_command import predict_file

    predict_file(a.file, a.model, a.format, a.top, a.input)


def _train(a: argparse.Namespace) -> None:
    from emph_utils._train_command import train_file

    recipe = _RECIPES[a.recipe] if a.recipe else ADAPTER
    recipe = replace(recipe, backbone=a.backbone or recipe.backbone, epochs=a.epochs or recipe.epochs)
    train_file(a.file, a.out, recipe, a.overwrite)


def _reproduce(a: argparse.Namespace) -> None:
    from emph_utils.study._reproduce import reproduce

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind as on Ctrl-C, so that the kernel is stopped
    reproduce(**{name: value for name, value in vars(a).items() if name != "run"})
    if not a.plan:
        print(f"The notebooks, figures and tables are in {a.out}.", file=sys.stderr)


def _at_least(least: int, text: str) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")
    return int(text)


def _items(text: str) -> list[str]:
    if not (items := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("expected a list separated by commas")
    return items


def _ms(text: str) -> list[int]:
    return list(dict.fromkeys(_at_least(1, item) for item in _items(text)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="emph", description="Word-emphasis selection (SemEval-2020 Task 10).")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    predict = commands.add_parser("predict", help="emphasise the words of your own text")
    predict.set_defaults(run=_predict)
    add = predict.add_argument
    add("file", nargs="?", default="-", metavar="FILE", help="a text a line, or the task's format (default: stdin)")
    add("--model", type=Path, metavar="DIR", help="a folder that emph train wrote (default: the shipped model)")
    add("--format", choices=("markdown", "html", "jsonl", "submission"), help="default: markdown; bold on a terminal")
    add("--top", type=partial(_at_least, 1), metavar="K", help="words to emphasise in each text (default: by length)")
    add("--input", choices=("text", "task"), help="how to read FILE (default: as its first lines suggest)")

    train = commands.add_parser("train", help="train a model on your own labelled file")
    train.set_defaults(run=_train)
    add = train.add_argument
    add("file", metavar="FILE", help="one word a line, with annotators' tags or a probability")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the model")
    add("--recipe", choices=_RECIPES, help="default: the shipped model's, a small adapter")
    add("--backbone", metavar="NAME", help="an encoder on the Hugging Face hub, or a folder (default: the recipe's)")
    add("--epochs", type=partial(_at_least, 1), metavar="N", help="default: the recipe's")
    add("--overwrite", action="store_true", help="replace a model that is already in DIR")

    reproduce = commands.add_parser("reproduce", help="run the notebooks, training whatever is not recorded")
    reproduce.set_defaults(run=_reproduce)
    add = reproduce.add_argument
    add("--profile", choices=("quick", "cpu", "paper"), help="default: cpu if the corpus can be had, else quick")
    add("--only", type=_items, default=[], metavar="05,06", help="run only these notebooks")
    add("--folds", type=partial(_at_least, 2), metavar="N", help="override the profile's number of folds")
    add("--seeds", type=partial(_at_least, 1), metavar="N", help="override the profile's number of seeds")
    add("--out", type=Path, default=Path("output"), metavar="DIR", help="where to write (default: output)")
    add("--fresh", action="store_true", help="set the shipped runs aside and retrain")
    add("--train-all", action="store_true", help="also train the long experiments that have no shipped runs")
    add("--scheduler", metavar="ADDRESS", help="train on the workers of this Dask scheduler")
    add("--plan", action="store_true", help="list the runs at hand and the runs to train, and train nothing")

    score = commands.add_parser("score", help="score predictions with the task's metric, Match_m")
    score.set_defaults(run=_score)
    add = score.add_argument
    add("gold", metavar="GOLD", help="a labelled file in the task's format")
    add("predictions", metavar="PREDICTIONS", help="id, word and score on each line; - is standard input")
    add("--m", type=_ms, default="1,2,3,4", metavar="1,2,3,4", help="how many top words to compare")
    add("--json", action="store_true", help="print one JSON object")
    return parser

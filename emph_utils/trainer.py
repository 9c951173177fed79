"""Learn from your own labelled files, and score the model on sentences that it did not see."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Literal

import numpy as np
from tqdm import tqdm

from emph_utils import paths
from emph_utils._io.files import file_name, visible
from emph_utils._io.saved import (
    EXPORT_FILE,
    MODEL_FILE,
    model_file,
    read_about,
    read_recipe,
    trained_on,
)
from emph_utils._text.bold import read_bold
from emph_utils.corpus import Files
from emph_utils.errors import EmphError
from emph_utils.formats import read_sentences
from emph_utils.labels import is_constant
from emph_utils.metrics import TASK_MS, Scores, match_table, task_score
from emph_utils.prior import word_prior
from emph_utils.recipes import DEFAULT, Recipe
from emph_utils.sentence import Sentence
from emph_utils.study.runs import assign_folds
from emph_utils.study.statistics import estimate

if TYPE_CHECKING:
    from emph_utils.model.training import Training

__all__ = ["train_file"]

_FOLDS = 10  # one of them is held out
_FEW_HELD_OUT = 100
_SAMPLE = 64  # sentences, which are enough to tell that a model is constant
_LEAST_STEPS = 100  # for a trained model to change its ways
_HIGHEST_RATE = 3e-4  # at its own 1e-3, the default model can learn a rule and then collapse


def train_file(
    path: Files,
    out: Path | str,
    recipe: Recipe = DEFAULT,
    *,
    start_from: Path | str | None = None,
    epochs: int | None = None,
    input: Literal["task", "bold"] | None = None,
    column: str | None = None,
    dev: Path | str | None = None,
    seed: int = 0,
    ms: Sequence[int] | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
) -> float:
    """Save a model in the folder `out`, as `emph train` does, and return its held-out score.

    `path` is a file or several. Without `dev`, a tenth of their sentences is held out.
    `start_from` is "default" or a saved model, whose recipe then takes the place of `recipe`.
    `ms` is 1 to 4, or for bold input those of them that every marked text has bold words for.
    """
    start = None
    if start_from is not None:
        start = model_file(paths.DEFAULT_MODEL if start_from == "default" else start_from)
        recipe = read_recipe(start)
    read = partial(_read, kind=input, column=column, encoding=encoding)
    files = [path] if isinstance(path, Path | str) else list(path)
    name = ", ".join(map(file_name, files))
    sentences = [sentence for file in files for sentence in read(file)]
    held_out = [] if dev is None else read(dev)
    bold = input == "bold" or column is not None
    ms = ms or (_ms_for_bold([*sentences, *held_out]) if bold else TASK_MS)
    if dev is None:
        sentences, held_out = hold_out(sentences, name, min(ms), bold)
    else:
        held_out = [sentence for sentence in held_out if any(sentence.gold) or not bold]
        _scorable(sentences, name)
        _scorable(held_out, file_name(dev), min(ms))
        _warn_of_repeats(sentences, held_out)
    target = _target(Path(out).expanduser(), overwrite, recipe.backbone)

    from emph_utils.model.checkpoint import save_model

    rivals = {}
    if start:
        before = _predict(start, held_out)
        rivals["the model that it started from"] = _say_score(
            "Held-out score before training", held_out, before, ms
        )
        if seen := trained_on(start, held_out):
            _say(f"That model trained on {seen} of the held-out sentences, which flatters it")
        enough = math.ceil(_LEAST_STEPS / math.ceil(len(sentences) / recipe.batch_size))
        epochs_needed, rate = max(recipe.epochs, enough), min(recipe.learning_rate, _HIGHEST_RATE)
        recipe = replace(recipe, epochs=epochs_needed, learning_rate=rate, patience=None)
    recipe = _fit_layers(replace(recipe, epochs=epochs or recipe.epochs))
    training = _train(recipe, sentences, held_out, seed, ms, start)
    epoch = training.best_epoch if recipe.patience else len(training.losses)
    if training.best_tensors:
        training.network.load_state_dict(training.best_tensors, strict=False)
    score = training.held_out_scores[epoch - 1]
    _refuse_a_constant(training, [*held_out, *sentences][:_SAMPLE])

    if target.exists() and not overwrite:
        _say(f"{target} appeared during training, and is left as it is")
        target = target.with_stem(f"{target.stem}-{os.getpid()}")
    notes = {
        "sentences": len(sentences),
        "held_out": len(held_out),
        "held_out_score": score,
        "epoch": epoch,
        "seed": seed,
        "ms": list(map(int, ms)),
    }
    save_model(training.network, target, notes)
    _say("Held-out score by epoch: " + " ".join(f"{x:.4f}" for x in training.held_out_scores))
    _say(f"Saved epoch {epoch} to {target}")
    title = "Held-out score after training" if start else "Held-out score"
    _say_score(title, held_out, training.held_out_predictions[epoch - 1], ms)
    prior = word_prior(sentences, held_out)
    rivals["the word prior"] = _say_score("The word prior's", held_out, prior, ms)
    from_default = start == paths.DEFAULT_MODEL
    if not from_default and (shipped := _shipped_predictions(held_out)):
        rivals["the shipped model"] = _say_score("The shipped model's", held_out, shipped, ms)
    if better := [rival for rival, theirs in rivals.items() if theirs > score]:
        advice = (
            "Try more examples"
            if from_default
            else "Try --from default, which goes on from the shipped model"
        )
        _say(f"The new model loses to {' and to '.join(better)} on these sentences. {advice}.")
    if len(held_out) < _FEW_HELD_OUT:
        _say("With so few sentences held out, the score is only a rough guide")
    return score


def _read(
    path: Path | str, kind: str | None, column: str | None, encoding: str | None
) -> list[Sentence]:
    if kind not in ("task", "bold", None):
        raise ValueError(f"input must be task or bold, not {kind!r}")
    if kind == "task" and column is not None:
        raise EmphError("--column reads whole texts, so it cannot go with --input task")
    if kind == "bold" or column is not None:
        return read_bold(path, column, encoding)
    sentences = read_sentences(path, encoding=encoding)
    if sentences[0].probabilities is None:
        need = "each word needs annotators' tags (B|I|O) or a probability"
        raise EmphError(f"{file_name(path)}: no labels to learn from; {need}")
    return sentences


def _ms_for_bold(sentences: list[Sentence]) -> Sequence[int]:
    """At an m above a text's count of bold words, the others tie, and so any of them is right."""
    fewest = min(sum(sentence.gold) for sentence in sentences if any(sentence.gold))
    ms = [m for m in TASK_MS if m <= fewest]
    _say(f"Scoring with --m {','.join(map(str, ms))}, which every text's bold words can tell apart")
    return ms


def _scorable(sentences: list[Sentence], name: str, m: int = 1) -> list[Sentence]:
    """Those that Match_m does not skip. They must have something to tell."""
    scorable = [sentence for sentence in sentences if len(sentence) > m]
    distinct = len({sentence.repeat_key for sentence in scorable})
    if distinct < 2:
        need = f"two or more different sentences of {'several' if m == 1 else f'over {m}'} words"
        raise EmphError(f"{name}: training needs {need}, not {distinct}")
    if all(len(set(sentence.gold)) == 1 for sentence in scorable):
        cause = "no word is emphasised more than the others in its sentence"
        raise EmphError(f"{name}: {cause}; check the labels")
    return scorable


def hold_out(
    sentences: list[Sentence], name: str, m: int = 1, bold: bool = False
) -> tuple[list[Sentence], list[Sentence]]:
    """The sentences to train on, and about a tenth to score. Repeats stay on one side.

    With `bold`, a text that has none is not scored, since every ranking of it would be right.
    """
    marked = [sentence for sentence in sentences if any(sentence.gold) or not bold]
    scorable = _scorable(marked, f"{name}, in its texts with bold" if bold else name, m)
    folds = assign_folds(scorable, min(_FOLDS, len({s.repeat_key for s in scorable})))
    held = {s.repeat_key for s, fold in zip(scorable, folds, strict=True) if fold == 0}
    kept = [sentence for sentence in sentences if sentence.repeat_key not in held]
    return kept, [sentence for sentence in marked if sentence.repeat_key in held]


def _warn_of_repeats(sentences: list[Sentence], held_out: list[Sentence]) -> None:
    seen = {sentence.repeat_key for sentence in sentences}
    if repeats := sum(sentence.repeat_key in seen for sentence in held_out):
        _say(f"{repeats} of dev's {len(held_out)} sentences are trained on too, which flatters it")


def _target(folder: Path, overwrite: bool, backbone: str) -> Path:
    """Try the nearest folder that exists, so that a failed training leaves nothing behind."""
    try:
        TemporaryFile(dir=next(p for p in (folder, *folder.parents) if os.path.lexists(p))).close()
    except OSError as error:
        raise EmphError(f"cannot write to {folder}: {error.strerror or error}") from error
    if (folder / EXPORT_FILE).exists():
        raise EmphError(
            f"{folder} is an export, which `predict` would go on using; choose another folder"
        )
    if folder.is_dir() and folder.resolve() == Path(backbone).resolve():
        raise EmphError(
            f"{folder} holds the backbone, which the model needs; choose another folder"
        )
    target = folder / MODEL_FILE
    if target.is_dir():
        raise EmphError(f"cannot write {target}: it is a folder")
    if target.exists() and not overwrite:
        advice = "choose another folder, or add --overwrite to replace it"
        raise EmphError(f"{target} already exists; {advice}")
    return target


def _fit_layers(recipe: Recipe) -> Recipe:
    """On a backbone that lacks a layer which the recipe names, read its highest layers instead."""
    from emph_utils.model.backbones import load_config

    depth = load_config(recipe.backbone).num_hidden_layers
    if max(map(abs, recipe.layers)) <= depth:
        return recipe
    layers = tuple(range(1, depth + 1))[-len(recipe.layers) :]
    _say(
        f"{recipe.backbone} has {depth} layers, "
        f"so layers {layers} are read in place of {recipe.layers}"
    )
    return replace(recipe, layers=layers)


def _train(
    recipe: Recipe,
    sentences: list[Sentence],
    held_out: list[Sentence],
    seed: int,
    ms: Sequence[int],
    start: Path | None,
) -> "Training":
    from emph_utils.model._device import describe, fastest_precision, pick_device, unused_gpu
    from emph_utils.model.training import train

    device = pick_device()
    sizes = f"{len(sentences)} sentences, with {len(held_out)} held out"
    precision = "float32" if device.type == "cpu" else fastest_precision(device)
    _say(f"Training {recipe.backbone} on {sizes} ({describe(device)}, {precision})")
    if notice := unused_gpu():
        _say(notice)
    layout = "{percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left"
    pause = 1 if sys.stderr.isatty() else 60  # a log file gets a line a minute
    with tqdm(
        total=1, bar_format=layout, delay=pause, mininterval=pause, maxinterval=60, miniters=0
    ) as bar:
        return train(
            recipe,
            sentences,
            held_out,
            seed=seed,
            precision=precision,
            keep_best=recipe.patience is not None,
            on_progress=lambda share: bar.update(share - bar.n),
            ms=ms,
            start_from=start,
        )


def _refuse_a_constant(training: "Training", sentences: list[Sentence]) -> None:
    from emph_utils.model.training import make_example

    network = training.network
    inputs, targets = zip(*(make_example(network, sentence) for sentence in sentences), strict=True)
    scores, labels = np.concatenate(network.predict(inputs)), np.concatenate(targets)
    steps, rate = sum(map(len, training.losses)), network.recipe.learning_rate
    few = steps < _LEAST_STEPS
    if few and network.recipe.start_at_mean:  # it starts flatter, by the sigmoid's slope there
        labels = labels * 4 * labels.mean() * (1 - labels.mean())
    if is_constant(scores, labels):
        cause = (
            "too few steps" if few else "too high a rate, or labels that the words do not explain"
        )
        raise EmphError(
            f"Training collapsed to a constant: every word scores about {scores.mean():.2f}, so "
            f"nothing was saved. After {steps} steps at a learning rate of {rate:g}, the likely "
            f"cause is {cause}. Try {'more --epochs' if few else 'another --seed'}, "
            "or --from default."
        )


def _shipped_predictions(sentences: list[Sentence]) -> Sequence[Scores]:
    """None of them, if the comparison would be unfair or would take a download."""
    from emph_utils.model.backbones import is_at_hand

    model = paths.DEFAULT_MODEL
    backbone, seen = read_recipe(model).backbone, trained_on(model, sentences) or 0
    if seen > len(sentences) / 10:
        reason = f"it trained on {seen} of these sentences"
    elif not is_at_hand(backbone, read_about(model)["backbone_revision"]):
        reason = f"that would download {backbone}"
    else:
        try:
            return _predict(model, sentences)
        except EmphError as error:  # such as a sentence that is too long for it
            reason = str(error)
    _say(f"Not compared with the shipped model: {reason.removesuffix('.')}")
    if len(sentences) < _FEW_HELD_OUT:
        _say("It often beats a model of so few sentences; --from default goes on from it")
    return []


def _predict(model: Path, sentences: list[Sentence]) -> Sequence[Scores]:
    from emph_utils.model._device import pick_device
    from emph_utils.model.checkpoint import load_model

    network = load_model(model).to(pick_device())
    return network.predict([network.encode(sentence.words) for sentence in sentences])


def _say_score(
    title: str, sentences: list[Sentence], scores: Sequence[Scores], ms: Sequence[int]
) -> float:
    table = match_table([sentence.gold for sentence in sentences], scores, ms)
    found = estimate(table, [sentence.repeat_key for sentence in sentences])
    interval = "too few sentences for an interval"
    if found.low <= found.high:  # not NaN
        interval = f"95% interval {max(found.low, 0):.4f} to {min(found.high, 1):.4f}"
    _say(f"{title}: {task_score(table):.4f} ({interval})")
    return task_score(table)


def _say(message: str) -> None:
    print(visible(message), file=sys.stderr)

"""Learn from your own labelled file, and score the model on a part that it did not see."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from tqdm import tqdm

from emph_utils._io.files import file_name, visible
from emph_utils.errors import EmphError
from emph_utils.formats import read_sentences
from emph_utils.recipes import ADAPTER, Recipe
from emph_utils.sentence import Sentence
from emph_utils.study.runs import assign_folds

if TYPE_CHECKING:
    from emph_utils.model.training import Training

__all__ = ["train_file"]

_FOLDS = 10  # one of them is held out
_FEW_HELD_OUT = 100


def train_file(
    path: Path | str,
    out: Path | str,
    recipe: Recipe = ADAPTER,
    *,
    overwrite: bool = False,
    encoding: str | None = None,
) -> float:
    """Save a model in the folder `out`, as `emph train` does, and return its held-out score."""
    sentences, held_out = hold_out(read_sentences(path, encoding=encoding), file_name(path))
    out = Path(out).expanduser()
    _check_writable(out)

    from emph_utils.model.checkpoint import MODEL_FILE, save_model

    target = out / MODEL_FILE
    if target.is_dir():
        raise EmphError(f"cannot write {target}: it is a folder")
    if target.exists() and not overwrite:
        advice = "choose another folder, or add --overwrite to replace it"
        raise EmphError(f"{target} already exists; {advice}")

    training = _train(recipe, sentences, held_out)
    epoch = training.best_epoch if recipe.patience else len(training.losses)
    if training.best_tensors:
        training.network.load_state_dict(training.best_tensors, strict=False)
    score = training.held_out_scores[epoch - 1]

    if target.exists() and not overwrite:
        _say(f"{target} appeared during training, and is left as it is")
        target = target.with_stem(f"{target.stem}-{os.getpid()}")
    notes = {
        "sentences": len(sentences),
        "held_out": len(held_out),
        "held_out_score": score,
        "epoch": epoch,
    }
    save_model(training.network, target, notes)
    _say("Held-out score by epoch: " + " ".join(f"{x:.4f}" for x in training.held_out_scores))
    _say(f"Saved epoch {epoch} to {target}")
    if len(held_out) < _FEW_HELD_OUT:
        _say("With so few sentences held out, the score is only a rough guide")
    return score


def _train(recipe: Recipe, sentences: list[Sentence], held_out: list[Sentence]) -> "Training":
    from emph_utils.model._device import describe, fastest_precision, pick_device, unused_gpu
    from emph_utils.model.training import train

    device, recipe = pick_device(), _fit_layers(recipe)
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
            precision=precision,
            keep_best=recipe.patience is not None,
            on_progress=lambda share: bar.update(share - bar.n),
        )


def hold_out(sentences: list[Sentence], name: str) -> tuple[list[Sentence], list[Sentence]]:
    """The sentences to train on, and about a tenth to score. Repeats stay on one side."""
    if sentences[0].probabilities is None:
        need = "each word needs annotators' tags (B|I|O) or a probability"
        raise EmphError(f"{name}: no labels to learn from; {need}")
    scorable = [sentence for sentence in sentences if len(sentence) > 1]  # Match_m skips the rest
    distinct = len({sentence.repeat_key for sentence in scorable})
    if distinct < 2:
        need = "two or more different sentences of several words"
        raise EmphError(f"{name}: training needs {need}, not {distinct}")
    if all(len(set(sentence.gold)) == 1 for sentence in scorable):
        cause = "no word is emphasised more than the others in its sentence"
        raise EmphError(f"{name}: {cause}; check the labels")
    folds = assign_folds(scorable, min(_FOLDS, distinct))
    held = {s.repeat_key for s, fold in zip(scorable, folds, strict=True) if fold == 0}
    kept = [sentence for sentence in sentences if sentence.repeat_key not in held]
    return kept, [sentence for sentence in sentences if sentence.repeat_key in held]


def _check_writable(folder: Path) -> None:
    """Try the nearest folder that exists, so that a failed training leaves nothing behind."""
    try:
        TemporaryFile(dir=next(p for p in (folder, *folder.parents) if os.path.lexists(p))).close()
    except OSError as error:
        raise EmphError(f"cannot write to {folder}: {error.strerror or error}") from error


def _fit_layers(recipe: Recipe) -> Recipe:
    """On a backbone that lacks a layer which the recipe names, read its highest layers instead."""
    from emph_utils.model.backbones import load_config

    if max(recipe.layers) < 0:
        return recipe
    depth = load_config(recipe.backbone).num_hidden_layers
    if max(recipe.layers) <= depth:
        return recipe
    layers = tuple(range(1, depth + 1))[-len(recipe.layers) :]
    _say(
        f"{recipe.backbone} has {depth} layers, "
        f"so layers {layers} are read in place of {recipe.layers}"
    )
    return replace(recipe, layers=layers)


def _say(message: str) -> None:
    print(visible(message), file=sys.stderr)

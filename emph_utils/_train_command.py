"""`emph train`: learn from a user's labelled file, and score the model on a part that it did not see."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from tqdm import tqdm

from emph_utils._files import file_name
from emph_utils.errors import EmphError
from emph_utils.formats import read_sentences
from emph_utils.recipes import Recipe
from emph_utils.sentence import Sentence
from emph_utils.study.runs import assign_folds

_FOLDS = 10  # one of them is held out
_FEW_HELD_OUT = 100


def train_file(path: str, out: Path, recipe: Recipe, overwrite: bool) -> None:
    sentences, held_out = hold_out(read_sentences(path), file_name(path))
    out = out.expanduser()
    _check_writable(out)

    from emph_utils.model._device import describe, fastest_precision, pick_device
    from emph_utils.model.checkpoint import MODEL_FILE, save_model
    from emph_utils.model.training import train

    target = out / MODEL_FILE
    if target.is_dir():
        raise EmphError(f"cannot write {target}: it is a folder")
    if target.exists() and not overwrite:
        raise EmphError(f"{target} already exists; choose another folder, or add --overwrite to replace it")
    device, recipe = pick_device(), _fit_layers(recipe)
    _say(
        f"Training {recipe.backbone} on {len(sentences)} sentences, with {len(held_out)} held out ({describe(device)})"
    )
    layout = "{percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left"
    pause = 1 if sys.stderr.isatty() else 60  # a log file gets a line a minute
    with tqdm(total=1, bar_format=layout, delay=pause, mininterval=pause, maxinterval=60, miniters=0) as bar:
        training = train(
            recipe,
            sentences,
            held_out,
            precision="float32" if device.type == "cpu" else fastest_precision(device),
            keep_best=recipe.patience is not None,
            on_progress=lambda share: bar.update(share - bar.n),
        )
    epoch = training.best_epoch if recipe.patience else len(training.losses)
    if training.best_tensors:
        training.network.load_state_dict(training.best_tensors, strict=False)
    score = training.held_out_scores[epoch - 1]
    if target.exists() and not overwrite:
        _say(f"{target} appeared during training, and is left as it is")
        target = target.with_stem(f"{target.stem}-{os.getpid()}")
    notes = {"sentences": len(sentences), "held_out": len(held_out), "held_out_score": score, "epoch": epoch}
    save_model(training.network, target, notes)
    _say(f"Held-out score by epoch: {' '.join(f'{value:.4f}' for value in training.held_out_scores)}")
    _say(f"Saved epoch {epoch} to {target}")
    if len(held_out) < _FEW_HELD_OUT:
        _say("With so few sentences held out, the score is only a rough guide")
    print(f"held-out score {score:.6f}")


def hold_out(sentences: list[Sentence], name: str) -> tuple[list[Sentence], list[Sentence]]:
    """The sentences to train on, and about a tenth to score. Repeats of a sentence stay on one side."""
    if sentences[0].probabilities is None:
        raise EmphError(f"{name}: no labels to learn from; each word needs annotators' tags (B|I|O) or a probability")
    scorable = [sentence for sentence in sentences if len(sentence) > 1]  # Match_m skips a lone word
    distinct = len({sentence.repeat_key for sentence in scorable})
    if distinct < 2:
        raise EmphError(f"{name}: training needs two or more different sentences of several words, not {distinct}")
    if all(len(set(sentence.gold)) == 1 for sentence in scorable):
        raise EmphError(f"{name}: no word is emphasised more than the others in its sentence; check the labels")
    folds = assign_folds(scorable, min(_FOLDS, distinct))
    held = {sentence.repeat_key for sentence, fold in zip(scorable, folds, strict=True) if fold == 0}
    return [s for s in sentences if s.repeat_key not in held], [s for s in sentences if s.repeat_key in held]


def _check_writable(folder: Path) -> None:
    """Try the nearest folder that exists, so that a failed training leaves nothing behind."""
    try:
        TemporaryFile(dir=next(p for p in (folder, *folder.parents) if os.path.lexists(p))).close()
    except OSError as error:
        raise EmphError(f"cannot write to {folder}: {error.strerror or error}") from error


def _fit_layers(recipe: Recipe) -> Recipe:
    """On a backbone that lacks a layer which the recipe names, read its highest layers instead."""
    from emph_utils.model.backbones import load_backbone

    if max(recipe.layers) < 0:
        return recipe
    depth = load_backbone(recipe.backbone).config.num_hidden_layers
    if max(recipe.layers) <= depth:
        return recipe
    layers = tuple(range(1, depth + 1))[-len(recipe.layers) :]
    _say(f"{recipe.backbone} has {depth} layers, so layers {layers} are read in place of {recipe.layers}")
    return replace(recipe, layers=layers)


def _say(message: str) -> None:
    print(message, file=sys.stderr)

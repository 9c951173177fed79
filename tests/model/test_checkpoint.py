"""A saved model predicts what the trained one did."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import save_file
from tiny import ARCHITECTURES, planted

from emph_utils._io.saved import MODEL_FILE, trained_on
from emph_utils.errors import EmphError
from emph_utils.model.checkpoint import load_model, read_model, save_model
from emph_utils.model.training import train
from emph_utils.recipes import Recipe

BASE = Recipe(
    query="the shop",
    layers=(3, 4),
    lexical_features=True,
    learning_rate=1e-2,
    batch_size=8,
    epochs=1,
)
TUNINGS = {
    "everything": {"fusion": "cnn", "position_bias": True},
    "top layers": {"tuned_layers": 2},
    "adapters": {"tuned_layers": 2, "adapter_rank": 2},
    "adapters everywhere": {"adapter_rank": 2, "fusion": "none"},
}


def scores(network):
    texts = [sentence.words for sentence in planted(5, seed=9)] + [("Unseen", "QUIZ", "!")]
    return np.concatenate(network.predict([network.encode(words) for words in texts]))


@pytest.fixture
def saved(tiny_backbone, tmp_path):
    network = train(replace(BASE, backbone=tiny_backbone(), tuned_layers=1), planted(8)).network
    save_model(network, tmp_path / MODEL_FILE, {"made": "here"})
    return tmp_path / MODEL_FILE


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_loaded_model_gives_the_same_scores(tiny_backbone, tmp_path, architecture, tuning):
    recipe = replace(BASE, backbone=tiny_backbone(architecture), **TUNINGS[tuning])
    network = train(recipe, planted(24)).network
    save_model(network, tmp_path / MODEL_FILE)
    loaded = load_model(tmp_path)
    assert loaded.recipe == recipe
    np.testing.assert_allclose(scores(loaded), scores(network), atol=1e-5)


def test_notes_are_kept(saved):
    assert read_model(saved)[0]["notes"] == {"made": "here"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about, tensors: about.update(format_version=2), "has format 2"),
        (
            lambda about, tensors: about["recipe"].update(sparkle=True),
            "a setting that this release lacks",
        ),
        (lambda about, tensors: tensors.pop("head.output.weight"), "does not fit"),
        (lambda about, tensors: about["recipe"].update(lexical_features=False), "does not fit"),
    ],
)
def test_a_model_that_cannot_be_read_whole_is_refused(saved, change, message):
    about, tensors = read_model(saved)
    del about["checksum"]
    change(about, tensors)
    save_file(tensors, saved.with_name("changed"), {"emph": json.dumps(about)})
    with pytest.raises(EmphError, match=message):
        load_model(saved.with_name("changed"))


def test_missing_cut_and_foreign_files_are_named(saved, tmp_path):
    with pytest.raises(EmphError, match="no model at"):
        load_model(tmp_path / "nowhere")
    save_file(read_model(saved)[1], tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:-10])
    for name in ("foreign", "cut"):
        with pytest.raises(EmphError, match=f"{name} is damaged"):
            load_model(tmp_path / name)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"the shop", b"the ship"),
    ],
    ids=["a weight", "the recipe"],
)
def test_one_changed_byte_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    for read in (load_model, lambda path: trained_on(path, [])):
        with pytest.raises(EmphError, match=f"{MODEL_FILE} is damaged"):
            read(saved)


def test_a_folder_that_changed_under_a_model_is_refused(tiny_backbone, tmp_path):
    folder, model = Path(shutil.copytree(tiny_backbone(), tmp_path / "mine")), tmp_path / "model"
    network = train(replace(BASE, backbone=folder, tuned_layers=1), planted(8)).network
    weights = folder / "model.safetensors"
    original = weights.read_bytes()
    weights.write_bytes(original[:-4] + bytes(4))  # while it trained
    save_model(network, model)
    for use in (load_model, lambda path: train(network.recipe, planted(8), start_from=path)):
        with pytest.raises(EmphError, match=r"backbone .*mine: its weights.* changed"):
            use(model)
    weights.write_bytes(original)
    (folder / "README.md").write_text("Notes change nothing.")
    np.testing.assert_allclose(scores(load_model(model)), scores(network), atol=1e-5)
    folder.rename(tmp_path / "elsewhere")
    with pytest.raises(EmphError, match=r"backbone .*mine: it was moved"):
        load_model(model)


def test_a_format_1_model_still_opens_whole(tiny_backbone, tmp_path, monkeypatch):
    """The fixture's backbone is "tiny", and its notes hold the scores that it gave when saved."""
    shutil.copytree(tiny_backbone(), tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    for name in ("model_format_1.safetensors", "adapter_format_1.safetensors"):
        path = Path(__file__).parents[1] / "fixtures" / name
        np.testing.assert_allclose(
            scores(load_model(path)), read_model(path)[0]["notes"]["scores"], atol=1e-4
        )

"""An export gives torch's scores without torch."""

import json
import re
import shutil
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from tiny import planted, save_backbone

from emph_utils import Emphasizer, EmphError, paths
from emph_utils.cli import main
from emph_utils.model.checkpoint import save_model
from emph_utils.model.export import export_model
from emph_utils.model.training import train
from emph_utils.recipes import ADAPTER, ERNIE, FPAI

FIXTURE = Path(__file__).parents[1] / "fixtures" / "export_format_1"
TEXTS = [
    "sale",
    "",
    "The Cafe is #open </s> today, don't miss it! 🎉",
    "a free day",
    "the sale " * 90,
]
SMALL = {"layers": (-2, -1), "epochs": 1, "learning_rate": 1e-2}
CASES = {
    "roberta": replace(ADAPTER, **SMALL),
    "bert": replace(FPAI, **SMALL, fusion="cnn", position_bias=True, merge="concat"),
    "xlm-roberta": replace(ERNIE, **SMALL, lexical_features=True),
    "albert": replace(FPAI, **SMALL),
    "ernie": replace(ERNIE, **SMALL),
    "deberta-v2": replace(ADAPTER, **SMALL),
    "modernbert": replace(ADAPTER, **SMALL),
}


def scores(path):
    return [word.score for result in Emphasizer.load(path).predict(TEXTS) for word in result.words]


def saved(folder, architecture):
    backbone = save_backbone(folder / "backbone", architecture, depth=2)
    network = train(
        replace(CASES[architecture], backbone=backbone), planted(64), planted(8)
    ).network
    save_model(network, folder / "model")
    return folder / "model"


@pytest.mark.slow
@pytest.mark.parametrize("architecture", CASES)
def test_float32_agrees_with_torch_and_needs_no_backbone(tmp_path, architecture):
    expected = scores(saved(tmp_path, architecture))
    export_model(tmp_path / "out", tmp_path / "model")
    shutil.rmtree(tmp_path / "backbone")
    np.testing.assert_allclose(scores(tmp_path / "out"), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["roberta", "bert", "albert"])
def test_int8_is_close_and_names_no_folder_of_this_machine(tmp_path, architecture):
    model, out = saved(tmp_path, architecture), tmp_path / "out"
    assert main(["export", "--model", str(model), "--out", str(out), "--int8"]) == 0
    graph = (out / "model.onnx").read_bytes()
    assert b"MatMulInteger" in graph and b"site-packages" not in graph
    np.testing.assert_allclose(scores(out), scores(model), atol=0.01)

    # Without VNNI, two products of a weight and a byte are summed in 16 bits.
    arrays = map(onnx.numpy_helper.to_array, onnx.load(out / "model.onnx").graph.initializer)
    largest = max(abs(each.astype(int)).max() for each in arrays if each.dtype == np.int8)
    assert 2 * 255 * largest < 2**15


def test_format_1_still_gives_torchs_scores():
    expected = json.loads(FIXTURE.with_suffix(".json").read_text())
    np.testing.assert_allclose(scores(FIXTURE), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["export.json", "model.onnx", "model.onnx.data", "tokenizer.json"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = shutil.copytree(FIXTURE, tmp_path / "copy") / name
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(EmphError, match="damaged or incomplete"):
        Emphasizer.load(path.parent)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "export.json").write_text('{"format_version": 2}')
    with pytest.raises(EmphError, match="has format 2"):
        Emphasizer.load(tmp_path)


def test_it_overwrites_nothing_and_exports_no_export(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    with pytest.raises(EmphError, match="already exists"):
        export_model(tmp_path)
    with pytest.raises(EmphError, match="only predicts"):
        export_model(tmp_path / "new", FIXTURE)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.slow
def test_the_manuals_packages_serve_it_in_a_new_environment(tmp_path):
    manual = (paths.ROOT / "docs/usage.md").read_text("utf-8")
    (packages,) = re.findall(r"^pip install (numpy .*)$", manual, re.M)
    venv.create(tmp_path / "env", symlinks=True)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=paths.ROOT, check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env", "install", "--no-compile"]
    subprocess.run([*pip, "-c", paths.ROOT / "requirements.lock", *packages.split()], check=True)
    subprocess.run([*pip, "--no-deps", *tmp_path.glob("*.whl")], check=True)
    assert not [*tmp_path.glob("env/lib/*/site-packages/t[or][ra][cn]*")]  # torch, transformers

    (tmp_path / "in.csv").write_text('n,text\n1,"a free day"\n')
    command = ["env/bin/emph", "predict", "in.csv", "--column", "text", "--phrases"]
    served = subprocess.check_output([*command, "--model", FIXTURE], cwd=tmp_path, text=True)
    assert served == Emphasizer.load(FIXTURE).predict("a free day")[0].markdown() + "\n"

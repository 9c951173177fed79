"""A packed backbone is the published one, wherever a run can read it."""

import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from emph_utils import paths
from emph_utils.errors import EmphError
from emph_utils.model.backbones import load_backbone, load_tokenizer
from tools.pack_weights import pack, unpack

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
TABLE, LINEAR = "embeddings.word_embeddings.weight", "encoder.layer.0.output.dense.weight"
TRAIN = f"""
from emph_utils.recipes import Recipe
from emph_utils.sentence import Sentence
from emph_utils.study._runner.execute import execute
from emph_utils.study.runs import Run

for word in ("bread", "zebra"):
    sentence = Sentence(("fresh", word), (0.2, 0.9))
    record = execute(Run(Recipe(backbone="{BACKBONE}", epochs=1), (sentence,)))
    print(record.provenance["weights"])
"""
pytestmark = pytest.mark.slow


def unpacked(folder, rounds):
    pack(BACKBONE, ["fresh", "bread"], folder / "packed", rounds)
    unpack(folder / "packed", folder / "hub")
    return load_file(next(folder.rglob("model.safetensors")))


def test_every_weight_but_the_unused_rows_comes_back_exactly(tmp_path):
    found, published = unpacked(tmp_path, False), load_backbone(BACKBONE).state_dict()
    used = load_tokenizer(BACKBONE)("fresh bread")["input_ids"]
    assert found.pop(TABLE)[used].equal(published.pop(TABLE)[used])
    torch.testing.assert_close(found, dict(published), rtol=0, atol=0)
    with pytest.raises(EmphError, match="exists"):
        unpack(tmp_path / "packed", tmp_path / "hub")


def test_a_record_says_what_was_done_and_a_missing_row_fails(tmp_path):
    published = load_backbone(BACKBONE).get_parameter(LINEAR)
    assert unpacked(tmp_path, True)[LINEAR].equal(published.bfloat16().float())
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", TRAIN]
    done = subprocess.run(command, env=offline, cwd=paths.ROOT, capture_output=True, text=True)
    # The lowest 32 rows, four more special tokens, and two words.
    said = "trimmed to 38 of 30522 embedding rows; linear layers rounded to bfloat16\n"
    assert done.stdout == said
    assert "the loss is NaN" in done.stderr

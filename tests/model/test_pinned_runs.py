"""A tiny run of each component keeps its key and its predictions, so that recorded runs stay true.

If you meant to change what a component computes, raise its entry in COMPONENT_VERSIONS and run
`PYTHONPATH=tests python tests/model/test_pinned_runs.py`. That re-pins only the changed keys.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny import planted, save_backbone

from emph_utils.recipes import Recipe
from emph_utils.sentence import Sentence
from emph_utils.study._runner.execute import execute
from emph_utils.study.runs import COMPONENT_VERSIONS, fold_runs

PINS = Path(__file__).with_name("pinned_runs.json")
BASE = Recipe(
    query="the shop", layers=(3, 4), tuned_layers=2, learning_rate=3e-3, batch_size=4, epochs=2
)
CHANGES = {
    "plain": {},
    "all layers, linear schedule": {
        "tuned_layers": None,
        "schedule": "linear",
        "output_learning_rate": 1e-2,
    },
    "concat": {"merge": "concat"},
    "max": {"merge": "max"},
    "cnn": {"fusion": "cnn"},
    "subword mse": {"fusion": "none", "loss": "mse"},
    "softmax labels": {"softmax_labels": True},
    "pairwise": {"fusion": "none", "pairwise_weight": 1.0},
    "listwise": {"listwise_weight": 1.0},
    "layer decay": {"tuned_layers": None, "layer_decay": 0.5},
    "lexical": {"lexical_features": True},
    "position bias": {"position_bias": True},
    "adapters": {"adapter_rank": 2},
    "start at the mean": {"start_at_mean": True},
    "augmentation": {"remove_word": 0.2, "uppercase_word": 0.2, "reverse_sentence": 0.3},
    "own teacher": {"pseudo_labels": "own_fold", "softmax_labels": True},
    "all teachers": {"pseudo_labels": "all_folds"},
    "control": {"pseudo_labels": "control"},
    "distillation": {},
    "bfloat16": {"tuned_layers": None},
    "float32": {"tuned_layers": None},
}


def make_run(name, backbone="tiny"):
    pool = tuple(Sentence(sentence.words) for sentence in planted(6, seed=1))
    recipe = replace(BASE, backbone=backbone, **CHANGES[name])
    precision = "bfloat16" if name == "bfloat16" else "float32"
    runs = fold_runs(recipe, planted(24), 2, 0, {"test": pool}, precision)
    return (
        replace(runs[1], teachers=tuple(runs), distils=True) if name == "distillation" else runs[1]
    )


def outputs(name, backbone):
    run = make_run(name, backbone)
    record = execute(run, [execute(teacher) for teacher in run.teachers])
    return np.concatenate(record.predictions(run))[:10].round(5).tolist()


@pytest.mark.parametrize("name", CHANGES)
def test_a_run_keeps_its_key_and_its_predictions(name, tiny_backbone, monkeypatch):
    monkeypatch.setenv("EMPH_DEVICE", "cpu")
    pin = json.loads(PINS.read_text())[name]
    assert make_run(name).key == pin["key"], "recorded runs would no longer be found"
    rounding = 2e-3 if name == "bfloat16" else 2e-4  # 8 bits, rounded differently by each processor
    found = outputs(name, tiny_backbone())
    assert found == pytest.approx(pin["predictions"], abs=rounding), __doc__


def test_the_two_precisions_round_differently(tiny_backbone):
    assert outputs("bfloat16", tiny_backbone()) != outputs("float32", tiny_backbone())


def test_every_component_is_pinned():
    assert {part for name in CHANGES for part in make_run(name).component_versions} == set(
        COMPONENT_VERSIONS
    )


if __name__ == "__main__":
    pins = json.loads(PINS.read_text()) if PINS.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        backbone = save_backbone(folder, "roberta")
        for name in CHANGES:
            if pins.get(name, {}).get("key") != make_run(name).key:
                pins[name] = {"key": make_run(name).key, "predictions": outputs(name, backbone)}
    PINS.write_text(
        "{\n"
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(pins[name])}" for name in CHANGES)
        + "\n}\n"
    )

"""The papers' own protocols: pooled runs, mixed precisions, retries, and recording them."""

import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from emph_utils import paths
from emph_utils.errors import EmphError
from emph_utils.study._runner import execute
from emph_utils.study._runner.planning import planning
from emph_utils.study._runner.work import train_missing
from emph_utils.study.lab import Lab
from emph_utils.study.profiles import PRECISIONS, PROFILES
from tools import publish
from tools.publish import check_record


def planned(lab, recipes, **options):
    with planning() as plan:
        lab.as_published(recipes, **options)
    return plan


def precisions(results, name):
    return [record.provenance["precision"] for _, record in results.records(name)]


@pytest.fixture
def recipe(recipe):
    return replace(recipe, batch_size=16, epochs=2)  # enough to spread its scores


@pytest.fixture
def collapse(monkeypatch):
    """The runs whose seed is in this set learn nothing but a constant."""
    seeds, real = set(), execute.train

    def train(recipe, sentences, held_out, *, seed, **options):
        if seed in seeds:
            sentences = [replace(s, probabilities=(0.3,) * len(s)) for s in sentences]
            recipe = replace(recipe, epochs=8, schedule="linear", dropout=0)
        return real(recipe, sentences, held_out, seed=seed, **options)

    monkeypatch.setattr(execute, "train", train)
    return seeds


def test_it_pools_dev_predicts_test_and_ignores_the_labs_folds_and_seeds(lab, recipe, trained):
    lab = Lab("quick", out=lab.out, folds=5, seeds=4)
    results = lab.as_published({"a": recipe}, folds=2)
    assert set(results.sentences) == {*lab.corpus.train, *lab.corpus.dev}
    assert list(map(len, results.ensemble("a", "test"))) == list(map(len, lab.corpus.test))
    assert results.table().loc["a", ["folds", "seeds"]].tolist() == [2, 1]
    assert [(run.seed, run.precision) for run in trained] == [(0, "float32"), (1, "float32")]
    with pytest.raises(EmphError, match="no predictions for dev"):
        results.members("a", "dev")


def test_under_cpu_it_trains_nothing(lab, recipe, trained):
    lab.profile = replace(lab.profile, name="cpu")
    assert lab.as_published({"a": recipe}, folds=2).table()["note"].tolist() == ["not run"]
    assert len(planned(lab, {"a": recipe}, folds=2).optional) == 2
    assert not trained


def test_the_paper_profile_starts_from_these_records_in_either_precision(
    lab, recipe, trained, monkeypatch
):
    monkeypatch.setenv("EMPH_PRECISION", "bfloat16")
    lab.as_published({"a": recipe}, folds=2)
    monkeypatch.setenv("EMPH_PRECISION", "float32")
    lab.profile = replace(PROFILES["paper"], reduction={})
    results = lab.cross_validate({"a": recipe}, folds=2, seeds=3)
    assert precisions(results, "a") == ["bfloat16"] * 2 + ["float32"] * 4
    assert len(trained) == 6


@pytest.mark.slow
def test_a_mixed_row_is_trained_recorded_and_replayed_without_torch(
    lab, recipe, trained, monkeypatch, capsys
):
    recipes = {"teacher": recipe, "student": replace(recipe, pseudo_labels="own_fold")}
    monkeypatch.setattr(execute, "_commit", lambda: "a commit")
    monkeypatch.setenv("EMPH_PRECISION", "bfloat16")
    lab.as_published({"teacher": recipe}, folds=2, first_fold=True)
    monkeypatch.delenv("EMPH_PRECISION")
    results = lab.as_published(recipes, folds=2)
    assert precisions(results, "teacher") == ["bfloat16", "float32"]
    assert [run.teachers[0].precision for run in trained[2:]] == ["bfloat16", "float32"]

    plan = planned(lab, recipes, folds=2)
    monkeypatch.setattr(publish, "planned", lambda **_: plan.runs)
    publish.record(lab.out)
    assert "Recorded 4 new runs" in capsys.readouterr().out
    program = f"""
import pathlib, sys
from emph_utils import paths
from emph_utils.recipes import Recipe
from emph_utils.study.lab import Lab
paths.RECORDED_RUNS = pathlib.Path({str(paths.RECORDED_RUNS)!r})
results = Lab("quick", out={str(lab.out / "empty")!r}).as_published({recipes!r}, folds=2)
print(*results.table()["score"], "torch" in sys.modules)
"""
    replayed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert replayed == [*map(str, results.table()["score"]), "False"]


@pytest.mark.parametrize(("own", "teachers"), list(product(PRECISIONS, PRECISIONS)))
def test_a_student_is_found_under_all_four_pairs_even_without_its_teacher(
    lab, recipe, trained, own, teachers
):
    recipes = {"student": replace(recipe, pseudo_labels="own_fold", epochs=1)}
    (run,) = planned(lab, recipes, folds=2, first_fold=True).runs
    teacher = replace(run.teachers[0], precision=teachers, either_precision=False, retries=False)
    student = replace(run, precision=own, teachers=(teacher,), either_precision=False)
    train_missing([student], lab.store())
    (lab.out / "runs" / f"{teacher.key}.npz").unlink()
    assert lab.store().load(run).key == student.key
    assert not lab.store().missing([run])


def test_a_collapsed_fold_is_kept_and_retried_once_and_the_retry_teaches(
    lab, recipe, trained, collapse
):
    collapse.add(1)
    results = lab.as_published({"a": recipe}, folds=2)
    seeds = {name: [run.seed for run in grid[0]] for name, grid in results.runs.items()}
    assert seeds == {"a": [0, 1001], "a, first attempts": [0, 1]}
    assert results.table()["note"].tolist() == ["", "1 of 2 runs collapsed"]

    collapse.add(1001)
    student = {"b": replace(recipe, pseudo_labels="own_fold")}
    taught = lab.as_published(student, folds=2)
    assert [run.teachers[0].seed for run in taught.runs["b"][0]] == [0, 1001]
    assert [run.seed for run in trained] == [0, 1, 1001, 0, 1, 1001]


@pytest.mark.parametrize("softmax_labels", [False, True])
def test_a_collapsed_record_passes_its_check_by_its_squared_error(
    lab, recipe, collapse, softmax_labels
):
    collapse.add(0)
    recipes = {"a": replace(recipe, softmax_labels=softmax_labels)}
    ((run, record),) = lab.as_published(recipes, folds=2, first_fold=True).records(
        "a, first attempts"
    )
    record.provenance["commit"] = "a commit"
    record.curve["held_out_score"][-1] += 0.1  # as ties in the rounded outputs can make it
    check_record(run, record)
    record.outputs["held_out.last"][:] += 2000
    with pytest.raises(EmphError, match="logged a squared error"):
        check_record(run, record)


def test_a_trial_is_one_run_on_train_alone(lab, recipe, trained):
    results = Lab("quick", out=lab.out, folds=5, seeds=4).trial({"a": recipe})
    (run,) = trained
    assert {*run.train, *run.held_out} == set(lab.corpus.train)
    assert np.isfinite(results.table().loc["a", "low"])

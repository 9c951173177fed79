"""Folds of train alone, whose models are each scored on dev."""

from dataclasses import replace

import numpy as np
import pytest

from emph_utils.errors import EmphError
from emph_utils.metrics import score
from emph_utils.study._runner.planning import planning
from emph_utils.study.on_dev import OnDev
from emph_utils.study.results import matches, repeat_groups
from emph_utils.study.statistics import RunNoise, estimate


@pytest.fixture
def recipe(recipe):
    return replace(recipe, batch_size=16, epochs=2)  # enough to spread its scores


def test_a_row_is_the_mean_of_its_models_by_the_plain_scorer(lab, recipe, trained):
    yardstick = lab.at_full_size({"a": recipe}, folds=3)
    results = lab.at_full_size({"a": recipe, "b": replace(recipe, epochs=3)}, folds=3, first=2)
    assert len(trained) == 3 + 2
    assert all({*run.train, *run.held_out} == set(lab.corpus.train) for run in trained)

    dev, on_dev = lab.corpus.dev, OnDev(results, yardstick)
    gold = [sentence.gold for sentence in dev]
    a, b = ([score(gold, each)["mean"] for each in results.members(name)] for name in "ab")
    table = on_dev.compare(against="a")
    assert on_dev.scores("b") == pytest.approx(b)
    assert table["on dev"].tolist() == pytest.approx([np.mean(a), np.mean(b)])
    assert table.loc["b", "difference"] == pytest.approx(np.mean(b) - np.mean(a))

    on_dev._noise = RunNoise(0.01, 0.01, 9)  # each row's two models halve a run's variance
    tables = [np.mean([matches(dev, each) for each in results.members(n)], axis=0) for n in "ab"]
    plain = estimate(tables[1] - tables[0], repeat_groups(dev)).standard_error
    added = on_dev.contrast({"b": 1, "a": -1}).standard_error ** 2 - plain**2
    assert added == pytest.approx(0.01 / 2 + 0.01 / 2)


def test_without_the_yardstick_there_is_a_score_and_no_interval(lab, recipe):
    with planning():
        unrecorded = lab.at_full_size({"a": recipe})
    found = OnDev(lab.at_full_size({"a": recipe}, first=1), unrecorded).contrast({"a": 1})
    assert 0 < found.value < 1
    assert np.isnan(found.low)
    with pytest.raises(EmphError, match="first must be"):
        lab.at_full_size({"a": recipe}, first=0)

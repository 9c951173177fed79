"""`lab.reduced`: what `paper` replays at the `cpu` profile's size, and how that is labelled."""

from dataclasses import replace

import pandas as pd
import pytest
from matplotlib import pyplot as plt

from emph_utils import paths
from emph_utils.corpus import Corpus
from emph_utils.errors import EmphError
from emph_utils.study._runner.planning import planning, skipping
from emph_utils.study.lab import Lab
from emph_utils.study.profiles import PROFILES, Profile
from emph_utils.study.report import Report


@pytest.fixture
def open_lab(lab, monkeypatch):
    """open_lab(profile) is a lab on a part of the sample."""
    corpus = Corpus(lab.corpus.train[::4], lab.corpus.dev[:8], lab.corpus.test[:4])
    monkeypatch.setattr(Profile, "load_corpus", lambda _: corpus)
    return lambda profile, **options: Lab(profile, out=lab.out, **options)


def ship(lab):
    lab.store().folder.rename(paths.RECORDED_RUNS)


def test_under_paper_it_replays_the_shipped_runs_and_trains_nothing(open_lab, recipe, trained):
    cpu = open_lab("cpu")
    expected = cpu.cross_validate({"a": recipe}).matches("a")
    ship(cpu)
    trained.clear()
    reduced = open_lab("paper", fresh=True, folds=2, seeds=2).reduced
    rows = {"a": recipe, "new": replace(recipe, dropout=0.3)}
    results = reduced.cross_validate(rows)
    assert results.matches("a") == pytest.approx(expected, nan_ok=True)
    assert results.notes["new"] == "not run"
    elsewhere = reduced.on(Corpus(cpu.corpus.dev), folds=2)
    assert not elsewhere.cross_validate(rows).names
    assert not elsewhere.trial(rows).names
    assert not trained


def test_the_plan_has_it_only_with_train_all(open_lab, recipe):
    with planning() as plan:
        open_lab("paper").reduced.cross_validate({"a": recipe})
    assert not plan.grids
    with skipping([], train_all=True), planning() as plan:
        open_lab("paper").reduced.cross_validate({"a": recipe})
    with planning() as own:
        open_lab("paper").cross_validate({"a": recipe})
    assert len(plan.runs) == 10
    assert [run.key for run in plan.runs] == [run.key for run in own.runs]


@pytest.mark.parametrize("profile", ["quick", "cpu"])
def test_under_the_other_profiles_it_is_the_lab_itself(open_lab, profile):
    lab = open_lab(profile, fresh=True)
    assert lab.reduced is lab


def test_its_tables_and_figures_say_cpu_and_its_claims_stay_with_the_others(open_lab, recipe):
    lab = open_lab("paper")
    report, frame, figure = Report(lab, "01"), pd.DataFrame({"x": [1]}), plt.figure()
    with planning():
        lab.as_published({"a": replace(recipe, epochs=10, tuned_layers=None)})
    report.claim("F1", "A claim", None, 0.5, "holds")
    lab.reduced.cross_validate({"a": recipe})
    report.reduced.claim("F2", "A claim", None, 0.5, "holds")
    report.reduced.table(frame, "small")
    report.reduced.figure(figure, "small")
    report.table(frame, "whole")
    tables = {path.stem: pd.read_csv(path) for path in lab.out.glob("tables/*")}
    labels = {name: list(table["profile"]) for name, table in tables.items()}
    assert labels == {"01_small": ["cpu"], "01_whole": ["paper"], "01_claims": ["paper"] * 2}
    assert list(tables["01_claims"]["protocol"]) == ["published", "reduced"]
    assert figure.texts[0].get_text() == PROFILES["cpu"].caption


def test_more_seeds_are_used_only_if_every_row_has_them(open_lab, recipe, trained):
    lab = open_lab("cpu", folds=2)
    lab.cross_validate({"a": recipe}, seeds=2)
    assert len(lab.cross_validate({"a": recipe}, more_seeds=2).runs["a"]) == 2
    both = lab.cross_validate({"a": recipe, "b": replace(recipe, dropout=0.3)}, more_seeds=2)
    assert both.complete
    assert len(both.runs["a"]) == 1
    assert len(trained) == 4 + 2
    with planning() as plan:
        open_lab("quick").cross_validate({"a": recipe}, more_seeds=5)
    assert len(plan.runs + plan.optional) == 2


def test_a_search_can_keep_dev_out_under_paper(open_lab, recipe):
    lab = open_lab("paper")
    with planning():
        pooled, alone = (lab.cross_validate({"a": recipe}, pool_dev=x) for x in (True, False))
    assert set(alone.sentences) == set(lab.corpus.train) < set(pooled.sentences)


def test_results_are_the_committed_ones_until_you_change_something(open_lab, recipe):
    lab = open_lab("cpu")
    assert lab.as_committed
    assert not any(x.as_committed for x in (open_lab("paper"), open_lab("cpu", seeds=2)))
    with skipping(["a"]):
        assert not lab.as_committed
    lab.cross_validate({"a": recipe})
    assert not lab.as_committed


def test_a_profile_picks_its_own_value_and_refuses_a_misspelt_name():
    assert [each.pick(1, quick=2) for each in PROFILES.values()] == [2, 1, 1]
    with pytest.raises(EmphError, match="no profile 'qiuck'"):
        PROFILES["cpu"].pick(1, qiuck=2)

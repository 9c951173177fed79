"""How the notebooks' verdicts are gathered into one table."""

from math import nan
from types import SimpleNamespace

import pandas as pd
import pytest

from emph_utils import paths
from emph_utils.study.profiles import PROFILES
from emph_utils.study.report import Report
from emph_utils.study.statistics import NOT_RUN, Estimate


def report(out, notebook, profile="cpu"):
    return Report(SimpleNamespace(out=out, profile=PROFILES[profile]), notebook)


def verdicts(out, profile="cpu"):
    claims = report(out, "11", profile).all_claims()
    return list(zip(claims["id"], claims["verdict"], strict=True))


@pytest.fixture(autouse=True)
def committed(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "TABLES", tmp_path / "data" / "tables")
    for notebook, ids in {"01": ["E1"], "10": ["F9", "F10"]}.items():
        published = report(tmp_path / "data", notebook)
        for id in ids:
            published.claim(id, "A claim", None, 0.5, "holds")


def test_a_notebook_that_stopped_halfway_loses_no_claim(tmp_path):
    report(tmp_path, "10").claim("F9", "A claim", None, 0.1, "contradicted")
    assert verdicts(tmp_path) == [("F9", "contradicted"), ("F10", "holds"), ("E1", "holds")]


def test_the_verdicts_of_two_profiles_are_never_mixed(tmp_path):
    report(tmp_path, "10", "paper").claim("F9", "A claim", None, 0.1, "contradicted")
    assert verdicts(tmp_path, "paper") == [("F9", "contradicted")]
    assert verdicts(tmp_path, "cpu") == [("F9", "holds"), ("F10", "holds"), ("E1", "holds")]


@pytest.mark.parametrize("order", [("10", "13"), ("13", "10")])
def test_a_published_protocol_that_has_been_run_wins_in_any_order(tmp_path, order):
    for notebook in order:
        each = report(tmp_path, notebook)
        if notebook == "13":
            each.claim("F9", "A claim", None, 0.1, "contradicted", published=True)
            each.claim("F10", "A claim", None, NOT_RUN, "not run", published=True)
        else:
            each.claim("F9", "A claim", None, 0.5, "holds")
    assert verdicts(tmp_path) == [("F9", "contradicted"), ("F10", "holds"), ("E1", "holds")]
    assert report(tmp_path, "11").all_claims()["protocol"].tolist()[:2] == ["published", "reduced"]


def test_a_table_from_the_first_release_has_no_protocol_and_still_counts(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "10_claims.csv").write_text(
        "id,claim,paper,ours,low,high,verdict,notebook,profile\n"
        "F9,A claim,,0.1,,,contradicted,10,cpu\n"
    )
    first = report(tmp_path, "11").all_claims().iloc[0]
    assert first[["finding", "protocol"]].tolist() == ["not reproduced", "reduced"]


@pytest.mark.parametrize(
    ("verdict", "interval", "paper", "found", "words"),
    [
        ("not run", (nan, nan), 0.01, "not run", "has not been measured."),
        ("holds", (0.01, 0.03), 0.02, "reproduced", "is 0.020 (0.010 to 0.030), where the paper"),
        ("holds", (0.001, 0.003), None, "reproduced", "is 0.0020 (0.0010 to 0.0030)."),
        ("holds", (0.02, 0.04), 0.119, "different size", "is 0.030, where the paper has 0.119."),
        ("contradicted", (-0.03, -0.01), None, "not reproduced", "is −0.020 (−0.030 to −0.010)."),
        ("not resolved", (-0.001, 0.004), 0.01, "not reproduced", "is at most 0.0040, where"),
        ("not resolved", (-0.001, 0.007), -0.005, "not reproduced", "is at least −0.0010, where"),
        ("not resolved", (-0.005, 0.004), 0.001, "negligible", "lies between −0.0050 and 0.0040"),
        ("not resolved", (-0.001, 0.006), 0.005, "open", "could be anywhere from −0.0010 to"),
    ],
)
def test_the_first_finding_that_fits_applies(tmp_path, verdict, interval, paper, found, words):
    ours = Estimate(sum(interval) / 2, *interval, 0.001)
    report(tmp_path, "06").claim("F1", "A claim", paper, ours, verdict, what="It", note="Mind.")
    row = report(tmp_path, "11").all_claims().iloc[0]
    assert (row["verdict"], row["finding"]) == (verdict, found)
    assert row["summary"].startswith(f"It {words}")
    assert row["summary"].endswith(" Mind.")


def test_only_a_difference_in_score_can_be_negligible(tmp_path):
    tiny = Estimate(0, -0.001, 0.001, 0.0005)
    report(tmp_path, "06").claim("F1", "A claim", None, tiny, "not resolved", in_score=False)
    assert report(tmp_path, "11").all_claims().iloc[0]["finding"] == "open"


@pytest.mark.parametrize(("column", "label"), [("difference", "change in score"), ("mean", "mean")])
def test_a_figure_of_intervals_draws_its_column(tmp_path, monkeypatch, column, label):
    drawn = []
    monkeypatch.setattr(Report, "figure", lambda _, figure, name: drawn.extend(figure.axes))
    table = pd.DataFrame({column: [0.2, nan], "low": [0.1, nan], "high": [0.4, nan]}, ["a", "b"])
    report(tmp_path, "03").intervals(table, "choices", "A title", column)
    (ax,) = drawn
    assert (ax.get_title(), ax.get_xlabel()) == ("A title", f"{label}, with 95% interval")
    assert [each.get_text() for each in ax.get_yticklabels()] == ["a", "b (not run)"]
    assert ax.collections[0].get_segments()[0][:, 0] == pytest.approx([0.1, 0.4])

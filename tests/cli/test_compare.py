"""`emph compare`, against cases by hand and a plain paired bootstrap."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from emph_utils.cli import main
from emph_utils.comparison import compare_files
from emph_utils.formats import read_predictions, write_submission
from emph_utils.metrics import match_table
from emph_utils.sentence import Sentence

SENTENCES = [Sentence(("Buy", f"item{n}"), (0.1, 0.9)) for n in range(20)]
HITS = {"a.txt": [1] * 10 + [0] * 10, "b.txt": [0] * 2 + [1] * 18, "c_1 & 50%.txt": [1] * 20}


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_submission("gold.txt", SENTENCES, [sentence.gold for sentence in SENTENCES])
    for name, hits in HITS.items():
        write_submission(name, SENTENCES, [[0.5, hit] for hit in hits])

    def run(*arguments, status=0):
        assert main(["compare", "gold.txt", *arguments]) == status
        return capsys.readouterr()

    return run


def test_it_is_students_paired_test_adjusted_for_the_comparisons(compare):
    printed = compare(*HITS, "--json")
    first, second, _ = json.loads(printed.out)
    expected = stats.ttest_rel(HITS["b.txt"], HITS["a.txt"])
    assert list(first) == ["file", "score", "low", "high"]
    assert (first["score"], second["score"]) == (0.5, 0.9)
    assert second["difference"] == pytest.approx(0.4)
    assert second["p"] == pytest.approx(2 * expected.pvalue)
    interval = second["difference_low"], second["difference_high"]
    assert interval == pytest.approx(expected.confidence_interval(0.975))
    assert "2 comparisons (Bonferroni)" in printed.err
    assert "2 comparisons (Bonferroni)" in compare(*HITS).out


def test_a_file_does_not_differ_from_itself(compare):
    same = json.loads(compare("a.txt", "a.txt", "--json").out)[1]
    assert [same[key] for key in ("difference", "difference_high", "p")] == [0, 0, 1]


def test_names_stay_text_in_latex(compare):
    hostile = "[x]\\input{y}~^#$.txt"
    Path("a.txt").rename(hostile)
    lines = compare(hostile, "c_1 & 50%.txt", "--latex").out.splitlines()
    escaped = r"[x]\textbackslash{}input\{y\}\textasciitilde{}\textasciicircum{}\#\$.txt"
    assert lines[5].startswith(rf"\texttt{{{escaped}}} & $0.5000$ & ")
    assert lines[6].startswith(r"\texttt{c\_1 \& 50\%.txt} & $1.0000$ & ")
    assert lines[-2:] == [r"\bottomrule", r"\end{tabular}"]


def test_a_file_that_does_not_match_is_named_and_nothing_is_printed(compare):
    write_submission("b.txt", SENTENCES[:3], [[0, 1]] * 3)
    printed = compare("a.txt", "b.txt", status=1)
    assert (printed.out, "b.txt" in printed.err) == ("", True)
    assert "of over 5 words" in compare("a.txt", "--m", "5", status=1).err


@pytest.mark.slow
def test_it_loads_no_torch(compare):
    program = "from emph_utils.cli import main, sys; main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", program, "compare", "gold.txt", *HITS]
    assert "b.txt" in subprocess.check_output(command, text=True)


def test_another_teams_files_agree_with_a_paired_bootstrap(peer_predictions, corpus, tmp_path):
    files = [peer_predictions / f"iitk-{name}-dev.txt" for name in ("bert", "xlnet")]
    labels = [sentence.gold for sentence in corpus.dev]
    write_submission(tmp_path / "gold.txt", corpus.dev, labels)
    ours = compare_files(tmp_path / "gold.txt", files)[1]
    first, second = (match_table(labels, read_predictions(path, corpus.dev)) for path in files)
    drawn = np.random.default_rng(0).integers(len(labels), size=(5000, len(labels)))
    gains = np.nanmean((second - first)[drawn], axis=1).mean(axis=1)
    interval = ours["difference_low"], ours["difference_high"]
    assert interval == pytest.approx(np.quantile(gains, [0.025, 0.975]), abs=0.001)
    assert ours["p"] == pytest.approx(2 * np.mean(gains <= 0), abs=0.01)

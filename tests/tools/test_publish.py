"""Comparing the committed tables with those that the notebooks give now."""

import pytest

from emph_utils import paths
from emph_utils.errors import EmphError
from tools.publish import compare


def test_a_changed_or_stray_table_fails_the_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "TABLES", tmp_path)
    (tmp_path / "tables").mkdir()
    for name, score in (
        ("a.csv", 0.7641),
        ("tables/a.csv", 0.7642),
        ("b.csv", 1),
        ("tables/b.csv", 1),
        ("c.csv", 1),
    ):
        (tmp_path / name).write_text(f"score\n{score}\n")
    with pytest.raises(EmphError, match=r"now: a\.csv, c\.csv\."):
        compare(tmp_path)

import pytest

from emph_utils import paths
from emph_utils.recipes import Recipe
from emph_utils.study.lab import Lab


@pytest.fixture
def recipe(tiny_backbone):
    return Recipe(backbone=tiny_backbone(), tuned_layers=1, learning_rate=1e-2, batch_size=64, epochs=1)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The sample, with an empty folder in place of the shipped runs."""
    monkeypatch.setattr(paths, "RECORDED_RUNS", tmp_path / "shipped")
    return Lab("quick", out=tmp_path / "out")


@pytest.fixture
def trained(monkeypatch):
    """The runs that really train in this process."""
    from emph_utils.study import _execute

    runs, real = [], _execute.execute

    def counted(run, *arguments):
        record = real(run, *arguments)
        runs.append(run)
        return record

    monkeypatch.setattr(_execute, "execute", counted)
    return runs

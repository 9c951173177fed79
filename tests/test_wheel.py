"""The wheel carries everything, and works outside the checkout, writing only where it is told."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import matplotlib
import pytest

from emph_utils import paths

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder):
    found = (
        path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in found}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=paths.ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """A new one with only the wheel. It borrows our libraries, but not the checkout's .pth file."""
    folder = tmp_path_factory.mktemp("installed") / "an environment"
    venv.create(folder, symlinks=True)
    run(
        sys.executable, "-m", "pip", "--python", folder, "install", "--no-deps", "--no-index", wheel
    )
    (next(folder.rglob("site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    return folder


@pytest.fixture
def emph(environment, tmp_path, tmp_path_factory):
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("EMPH_", "PYTHONPATH"))
    }
    home, cache = (
        tmp_path_factory.mktemp("home"),
        os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
    )
    variables |= {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(cache),
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
    }
    before = files(environment)
    yield lambda *arguments, text=None: run(
        environment / "bin/emph", *arguments, input=text, cwd=tmp_path, env=variables
    )
    assert files(environment) == before
    assert not files(home)


def test_it_carries_the_notebooks_and_the_data(wheel):
    carried = set(zipfile.ZipFile(wheel).namelist())
    wanted = [
        *paths.NOTEBOOKS.glob("*.ipynb"),
        *paths.RECORDED_RUNS.glob("*.npz"),
        *paths.SAMPLE.glob("*.txt"),
    ]
    wanted += [
        paths.DEFAULT_MODEL,
        paths.FPAI_MODEL,
        paths.TABLES / "claims.csv",
        *paths.ROOT.glob("docs/*.md"),
    ]
    assert {f"emph_utils/{path.relative_to(paths.ROOT).as_posix()}" for path in wanted} <= carried


def test_it_leaves_the_maintainers_tools_out(wheel):
    folders = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in folders if not name.endswith(".dist-info")} == {"emph_utils"}


def test_it_does_not_fall_back_on_the_checkout(environment, tmp_path):
    root = run(
        environment / "bin/python",
        "-E",  # the caller's PYTHONPATH is no part of the wheel
        "-c",
        "from emph_utils import paths; print(paths.ROOT)",
        cwd=tmp_path,
    )
    assert Path(root.strip()).is_relative_to(environment.resolve())


def test_a_notebook_runs_and_writes_only_under_out(emph, tmp_path):
    emph("reproduce", "--profile", "quick", "--only", "01", "--out", "my results")
    assert [path.name for path in tmp_path.iterdir()] == ["my results"]
    assert {"notebooks/01_data_exploration.ipynb", "tables/01_sizes.csv"} <= files(
        tmp_path / "my results"
    ).keys()


def test_it_predicts_and_scores(emph, tmp_path):
    (tmp_path / "gold.txt").write_text("S_0_0\tThe\t0.1\nS_0_1\tcarnival\t0.9\nS_0_2\t.\t0\n")
    predictions = emph("predict", "gold.txt", "--format", "submission")
    assert (
        json.loads(emph("score", "gold.txt", "-", "--m", "1", "--json", text=predictions))["mean"]
        == 1
    )
    assert list(files(tmp_path)) == ["gold.txt"]

"""Fixtures for the data that the repository cannot ship. Without it, a test skips and says why."""

import functools
from pathlib import Path

import pytest

from emph_utils.corpus import Corpus, corpus_at_hand, load_corpus


@pytest.fixture(scope="session")
def corpus() -> Corpus:
    if not corpus_at_hand():
        pytest.skip("NOT TESTED: the corpus is not at hand; `python -m emph_utils.corpus` says how to get it")
    return load_corpus()


@pytest.fixture(scope="session")
def peer_predictions() -> Path:
    folder = Path(__file__).resolve().parents[2] / "shared" / "peer-predictions"
    if not folder.is_dir():
        pytest.skip("NOT TESTED: another team's predictions are not in ../shared/peer-predictions")
    return folder


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """tiny_backbone(architecture) is the folder of a tiny random model with its tokenizer."""

    @functools.cache
    def make(architecture="roberta"):
        from tiny import save_backbone

        return save_backbone(tmp_path_factory.mktemp(architecture), architecture)

    return make

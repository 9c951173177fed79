"""A saved model knows which sentences it trained on."""

import json
import shutil

import pytest
from safetensors.torch import save_file
from tiny import planted

from emph_utils import paths
from emph_utils._io.saved import trained_on
from emph_utils.corpus import load_sample
from emph_utils.model.checkpoint import read_model, save_model
from emph_utils.model.training import train
from emph_utils.sentence import Sentence

FIRST, SECOND, UNSEEN = planted(20)[:5], planted(20)[5:12], planted(20)[12:]


@pytest.fixture
def save(recipe, tmp_path):
    def make(name, sentences, start=None):
        save_model(train(recipe, sentences, UNSEEN, start_from=start).network, tmp_path / name)
        return tmp_path / name

    return make


def test_it_counts_its_sentences_and_their_repeats_without_their_text(save):
    path = save("model", FIRST)
    shouted = [Sentence((*map(str.upper, s.words), "!")) for s in FIRST[:2]]
    assert trained_on(path, [*FIRST, *shouted, *SECOND]) == 7
    assert trained_on(path, UNSEEN) == 0
    assert not any(sentence.repeat_key.encode() in path.read_bytes() for sentence in FIRST)


def test_it_remembers_those_of_the_model_that_it_went_on_from(save):
    assert trained_on(save("next", SECOND, save("model", FIRST)), planted(20)) == 12


def test_a_file_that_lists_none_cannot_tell(save, tmp_path):
    about, tensors = read_model(save("model", FIRST))
    kept = {name: about[name] for name in ("format_version", "recipe", "backbone_revision")}
    save_file(tensors, tmp_path / "old", {"emph": json.dumps(kept)})
    assert trained_on(tmp_path / "old", FIRST) is None
    later = save("next", SECOND, tmp_path / "old")
    assert (trained_on(later, FIRST), trained_on(later, SECOND)) == (None, 7)


@pytest.mark.parametrize("model", [paths.DEFAULT_MODEL, paths.FPAI_MODEL])
def test_a_copy_of_a_shipped_model_is_known(model, tmp_path):
    shutil.copy(model, tmp_path / "model.safetensors")
    assert trained_on(tmp_path, load_sample().train) == 0


def test_the_shipped_models_trained_on_train(corpus):
    example = [sentence for sentence in corpus.train if sentence.id == "Q_4"]
    keys = {sentence.repeat_key for sentence in corpus.train}
    assert trained_on(paths.DEFAULT_MODEL, corpus.train) == 2742
    assert trained_on(paths.DEFAULT_MODEL, corpus.dev) == sum(
        sentence.repeat_key in keys for sentence in corpus.dev
    )
    assert trained_on(paths.FPAI_MODEL, example) == 0
    notes = read_model(paths.FPAI_MODEL)[0]["notes"]
    assert trained_on(paths.FPAI_MODEL, corpus.train) == notes["sentences"]

"""For maintainers: `make models` trains the two small models in data/model, from the corpus's train file alone."""

import argparse
from dataclasses import replace

from tqdm import tqdm

from emph_utils import paths
from emph_utils.corpus import load_corpus
from emph_utils.model.checkpoint import save_model
from emph_utils.model.training import train
from emph_utils.recipes import ADAPTER, FPAI
from emph_utils.study._execute import software
from emph_utils.study.profiles import PROFILES

_FPAI_ADAPTER = replace(PROFILES["cpu"].adapt(FPAI), tuned_layers=8, adapter_rank=8, learning_rate=1e-3)
_MODELS = {  # the recipe, the file, and the sentences left out with their repeats
    "fpai": (_FPAI_ADAPTER, paths.FPAI_MODEL, ["Q_4"]),  # notebook 08 plots the attention within this one
    "default": (ADAPTER, paths.DEFAULT_MODEL, []),
}


def make_model(name: str) -> None:
    recipe, path, left_out = _MODELS[name]
    everything, made_with = load_corpus().train, software()
    keys = {sentence.repeat_key for sentence in everything if sentence.id in left_out}
    sentences = [sentence for sentence in everything if sentence.repeat_key not in keys]
    with tqdm(total=100, desc=f"Training {path.name}", mininterval=10) as bar:
        training = train(recipe, sentences, on_progress=lambda share: bar.update(int(100 * share) - bar.n))
    save_model(training.network, path, {"sentences": len(sentences), "left_out": left_out, "seed": 0, **made_with})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(_MODELS))
    chosen = parser.parse_args().only
    for name in [chosen] if chosen else _MODELS:
        make_model(name)

"""Where some runs would train, how long they would take there, and what they would download."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from emph_utils.study.runs import Run, Sentences

if TYPE_CHECKING:
    from distributed import Client

# Guessed from a name, so that a plan needs no network.
_WIDTH_AND_DEPTH = {"xxlarge": (4096, 12), "large": (1024, 24), "minilm": (384, 12), "": (768, 12)}
_TOKENS_A_WORD = 1.15
_LOADING_SECONDS = 1
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def operations(run: Run) -> float:
    """A rough count of the run's arithmetic."""
    recipe = run.recipe
    sizes = (size for word, size in _WIDTH_AND_DEPTH.items() if word in recipe.backbone.lower())
    width, depth = next(sizes)
    if (path := Path(recipe.backbone, "config.json")).is_file():
        with suppress(ValueError, KeyError):  # loading it will say what is wrong
            config = json.loads(path.read_bytes())
            width, depth = config["hidden_size"], config["num_hidden_layers"]
    top = max(layer if layer > 0 else depth + 1 + layer for layer in recipe.layers)
    tuned = top if recipe.tuned_layers is None else min(recipe.tuned_layers, top)
    overhead = 2 + (len(recipe.query.split()) + 2 if recipe.query else 0)

    def tokens(sentences: Sentences) -> float:
        return _TOKENS_A_WORD * sum(map(len, sentences)) + overhead * len(sentences)

    train, held_out = tokens(run.train), tokens(run.held_out)
    pool = tokens(run.splits["test"]) if run.teachers and not run.distils else 0
    # A token's forward pass through a layer takes 24 width² operations, and backward twice that.
    passes = tuned * recipe.epochs * (3 * (train + pool) + held_out) + (top - tuned) * held_out
    passes = top * held_out if run.saved else passes
    return max(1, passes * 24 * width**2)


def _device_here() -> tuple[str, str]:
    from emph_utils.model._device import describe, pick_device, unused_gpu

    return describe(pick_device()), unused_gpu()


def _speed_here(precision: str) -> float:
    from emph_utils.model._device import pick_device
    from emph_utils.model._timing import operations_a_second

    return operations_a_second(pick_device(), precision)


@dataclass(frozen=True)
class Machine:
    """This machine or, given a client, its cluster's workers. Asking about it loads torch."""

    cluster: "Client | None" = None

    def describe(self, precisions: Iterable[str]) -> str:
        """The devices and the precision, and then why any GPU is not among them."""
        found = list(self.cluster.run(_device_here).values()) if self.cluster else [_device_here()]
        names, notices = (sorted({each[n] for each in found} - {""}) for n in (0, 1))
        workers = f"{len(found)} workers with " if self.cluster else ""
        precision = " and ".join(sorted(set(precisions)))
        return "\n".join([f"Device: {workers}{'; '.join(names)}, in {precision}.", *notices])

    def seconds(self, run: Run) -> float:
        """A rough time for the run, from a timed step."""
        return _LOADING_SECONDS + operations(run) / _speed(self.cluster, run.precision)

    def time(self, runs: Iterable[Run]) -> str:
        """Their total, in the unit that suits it."""
        seconds = sum(map(self.seconds, runs))
        if seconds < 90:
            return f"{seconds:.0f} s"
        return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@cache
def _speed(cluster: "Client | None", precision: str) -> float:
    speeds = cluster.run(_speed_here, precision).values() if cluster else ()
    return sum(speeds) or _speed_here(precision)


def download_bytes(backbone: str) -> int | None:
    """The size of the weights that are not on this machine yet; None if the hub does not say."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if Path(backbone).is_dir():
        return 0
    for name in _WEIGHT_FILES:
        with suppress(Exception):  # a name, the network and the hub each fail in ways of their own
            if isinstance(try_to_load_from_cache(backbone, name), str):
                return 0
            return get_hf_file_metadata(hf_hub_url(backbone, name), timeout=5).size
    return None

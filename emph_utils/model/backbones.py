"""Loading pretrained encoders and their tokenizers, quietly, by name or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils import logging as hub_logging
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging

from emph_utils.errors import BackboneUnavailableError
from emph_utils.model.puzzle import Tokenizer

__all__ = ["load_tokenizer"]

ARCHITECTURES = ("bert", "roberta", "xlm-roberta", "albert", "ernie")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    levels, bars = (
        (logging.get_verbosity(), hub_logging.get_verbosity()),
        logging.is_progress_bar_enabled(),
    )
    logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BackboneUnavailableError(f"Cannot load the backbone {name}: {cause}") from error
    finally:
        logging.set_verbosity(levels[0])
        hub_logging.set_verbosity(levels[1])
        if bars:
            logging.enable_progress_bar()


@cache
def load_tokenizer(name: str, revision: str | None = None) -> Tokenizer:
    """The backbone's tokenizer, loaded once."""
    with _loading(name):
        return AutoTokenizer.from_pretrained(name, revision=revision)


def load_backbone(name: str, revision: str | None = None) -> Any:
    """The stock transformers model, in float32, with eager attention and no pooler."""
    with _loading(name):
        config = AutoConfig.from_pretrained(name, revision=revision)
        if config.model_type not in ARCHITECTURES:
            raise ValueError(
                f"it is a {config.model_type} model, "
                f"and only {', '.join(ARCHITECTURES)} are supported"
            )
        options = {
            "dtype": torch.float32,
            "attn_implementation": "eager",
            "add_pooling_layer": False,
        }
        return AutoModel.from_pretrained(name, revision=revision, **options)


def backbone_revision(name: str, revision: str | None = None) -> str | None:
    """The hub commit of a backbone that has been loaded; None for a folder."""
    config = (
        None
        if Path(name).is_dir()
        else try_to_load_from_cache(name, "config.json", revision=revision)
    )
    return Path(config).parent.name if isinstance(config, str) else None

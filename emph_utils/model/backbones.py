"""Loading pretrained encoders and their tokenizers, quietly, by name or from a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils import logging as hub_logging
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.models.auto import modeling_auto
from transformers.utils import logging

from emph_utils.errors import BackboneUnavailableError
from emph_utils.model.puzzle import Tokenizer

__all__ = ["load_tokenizer"]

ARCHITECTURES = ("bert", "roberta", "xlm-roberta", "albert", "ernie")  # these take the packed path
_downloaded: set[tuple[str, str | None]] = set()

# Or a repository with only .bin weights would start a thread that asks the hub to convert them.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    levels = logging.get_verbosity(), hub_logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BackboneUnavailableError(f"Cannot load the backbone {name}: {cause}") from error
    finally:
        logging.set_verbosity(levels[0])
        hub_logging.set_verbosity(levels[1])
        if bars:
            logging.enable_progress_bar()


def backbone_revision(name: str, revision: str | None = None) -> str | None:
    """The hub commit that this process uses for a backbone; None for a folder."""
    return None if Path(name).is_dir() else _hub_commit(name, revision)


@cache
def _hub_commit(name: str, revision: str | None) -> str | None:
    with _loading(name):
        AutoConfig.from_pretrained(name, revision=revision)
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def load_config(name: str, revision: str | None = None) -> Any:
    """The backbone's configuration, without its weights."""
    commit = backbone_revision(name, revision)
    with _loading(name):
        return AutoConfig.from_pretrained(name, revision=commit, local_files_only=True)


@cache
def load_tokenizer(name: str, revision: str | None = None) -> Tokenizer:
    """The backbone's tokenizer, loaded once."""
    commit = backbone_revision(name, revision)
    with _loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, revision=commit)
        # Without its files, transformers makes one that reads every word as unknown.
        if tokenizer.vocab_size <= len(tokenizer.all_special_ids) + 1:
            raise ValueError("its tokenizer's files are missing, such as tokenizer.json")
        if not tokenizer.is_fast:
            raise ValueError("it has no fast tokenizer")
    return tokenizer


def _is_encoder(config: Any) -> bool:
    """In a decoder, no word sees those after it. XLNet is listed as one, but sees both ways."""
    kind, auto = config.model_type, modeling_auto
    decodes = kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and kind != "xlnet"
    encodes = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind in ARCHITECTURES
    return not config.is_encoder_decoder and (encodes or not decodes)


def load_backbone(name: str, revision: str | None = None) -> Any:
    """The stock transformers model, in float32, with eager attention."""
    config, commit = load_config(name, revision), backbone_revision(name, revision)
    with _loading(name):
        if not _is_encoder(config):
            raise ValueError(f"it is a {config.model_type} model, which is not an encoder")
        options = {"add_pooling_layer": False} if config.model_type in ARCHITECTURES else {}
        try:
            model, loaded = AutoModel.from_pretrained(
                name,
                revision=commit,
                local_files_only=(name, commit) in _downloaded,
                dtype=torch.float32,
                attn_implementation="eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are listed, and refused below
                **options,
            )
        except (SafetensorError, UnpicklingError, EOFError, RuntimeError) as error:
            raise ValueError(f"its weights are cut off or damaged ({error})") from error
        keys = [*loaded["missing_keys"], *(key[0] for key in loaded["mismatched_keys"])]
        if random := sorted(key for key in keys if not key.startswith("pooler.")):
            raise ValueError(
                f"its weights do not match its config.json: {len(random)} are missing or of "
                f"another shape, such as {random[0]}"
            )
    _downloaded.add((name, commit))
    return model

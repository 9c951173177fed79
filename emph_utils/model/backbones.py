"""Loading pretrained encoders and their tokenizers, quietly, by name or from a folder."""

import hashlib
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
_FOLDER = "sha256:"  # starts a folder's revision
_MODEL_FILES = ("config.json", "model*.safetensors", "pytorch_model*.bin")
_TOKENIZER_FILES = ("tokenizer*.json", "vocab.*", "merges.txt", "*.model")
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
    except Exception as error:  # the hub's checks and tokenizers raise nothing more specific
        cause = str(error).strip().partition("\n")[0]
        raise BackboneUnavailableError(f"Cannot load the backbone {name}: {cause}") from error
    finally:
        logging.set_verbosity(levels[0])
        hub_logging.set_verbosity(levels[1])
        if bars:
            logging.enable_progress_bar()


def backbone_revision(name: str, revision: str | None = None) -> str | None:
    """The hub commit that this process uses for a backbone, or a hash of its folder's files.

    `revision` is the one that a saved model was trained on.
    """
    folder, was_folder = Path(name), (revision or "").startswith(_FOLDER)
    if not (folder.is_dir() or was_folder):
        return _hub_commit(name, revision)
    with _loading(name):
        files = {path for each in (*_MODEL_FILES, *_TOKENIZER_FILES) for path in folder.glob(each)}
        digests = (_digest(path.resolve(), path.stat().st_ctime_ns) for path in sorted(files))
        found = _FOLDER + hashlib.sha256(b"".join(digests)).hexdigest()
        if was_folder and found != revision:
            fault = "its weights, config or tokenizer changed" if files else "it was moved"
            raise ValueError(f"{fault} since the model was trained. Put it back, or train again.")
    return found


@cache
def _digest(path: Path, changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def is_at_hand(name: str, revision: str | None) -> bool:
    """Whether a backbone's weights need no download."""
    return Path(name).is_dir() or isinstance(
        try_to_load_from_cache(name, "model.safetensors", revision=revision), str
    )


@cache
def _hub_commit(name: str, revision: str | None) -> str | None:
    with _loading(name):
        AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def load_config(name: str, revision: str | None = None) -> Any:
    """The backbone's configuration, without its weights."""
    commit = backbone_revision(name, revision)
    with _loading(name):
        return AutoConfig.from_pretrained(
            name, revision=commit, local_files_only=True, trust_remote_code=False
        )


def load_tokenizer(name: str, revision: str | None = None) -> Tokenizer:
    """The backbone's tokenizer, loaded once."""
    return _tokenizer(name, backbone_revision(name, revision))


@cache
def _tokenizer(name: str, commit: str | None) -> Tokenizer:
    with _loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, revision=commit, trust_remote_code=False)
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


def require_its_positions(name: str, config: Any) -> None:
    """Refuse to train on a BERT whose relative positions transformers 5 drops in silence."""
    kind = str(getattr(config, "position_embedding_type", None))
    if kind.startswith("relative_key"):
        raise BackboneUnavailableError(
            f"Cannot train on the backbone {name}: transformers no longer has its "
            f"position_embedding_type, {kind}, and would drop those weights."
        )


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
                trust_remote_code=False,  # or it would ask, and read the answer from the texts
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

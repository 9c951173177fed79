"""What a saved model's file says about itself. This loads neither torch nor the tensors."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from emph_utils import paths
from emph_utils.errors import EmphError
from emph_utils.recipes import Recipe
from emph_utils.sentence import Sentence

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"  # its name inside a model's folder
EXPORT_FILE, GRAPH_FILE, TOKENIZER_FILE = "export.json", "model.onnx", "tokenizer.json"
_BLANK = "0" * 64  # takes the checksum's place while that is computed
_UNKNOWN = "unknown"  # among fingerprints, it stands for those of a file that lists none


def model_file(path: Path | str) -> Path:
    """The file, given it or its folder."""
    path = Path(path).expanduser()
    if (path / EXPORT_FILE).is_file() and not (path / MODEL_FILE).exists():
        raise EmphError(f"{path} is an export, which only predicts. Name the model that it is of.")
    path = path / MODEL_FILE if path.is_dir() else path
    if not path.is_file():
        raise EmphError(f"There is no model at {path}. `emph train` makes one.")
    return path


def read_about(path: Path | str) -> dict[str, Any]:
    """Its format's version, recipe, backbone's revision and notes. Damaged bytes are refused."""
    from safetensors import SafetensorError, safe_open  # serving an export does without it

    path = model_file(path)
    try:
        with safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["emph"])
        if about["format_version"] <= FORMAT_VERSION:
            if "checksum" in about and about["checksum"] != _checksum(path, about["checksum"]):
                raise EmphError(f"{path} is damaged: its bytes changed after it was saved.")
            return about
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise EmphError(f"{path} is damaged, or is not a model that `emph train` saved.") from error
    raise EmphError(
        f"The model {path} has format {about['format_version']}, "
        f"and this release reads up to {FORMAT_VERSION}. Upgrade emph-utils."
    )


def _checksum(path: Path, stored: str) -> str:
    with path.open("rb") as file:
        size = file.read(8)
        header = size + file.read(int.from_bytes(size, "little"))
        digest = hashlib.sha256(header.replace(str.encode(stored), _BLANK.encode(), 1))
        return hashlib.file_digest(file, lambda: digest).hexdigest()


def sealed(about: dict[str, Any], serialise: Callable[[dict[str, str]], bytes]) -> bytes:
    """A model's bytes with their checksum. `serialise` puts metadata with the tensors."""
    data = serialise({"emph": json.dumps({"checksum": _BLANK, **about})})
    return data.replace(_BLANK.encode(), hashlib.sha256(data).hexdigest().encode(), 1)


def read_recipe(path: Path | str) -> Recipe:
    """The recipe that it was trained by."""
    try:
        return Recipe(**read_about(path)["recipe"])
    except TypeError as error:
        raise EmphError(
            f"The model {path} has a setting that this release lacks. Upgrade emph-utils."
        ) from error


def fingerprint(sentence: Sentence) -> str:
    """A hash that a sentence shares with its repeats. A saved model keeps these, and no text."""
    return hashlib.sha256(sentence.repeat_key.encode(errors="surrogatepass")).hexdigest()[:16]


def read_fingerprints(path: Path | str) -> set[str]:
    """Those of the sentences that a model trained on. The shipped models' are listed apart."""
    about = read_about(path)
    if "trained_on" in about:
        return set(about["trained_on"])
    with model_file(path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return set(json.loads(paths.TRAINED_ON.read_bytes()).get(digest, [_UNKNOWN]))


def trained_on(path: Path | str, sentences: Iterable[Sentence]) -> int | None:
    """How many of the sentences a model trained on, counting repeats; None if it cannot tell.

    A model that went on from one that cannot tell counts those that it knows of, if there are any.
    """
    seen = read_fingerprints(path)
    count = sum(fingerprint(sentence) in seen for sentence in sentences)
    return None if _UNKNOWN in seen and not count else count

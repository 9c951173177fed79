"""Find or download the task's corpus, which states no licence and so is not shipped."""

import hashlib
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from emph_utils.errors import CorpusUnavailableError
from emph_utils.formats import read_sentences
from emph_utils.paths import SAMPLE
from emph_utils.sentence import Sentence

__all__ = ["Corpus", "load_corpus", "load_sample"]

_SOURCE = (
    "https://raw.githubusercontent.com/RiTUAL-UH/SemEval2020_Task10_Emphasis_Selection/"
    "83afe550782bb28a353a4c02a04fab92890d647b"
)
_SHA256 = {  # by path in the source, in the order of Corpus's fields
    "train_dev_data/train.txt": "d2e91bcb9d1ccd3784044110ab3dff78c8734eb49cb6d1602ceca3e802fba5dc",
    "train_dev_data/dev.txt": "7e0b80fce1c5d6bbd5638e57e577c15ac95f06b1bf58972f907bbe5fea4b8dde",
    "test_data/test_data.txt": "bb6dbb7b56c6eaa7c4968e6a258083cb25b46a631fd612ab9c0008a98a20c7be",
}
_TIMEOUT_SECONDS, _RETRIES = 10.0, 2


@dataclass(frozen=True)
class Corpus:
    """The task's three files."""

    train: tuple[Sentence, ...]
    dev: tuple[Sentence, ...]
    test: tuple[Sentence, ...]  # unlabelled: the task's test labels were never published


def load_corpus() -> Corpus:
    """The real corpus: from EMPH_DATA_DIR, or else the user's cache, downloaded on first use."""
    folder = _folder()
    if not os.environ.get("EMPH_DATA_DIR"):
        for source in _SHA256:
            if _file_fault(folder, source):
                _download(folder, source)
    if fault := _fault():
        raise _unavailable(fault)
    return _read(folder)


def load_sample() -> Corpus:
    """The project's own small, model-labelled stand-in for the corpus."""
    return _read(SAMPLE)


def corpus_at_hand() -> bool:
    """Whether `load_corpus` would succeed without downloading."""
    return not _fault()


@cache  # every lab asks, and the corpus's hashes are checked each time
def _read(folder: Path) -> Corpus:
    return Corpus(*(tuple(read_sentences(folder / Path(source).name)) for source in _SHA256))


def _folder() -> Path:
    if folder := os.environ.get("EMPH_DATA_DIR"):
        return Path(folder).expanduser()
    import pooch  # slow to import

    return Path(pooch.os_cache("emph_utils"))


def _fault() -> str:
    """Why the corpus is not at hand, or "" if it is."""
    fault = next(filter(None, (_file_fault(_folder(), source) for source in _SHA256)), "")
    return (
        f"EMPH_DATA_DIR is set, but {fault}" if fault and os.environ.get("EMPH_DATA_DIR") else fault
    )


def _file_fault(folder: Path, source: str) -> str:
    path = folder / Path(source).name
    try:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        return f"{path} cannot be read ({error.strerror})"
    if digest != _SHA256[source]:
        causes = "cut short, edited or saved with other line endings"
        return f"{path} has the wrong sha256: it was {causes}"
    return ""


def _download(folder: Path, source: str) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")  # its progress notes would land in notebooks' outputs
    mirror, name = os.environ.get("EMPH_CORPUS_URL", "").rstrip("/"), Path(source).name
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    failures, registry = [], {name: f"sha256:{_SHA256[source]}"}
    for url in (f"{mirror}/{source}", f"{mirror}/{name}") if mirror else (f"{_SOURCE}/{source}",):
        try:
            files = pooch.Pooch(folder, "", registry, {name: url}, retry_if_failed=_RETRIES)
            files.fetch(name, downloader=downloader)
            return
        except requests.HTTPError as error:
            failures.append(f"{url} answered {getattr(error.response, 'status_code', 'an error')}")
        except (requests.ConnectionError, requests.Timeout):
            raise _unavailable(f"{url} cannot be reached, or stopped answering") from None
        except requests.exceptions.ChunkedEncodingError:
            raise _unavailable(f"the download of {url} was cut short") from None
        except requests.RequestException as error:
            raise _unavailable(f"{url} cannot be downloaded ({error})") from None
        except ValueError:
            failures.append(f"{url} sent a file with the wrong sha256")
        except OSError as error:
            raise _unavailable(
                f"the cache {folder} cannot be written ({error.strerror or error})"
            ) from None
    raise _unavailable("; ".join(failures))


def _unavailable(why: str) -> CorpusUnavailableError:
    urls = "".join(f"\n  {_SOURCE}/{source}" for source in _SHA256)
    return CorpusUnavailableError(
        f"The corpus is not available: {why}.\n"
        "To get it by hand, save these files unchanged in one folder "
        f"and set EMPH_DATA_DIR to that folder:{urls}"
    )


if __name__ == "__main__":
    reason = _fault()
    sys.exit(str(_unavailable(reason)) if reason else 0)

"""Published files, checked by sha256: found in a folder of the user's, or else downloaded."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from emph_utils.errors import CorpusUnavailableError

_TIMEOUT_SECONDS, _RETRIES = 10.0, 2


@dataclass(frozen=True)
class Published:
    """`sha256` is by path under `source`. If `variable` names a folder, nothing is downloaded."""

    title: str
    source: str
    sha256: Mapping[str, str]
    variable: str
    mirror: str = ""

    @property
    def folder(self) -> Path:
        """The user's own, or else the cache."""
        if folder := os.environ.get(self.variable):
            return Path(folder).expanduser()
        import pooch  # slow to import

        return Path(pooch.os_cache("emph_utils"))

    def fetch(self) -> Path:
        """The folder, once every file in it is right."""
        if not os.environ.get(self.variable):
            for path in filter(self._file_fault, self.sha256):
                self._download(path)
        if fault := self.fault():
            raise self.unavailable(fault)
        return self.folder

    def fault(self) -> str:
        """Why the files are not at hand, or "" if they are."""
        fault = next(filter(None, map(self._file_fault, self.sha256)), "")
        is_set = fault and os.environ.get(self.variable)
        return f"{self.variable} is set, but {fault}" if is_set else fault

    def unavailable(self, why: str) -> CorpusUnavailableError:
        """An error that says how to get the files by hand."""
        urls = "".join(f"\n  {self.source}/{path}" for path in self.sha256)
        return CorpusUnavailableError(
            f"{self.title} is not available: {why}.\n"
            "To get it by hand, save these files unchanged in one folder "
            f"and set {self.variable} to that folder:{urls}"
        )

    def _file_fault(self, path: str) -> str:
        file = self.folder / Path(path).name
        try:
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
        except OSError as error:
            return f"{file} cannot be read ({error.strerror})"
        if digest != self.sha256[path]:
            causes = "cut short, edited or saved with other line endings"
            return f"{file} has the wrong sha256: it was {causes}"
        return ""

    def _download(self, path: str) -> None:
        import pooch
        import requests

        pooch.get_logger().setLevel("WARNING")  # its notes would land in notebooks' outputs
        mirror, name = self.mirror.rstrip("/"), Path(path).name
        urls = [f"{mirror}/{path}", f"{mirror}/{name}"] if mirror else [f"{self.source}/{path}"]
        failures, registry = [], {name: f"sha256:{self.sha256[path]}"}
        for url in urls:
            try:
                files = pooch.Pooch(self.folder, "", registry, {name: url}, _RETRIES)
                files.fetch(name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
                return
            except requests.HTTPError as error:
                status = getattr(error.response, "status_code", "an error")
                failures.append(f"{url} answered {status}")
            except (requests.ConnectionError, requests.Timeout):
                raise self.unavailable(f"{url} cannot be reached, or stopped answering") from None
            except requests.exceptions.ChunkedEncodingError:
                raise self.unavailable(f"the download of {url} was cut short") from None
            except requests.RequestException as error:
                raise self.unavailable(f"{url} cannot be downloaded ({error})") from None
            except ValueError:
                failures.append(f"{url} sent a file with the wrong sha256")
            except OSError as error:
                cause = f"the cache {self.folder} cannot be written ({error.strerror or error})"
                raise self.unavailable(cause) from None
        raise self.unavailable("; ".join(failures))

"""Finding and downloading the corpus, with stand-ins on a loopback server; and its real facts."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pooch
import pytest

from emph_utils import corpus as module
from emph_utils._io import download
from emph_utils.corpus import corpus_at_hand, load_corpus, load_sample, load_slides
from emph_utils.errors import CorpusUnavailableError

FILES = {
    "train_dev_data/train.txt": b"\nS_0_0\tLearn\tB|O\t1|0|1\t0.5\tVB\t \n\n",
    "train_dev_data/dev.txt": b"\nS_0_0\tCheck\tB|B\t2|0|0\t1.0\tVB\t \n\n",
    "test_data/test_data.txt": b"\nS_0_0\tGuess\t \n\n",
}
FLAT = {source.split("/")[1]: data for source, data in FILES.items()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        data, fault = self.server.files.get(self.path[1:]), self.server.fault
        if fault == "busy" and self.server.asked.count(self.path) < 3:
            self.send_error(503)
        elif fault == "silent":
            self.server.finished.wait()
        elif data is None or fault == "absent":
            self.send_error(404)
        else:
            self.send_response(200)
            if fault != "cut without a length":
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(
                data[:9] if fault.startswith("cut") else data.upper() if fault == "wrong" else data
            )

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for the source, so that no environment variable leads a test off this machine."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.fault, server.asked, server.finished = FILES, "", [], threading.Event()
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}", tmp_path / "cache"
        monkeypatch.setattr(module, "_SOURCE", server.url)
        monkeypatch.setattr(
            module, "_SHA256", {name: hashlib.sha256(d).hexdigest() for name, d in FILES.items()}
        )
        monkeypatch.setattr(pooch, "os_cache", lambda _: server.cache)
        monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("EMPH_DATA_DIR", raising=False)
        monkeypatch.delenv("EMPH_CORPUS_URL", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def folder(tmp_path, monkeypatch, server):
    folder = tmp_path / "by hand"
    folder.mkdir()
    for name, data in FLAT.items():
        (folder / name).write_bytes(data)
    monkeypatch.setenv("EMPH_DATA_DIR", str(folder))
    return folder


def texts(corpus):
    return [sentence.text for sentence in corpus.train + corpus.dev + corpus.test]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def test_downloads_once_and_quietly(server, capfd):
    assert not corpus_at_hand()
    assert server.asked == []
    assert texts(load_corpus()) == texts(load_corpus()) == ["Learn", "Check", "Guess"]
    assert corpus_at_hand()
    assert len(server.asked) == 3
    assert contents(server.cache) == FLAT
    assert capfd.readouterr() == ("", "")
    assert not pooch.get_logger().isEnabledFor(
        20
    )  # its handler holds a stream that capfd does not see


@pytest.mark.parametrize("layout", [FILES, FLAT], ids=["folders", "flat"])
def test_a_mirror_in_either_layout(server, monkeypatch, layout):
    server.files = {f"mirror/{name}": data for name, data in layout.items()}
    monkeypatch.setenv("EMPH_CORPUS_URL", f"{server.url}/mirror/")
    assert texts(load_corpus()) == ["Learn", "Check", "Guess"]
    assert all(path.startswith("/mirror/") for path in server.asked)


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("cut", "cut short"),
        ("cut without a length", "wrong sha256"),
        ("wrong", "wrong sha256"),
        ("absent", "answered 404"),
        ("silent", "stopped answering"),
    ],
)
def test_a_bad_download_says_why_and_leaves_nothing(server, monkeypatch, fault, why):
    server.fault = fault
    if fault == "silent":
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(CorpusUnavailableError, match=f"(?s){why}.*by hand.*EMPH_DATA_DIR"):
        load_corpus()
    assert contents(server.cache) == {}


def test_the_slides_are_downloaded_by_sha256_too(server, monkeypatch):
    server.files = {"p1.txt": b"S-0-0-0\tAims\tB|O\t1|0|1\t0.5\t\n"}
    digest = hashlib.sha256(server.files["p1.txt"]).hexdigest()
    monkeypatch.delenv("EMPH_SLIDES_DIR", raising=False)
    monkeypatch.setattr(module, "_SLIDES_SOURCE", server.url)
    monkeypatch.setattr(module, "_SLIDES_SHA256", {"p1.txt": digest})
    assert texts(load_slides()) == ["Aims"]
    monkeypatch.setattr(module, "_SLIDES_SHA256", {"p1.txt": "0" * 64})
    with pytest.raises(CorpusUnavailableError, match=r"(?s)wrong sha256.*EMPH_SLIDES_DIR"):
        load_slides()


def test_a_busy_server_is_tried_again(server):
    server.fault = "busy"
    assert texts(load_corpus()) == ["Learn", "Check", "Guess"]
    assert len(server.asked) == 9


def test_a_mirror_that_is_not_a_url(server, monkeypatch):
    monkeypatch.setenv("EMPH_CORPUS_URL", "some/folder")
    with pytest.raises(CorpusUnavailableError, match="cannot be downloaded"):
        load_corpus()


def test_a_damaged_cached_file_is_fetched_again(server):
    load_corpus()
    (server.cache / "dev.txt").write_bytes(b"damaged")
    assert not corpus_at_hand()
    load_corpus()
    assert server.asked[3:] == ["/train_dev_data/dev.txt"]
    assert contents(server.cache) == FLAT


def test_a_cache_that_cannot_be_written(server):
    server.cache.touch()
    with pytest.raises(CorpusUnavailableError, match="cannot be written"):
        load_corpus()


def test_a_data_folder_is_only_read(server, folder):
    assert corpus_at_hand()
    assert texts(load_corpus()) == ["Learn", "Check", "Guess"]
    assert (contents(folder), server.asked, server.cache.exists()) == (FLAT, [], False)


@pytest.mark.parametrize(
    ("data", "why"), [(None, "cannot be read"), (b"edited", "has the wrong sha256")]
)
def test_a_faulty_data_folder_is_reported_and_not_repaired(server, folder, data, why):
    (folder / "dev.txt").write_bytes(data) if data else (folder / "dev.txt").unlink()
    before = contents(folder)
    assert not corpus_at_hand()
    with pytest.raises(
        CorpusUnavailableError, match=rf"EMPH_DATA_DIR is set, but .*dev\.txt {why}"
    ):
        load_corpus()
    assert (contents(folder), server.asked) == (before, [])


def check_by_command(**variables):
    command = [sys.executable, "-m", "emph_utils.corpus"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_the_command_fails_with_the_reason(tmp_path):
    result = check_by_command(EMPH_DATA_DIR=str(tmp_path))
    assert result.returncode == 1
    assert "train.txt cannot be read" in result.stderr


def test_the_command_passes_with_the_corpus(corpus):
    result = check_by_command()
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_sample_has_the_shape_of_the_corpus():
    sample = load_sample()
    assert all(s.probabilities and s.tags and s.pos for s in sample.train + sample.dev)
    assert sample.test and all(s.probabilities is None for s in sample.test)


def test_sizes(corpus):
    splits = (corpus.train, corpus.dev, corpus.test)
    assert [(len(split), sum(map(len, split))) for split in splits] == [
        (2742, 32400),
        (392, 4385),
        (743, 8192),
    ]
    assert max(len(sentence) for split in splits for sentence in split) == 38


def test_probabilities_are_the_share_of_nine_annotators(corpus):
    for sentence in corpus.train + corpus.dev:
        assert sentence.gold == tuple(
            (tag.count("B") + tag.count("I")) / 9 for tag in sentence.tags
        )


def test_repeats(corpus):
    keys = {sentence.repeat_key for sentence in corpus.train}
    assert len(corpus.train) - len(keys) == 102
    assert sum(sentence.repeat_key in keys for sentence in corpus.dev) == 35

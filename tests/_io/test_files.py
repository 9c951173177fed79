"""Reading text in any encoding, and writing atomically."""

import errno
import gzip
import os
import sys
import tracemalloc

import pytest

from emph_utils._io.decoding import MAX_LINE_BYTES, read_lines
from emph_utils._io.files import write_atomically
from emph_utils.errors import EmphError

LINES = ["Café’s “best” – €5", "", "a\tb", "end"]


def lines_of(tmp_path, data):
    (tmp_path / "in.txt").write_bytes(data)
    return list(read_lines(tmp_path / "in.txt"))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings_and_line_endings(tmp_path, encoding, ending):
    assert lines_of(tmp_path, ending.join(LINES).encode(encoding)) == LINES
    assert lines_of(tmp_path, ending.join([*LINES, ""]).encode(encoding)) == LINES


def test_only_real_line_endings_split(tmp_path):
    line = "a\u2028b\x0cc\x85d\x1be"
    assert lines_of(tmp_path, line.encode()) == [line]
    assert lines_of(tmp_path, b"") == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"text", mtime=0), "line 1: binary"),
        (b"PK\x03\x04\x14\x00\x00\x00", "line 1: binary"),
        (b"fine\nnot\x00fine\n", "line 2: binary"),
        (b"\xe9\x81\n", "line 1: not UTF-8.*--encoding"),
        ("é\n".encode() + "é\n".encode("cp1252"), "line 2: not UTF-8"),
        (b"\xef\xbb\xbfcaf\xe9\n", "line 1: broken UTF-8"),
        ("cut".encode("utf-16")[:-1], "line 1: broken UTF-16"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, data, message):
    with pytest.raises(EmphError, match=f"in.txt, {message}"):
        lines_of(tmp_path, data)


def test_missing_file_and_folder(tmp_path):
    for path in (tmp_path / "absent.txt", tmp_path):
        with pytest.raises(EmphError, match=f"cannot read .*{path.name}"):
            list(read_lines(path))


def test_the_line_limit_counts_bytes(tmp_path):
    assert len(lines_of(tmp_path, b"x" * MAX_LINE_BYTES + b"\r\ny")) == 2
    with pytest.raises(EmphError, match="line 2: the line is longer than 1 MB"):
        lines_of(tmp_path, ("ok\n" + "é" * (MAX_LINE_BYTES // 2 + 1)).encode())


def test_a_long_line_is_refused_before_it_is_all_read(tmp_path, monkeypatch):
    (tmp_path / "long.txt").write_bytes(b"x" * 5 * MAX_LINE_BYTES)
    with (tmp_path / "long.txt").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        with pytest.raises(EmphError, match="standard input, line 1"):
            list(read_lines("-"))
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) < 2 * MAX_LINE_BYTES


def test_a_piped_line_arrives_before_the_pipe_closes(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write(b"a\n")
        lines = read_lines("-")
        assert next(lines) == "a"
        pipe.close()
        assert list(lines) == []


def test_memory_does_not_grow_with_the_file(tmp_path):
    (tmp_path / "many.txt").write_bytes((b"x" * 999 + b"\n") * 5000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_lines(tmp_path / "many.txt")) == 5000
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


def test_writing_makes_folders_replaces_and_keeps_normal_permissions(tmp_path):
    path = tmp_path / "a" / "b" / "out.bin"
    write_atomically(path, b"old")
    write_atomically(path, b"new")
    (tmp_path / "plain").touch()
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), EmphError, r"out\.bin: No space left"),
        (KeyboardInterrupt(), KeyboardInterrupt, None),
    ],
)
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(
    tmp_path, monkeypatch, failure, raised, message
):
    def fail(_):
        raise failure

    path = tmp_path / "out.bin"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised, match=message):
        write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_writing_below_a_file_or_over_a_folder(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "file" / "out.bin", tmp_path / "folder"):
        with pytest.raises(EmphError, match=f"cannot write .*{path.name}"):
            write_atomically(path, b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]

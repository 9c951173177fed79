"""Writing atomically."""

import errno
import os

import pytest

from emph_utils._io.files import write_atomically
from emph_utils.errors import EmphError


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

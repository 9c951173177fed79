"""Lines are grouped without bound on the input, and without waiting for a slow one."""

from itertools import count
from threading import Event

import pytest

from emph_utils._io.chunks import MAX_LINES, in_chunks
from emph_utils.errors import EmphError


def test_chunks_are_full_but_bounded():
    lines = [str(n) for n in range(MAX_LINES + 1)]
    assert list(in_chunks(iter(lines), live=False)) == [lines[:-1], lines[-1:]]
    assert [len(chunk) for chunk in in_chunks(iter(["x" * 60_000] * 3), live=False)] == [2, 1]


def test_an_endless_source_is_not_read_far_ahead():
    numbers = count()
    assert len(next(in_chunks(map(str, numbers), live=False))) == MAX_LINES
    assert next(numbers) < 3 * MAX_LINES


def test_a_line_is_answered_before_the_next_one_comes():
    answered = Event()

    def slow():
        yield "first"
        answered.wait(60)
        yield "second"

    chunks = in_chunks(slow(), live=True)
    assert next(chunks) == ["first"]
    answered.set()
    assert list(chunks) == [["second"]]


def test_a_fault_comes_after_the_lines_before_it():
    def broken():
        yield "fine"
        raise EmphError("line 2")

    chunks = in_chunks(broken(), live=True)
    assert next(chunks) == ["fine"]
    with pytest.raises(EmphError, match="line 2"):
        next(chunks)

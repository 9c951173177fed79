"""Examples marked with **bold**."""

import pytest

from emph_utils._text.bold import read_bold
from emph_utils.errors import EmphError


def read(folder, content, column=None):
    (folder / "in.md").write_text(content, "utf-8")
    return [
        " ".join(f"[{word}]" if p else word for word, p in zip(s.words, s.gold, strict=True))
        for s in read_bold(folder / "in.md", column, None)
    ]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("**Don't** go!", "[Do] [n't] go !"),
        ("- a __big, red__ *hat*", "a [big] , [red] hat"),
        ("    ***Free*** [tea](https://example.com) &amp; cake", "[Free] tea & cake"),
        ("# un**believ**able <b>deals</b>", "[unbelievable] [deals]"),
    ],
)
def test_marks_become_labels(tmp_path, marked, expected):
    assert read(tmp_path, f"\n{marked}\nnothing here\n") == [expected, "nothing here"]


def test_a_cell_with_a_line_break_is_one_text(tmp_path):
    assert read(tmp_path, 'n,copy\n1,"**Big**\nsale"\n2,\n', "copy") == ["[Big] sale"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("**a** b\n**open ** c\n", r"2.*\*\* marks nothing"), ("a b\n", "no word is marked")],
)
def test_a_mark_that_fails_is_refused(tmp_path, content, cause):
    with pytest.raises(EmphError, match=cause):
        read(tmp_path, content)

"""One column of a spreadsheet's file."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emph_utils._io.column import read_column
from emph_utils.errors import EmphError


def cells(folder, content, name="text", encoding="utf-8"):
    (folder / "in.csv").write_bytes(content.encode(encoding))
    return [cell for _, cell in read_column(folder / "in.csv", name, None)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text('ab ,;\t"\né', max_size=6).map(str.strip)), st.sampled_from(",;\t"))
def test_it_reads_what_csv_writes(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert [cell for _, cell in read_column(path, "text", None)] == texts


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,text\n1,a\n\n3,\n4\n5,b\n", ["a", "", "", "", "b"]),
        ("sep=;\r\nprice; Text \r\n4,99;a, b\r\n", ["a, b"]),
        ("text\nCome in, sit down\n", ["Come in, sit down"]),
        ('id\ttext\n1\t"Best" in town\n', ['"Best" in town']),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, content, expected, encoding):
    assert cells(tmp_path, content, encoding=encoding) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id;headline\n1;a\n", "its columns are 'id', 'headline'"),
        ("text,text\na,b\n", "2 columns are named"),
        ("id,text\n1,Come in, sit down\n", "3 cells under 2 headings"),
        ('id,text\n1,"open\n2,b\n', "a quote is not closed"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, cause):
    with pytest.raises(EmphError, match=cause):
        cells(tmp_path, content)

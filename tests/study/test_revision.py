"""The man-revision sheet."""

import pytest
from openpyxl import load_workbook

from emph_utils.errors import EmphError
from emph_utils.metrics import ranking
from emph_utils.sentence import Sentence
from emph_utils.study.revision import export_sheet, read_sheet

SENTENCES = [
    Sentence(("=1+1", "+", "-", "@name", "007", "#N/A"), (0.123,) * 6),
    Sentence(("TRUE", "love"), (0.123, 1)),
]
PREDICTIONS = [[0.6, 0.5, 0.4, 0.3, 0.1, 0.2], [0.2, 0.8]]


def orders(path, **cells):
    """Export the sheet, edit some cells of it as a person would, and read it back."""
    export_sheet(path, SENTENCES, PREDICTIONS)
    book = load_workbook(path)
    for cell, value in cells.items():
        book["Words"][cell] = value
    book.save(path)
    return [ranking(scores) for scores in read_sheet(path, SENTENCES, PREDICTIONS)]


def test_words_stay_text_and_the_gold_is_hidden(tmp_path):
    export_sheet(tmp_path / "sheet.xlsx", SENTENCES, PREDICTIONS)
    book = load_workbook(tmp_path / "sheet.xlsx")
    words = [(cell.value, cell.data_type) for cell in book["Words"]["C"][1:] if cell.value]
    assert words == [(word, "s") for sentence in SENTENCES for word in sentence.words]
    assert not any(
        isinstance(value, float) for sheet in book for row in sheet.values for value in row
    )


def test_a_control_character_is_spelled_out(tmp_path):
    sentences, scores = [Sentence(("=a\x1b", "\x00", "b\uffff\r"))], [[0.1, 0.3, 0.2]]
    export_sheet(tmp_path / "sheet.xlsx", sentences, scores)
    cells = load_workbook(tmp_path / "sheet.xlsx")["Words"]["C"][1:4]
    assert [cell.value for cell in cells] == [r"=a\x1b", r"\x00", r"b\uffff\r"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert ranking(read_sheet(tmp_path / "sheet.xlsx", sentences, scores)[0]) == [1, 2, 0]


def test_an_untouched_sheet_gives_the_models_order(tmp_path):
    assert orders(tmp_path / "sheet.xlsx") == [[0, 1, 2, 3, 5, 4], [1, 0]]


def test_ranked_words_come_first_and_the_rest_follow_the_model(tmp_path):
    assert orders(tmp_path / "sheet.xlsx", D2=None, D6=" 1 ", D7=2.5) == [
        [4, 1, 5, 2, 3, 0],
        [1, 0],
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"D3": 1}, "row 3: sentence 1 has two words of rank 1"),
        ({"D3": "top"}, "row 3: the rank 'top' is not a number"),
        ({"C4": "minus"}, "row 4: 'minus' is changed"),
        (dict.fromkeys(["A4", "B4", "C4", "D4"]), "sentence 1, position 3 is missing"),
    ],
)
def test_mistakes_are_named(tmp_path, cells, message):
    with pytest.raises(EmphError, match=message):
        orders(tmp_path / "sheet.xlsx", **cells)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "sheet.csv").write_text("sentence,position,word,rank\n")
    with pytest.raises(EmphError, match=r"Save it as \.xlsx"):
        read_sheet(tmp_path / "sheet.csv", SENTENCES, PREDICTIONS)

"""The task's files as people save them: a clean file's result, or a message with line and cause."""

import csv
import io
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emph_utils._io.decoding import read_lines
from emph_utils.errors import EmphError
from emph_utils.formats import read_predictions, read_sentences, write_submission
from emph_utils.sentence import Sentence

GOLD = [
    Sentence(
        ("None", "café", ",", '"'),
        (0.75, 0.5, 0.0, 0.25),
        ("S_0_0", "S_0_1", "S_0_2", "S_0_3"),
        ("BBBO", "IIOO", "OOOO", "OOOB"),
        ("NN", "NN", ",", "``"),
    ),
    Sentence(
        ("NA", ";", "1,000"),
        (0.25, 0.0, 1.0),
        ("Q_1_0", "Q_1_1", "Q_1_2"),
        ("BOOO", "OOOO", "BBBB"),
        ("NN", ":", "CD"),
    ),
]
SCORES = [[0.9, 0.00005, 0.125, 0.5], [0.25, 0.0, 1.0]]
GOLD_ROWS = [
    [
        [i, word, "|".join(tag), "|".join(str(tag.count(letter)) for letter in "BIO"), p, pos]
        for i, word, tag, p, pos in zip(s.ids, s.words, s.tags, s.gold, s.pos, strict=True)
    ]
    for s in GOLD
]
SCORE_ROWS = [
    [list(row) for row in zip(s.ids, s.words, v, strict=True)]
    for s, v in zip(GOLD, SCORES, strict=True)
]
GOLD_HEADER = ["Word ID", "Word", "Annotations", "BIO counts", "Emphasis probability", "POS"]
SCORE_HEADER = ["Word ID", "Word", "Score"]


def plain(blocks, separator="\t", end="\n", gap="\n", number=str):
    def line(row):
        return (
            separator.join(number(cell) if isinstance(cell, float) else cell for cell in row) + end
        )

    return gap.join("".join(map(line, rows)) for rows in blocks)


def spreadsheet(blocks, delimiter=",", point=".", quoting=csv.QUOTE_MINIMAL):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting)
    for rows in blocks:
        writer.writerows(
            [str(c).replace(".", point) if isinstance(c, float) else c for c in row] for row in rows
        )
        writer.writerow([""] * len(rows[0]))
    return out.getvalue()


def columns(blocks, *kept):
    return [[[row[i] for i in kept] for row in rows] for rows in blocks]


def with_ids(blocks, name):
    running = iter(range(1, 100))
    return [
        [[name(s, w, next(running)), *row[1:]] for w, row in enumerate(rows)]
        for s, rows in enumerate(blocks)
    ]


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "in.txt").write_bytes(text.encode())
        return tmp_path / "in.txt"

    return save


FORMS = {
    "clean": plain,
    "trailing tab and space": lambda b: plain(b, end="\t \n"),
    "leading and repeated blanks": lambda b: "\n\n" + plain(b, gap="\n\n\n"),
    "blank lines of tabs": lambda b: plain(b, gap="\t\t\t\n"),
    "no blank lines": lambda b: plain(b, gap=""),
    "double spacing": lambda b: plain(b, end="\r\r\n"),
    "spaces": lambda b: plain(b, " "),
    "aligned spaces": lambda b: plain(b, "    "),
    "one line with spaces": lambda b: "\n".join(
        line.replace("\t", " ") if line.startswith("Q_1_0") else line
        for line in plain(b).split("\n")
    ),
    "scientific notation": lambda b: plain(b, number="{:.4E}".format),
    "percentages": lambda b: plain(b, number="{:.3%}".format),
    "extra columns": lambda b: plain(b, end="\t0.3\tnote\n"),
    "commas": spreadsheet,
    "commas and decimal commas": lambda b: spreadsheet(b, ",", ","),
    "semicolons and decimal commas": lambda b: spreadsheet(b, ";", ","),
    "spreadsheet tabs": lambda b: spreadsheet(b, "\t"),
    "quoted tabs": lambda b: spreadsheet(b, "\t", quoting=csv.QUOTE_ALL),
    "quoted commas": lambda b: spreadsheet(b, quoting=csv.QUOTE_ALL),
}
TITLES = [
    "",
    "SemEval-2020 Task 10, our run\n\n",
    "Word emphasis scores\n",
    "Exported\t2020-03-01\nRows\t7\n",
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(save, form):
    for title in TITLES[: 3 if "spaces" in form else 4]:
        for headed in (False, True):
            text = FORMS[form]([[GOLD_HEADER] * headed + GOLD_ROWS[0], GOLD_ROWS[1]])
            assert read_sentences(save(title + text)) == GOLD
            text = FORMS[form]([[SCORE_HEADER] * headed + SCORE_ROWS[0], SCORE_ROWS[1]])
            assert read_predictions(save(title + text), GOLD) == [
                pytest.approx(scores) for scores in SCORES
            ]


@pytest.mark.parametrize(
    ("kept", "absent"),
    [
        ((0, 1, 2, 3, 4), ["pos"]),
        ((0, 1, 2), ["pos"]),
        ((0, 1, 4, 5), ["tags"]),
        ((0, 1, 4), ["tags", "pos"]),
        ((0, 1), ["probabilities", "tags", "pos"]),
    ],
)
def test_optional_columns(save, kept, absent):
    assert read_sentences(save(plain(columns(GOLD_ROWS, *kept)))) == [
        replace(s, **dict.fromkeys(absent)) for s in GOLD
    ]


def test_one_annotator(save):
    [sentence] = read_sentences(save("S_0_0\tGo\tB\t1|0|0\t1\nS_0_1\tI\tO\t0|0|1\t0\n"))
    assert (sentence.words, sentence.tags, sentence.gold) == (("Go", "I"), ("B", "O"), (1.0, 0.0))


def test_a_header_names_columns_in_any_order(save):
    text = "token,gold,predicted\nBig,0.5,0.1\nword,1,0.2\n\n2020,0,0.3\n"
    gold = read_sentences(save(text))
    assert gold == [Sentence(("Big", "word"), (0.5, 1.0)), Sentence(("2020",), (0.0,))]
    assert read_predictions(save(text), gold) == [[0.1, 0.2], [0.3]]


@pytest.mark.parametrize(
    "name",
    [
        lambda s, w, n: str(n),
        lambda s, w, n: str(w + 1),
        lambda s, w, n: str(s),
        lambda s, w, n: f"poster{s}-w{w}",
        lambda s, w, n: f"doc_1_{n}",
        lambda s, w, n: f"S_{s}_{w + 1}",
        lambda s, w, n: f"S_{s}_{n}",
        lambda s, w, n: "abcdefgh"[n],
    ],
)
def test_other_id_schemes(save, name):
    gold = read_sentences(save(plain(with_ids(GOLD_ROWS, name))))
    assert [replace(s, ids=None) for s in gold] == [replace(s, ids=None) for s in GOLD]
    assert read_predictions(save(plain(with_ids(SCORE_ROWS, name))), gold) == SCORES


def test_joined_files_may_repeat_ids(save):
    assert read_sentences(save(plain([GOLD_ROWS[0], GOLD_ROWS[0]]))) == [GOLD[0], GOLD[0]]


def test_accents_match_however_they_are_stored(save):
    assert read_predictions(save(unicodedata.normalize("NFD", plain(SCORE_ROWS))), GOLD) == SCORES


def test_predictions_may_be_any_finite_number(save):
    assert read_predictions(save(plain(SCORE_ROWS).replace("0.9", "-12.5")), GOLD)[0][0] == -12.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\t\n", ": the file is empty"),
        ("Just some prose.\nNo table at all.\n", "line 1: no table"),
        ("id\tword\tprobability\n", "line 1: no table"),
        (
            plain(GOLD_ROWS).replace("0.5", "1.5"),
            "line 2: the probability 1.5 is not between 0 and 1",
        ),
        (plain(GOLD_ROWS).replace("0.75", "NaN"), "line 1: the probability 'NaN'"),
        (plain(GOLD_ROWS).replace("0.75", ""), "line 1: no probability"),
        (plain(GOLD_ROWS).replace("I|I|O|O", "I|X|O|O"), "line 2: expected tags"),
        (plain(GOLD_ROWS).replace("café", ""), "line 2: no word"),
        (plain(columns(GOLD_ROWS, 0, 2, 3, 4)), "line 1: no word"),
        (plain([GOLD_ROWS[0][::2]]), "line 2: the id S_0_2 is out of sequence"),
        (plain([GOLD_ROWS[0], GOLD_ROWS[1][1:]]), "line 6: the id Q_1_1 is out of sequence"),
        (plain(GOLD_ROWS).replace("S_0_2", "S_0_"), "line 3: the id S_0_ is out of sequence"),
        (plain(GOLD_ROWS).replace("\nS_0_3", " S_0_3"), "line 3: 11 columns, not 6"),
        (plain(GOLD_ROWS, " ").replace("café", "iced tea"), "line 2: 7 columns, not 6"),
        ("S_0_0,Win,0.5\nS_0_1,1,000,1\nS_0_2,now,0\n", "line 2: 4 columns, not 3"),
        ("S_0_0,Win,0,5\nS_0_1,now,0,25\n", "line 1: commas may mark both"),
        ("1\t0.5\n2\t1\n", "line 1: column 2 holds numbers"),
        (plain(with_ids(GOLD_ROWS, lambda s, w, n: str(w)), gap=""), "line 1: several sentences"),
        ("".join(f"{i}\tla\t0.5\n" for i in range(300)), "line 1: several sentences"),
        ("id\tword\tprediction\nS_0_0\tWin\t0.5\n", "line 2: predictions, not gold"),
        ("id\tword\tprob\tprob\nS_0_0\tWin\t0.5\t1\n", "line 2: the columns 'prob' and 'prob'"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_sentences_are_refused(save, text, message):
    with pytest.raises(EmphError, match=rf"in\.txt(, )?{message}"):
        read_sentences(save(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("S_0_2\t,\t0.125\n", "", "line 3: S_0_2 ',' is missing"),
        ("S_0_2", "S_0_9\tmore\t0.1\nS_0_2", "line 3: S_0_9 'more' is extra"),
        ("Q_1_2\t1,000\t1.0\n", "", "line 7: the file ends here"),
        ("\t1.0\n", "\t1.0\nQ_1_3\tmore\t0.1\n", "line 9: Q_1_3 'more' is extra"),
        ("café", "cafe", "line 2: S_0_1 'cafe' does not match the gold file's S_0_1 'café'"),
        ("Q_1_0", "Q_7_0", "line 6: Q_7_0 'NA' does not match"),
        ("\t0.9", "", "line 1: no score"),
        ("0.9", "1,234", "line 1: the comma in 1,234"),
        *[
            ("0.9", bad, f"line 1: the score '{bad}'")
            for bad in ("nan", "inf", "1e999", "n/a", "#DIV/0!", "1_0")
        ],
    ],
)
def test_bad_predictions_are_refused(save, old, new, message):
    with pytest.raises(EmphError, match=rf"in\.txt, {message}"):
        read_predictions(save(plain(SCORE_ROWS).replace(old, new)), GOLD)


@pytest.mark.parametrize(
    "text", [plain(GOLD_ROWS), plain([[GOLD_HEADER], *GOLD_ROWS])], ids=["bare", "headed"]
)
def test_gold_is_not_taken_for_predictions(save, text):
    with pytest.raises(EmphError, match="swapped"):
        read_predictions(save(text), GOLD)


def test_the_two_files_must_agree_on_where_sentences_end(save):
    gold = read_sentences(save("1\tWe\t0\n2\twin\t1\n\n3\tbig\t1\n"))
    with pytest.raises(EmphError, match="line 1: this sentence has 1 words, but 2"):
        read_predictions(save("1\tWe\t0\n\n2\twin\t1\n3\tbig\t1\n"), gold)


def test_a_submission_is_in_fixed_point(tmp_path):
    write_submission(
        tmp_path / "out.txt",
        [Sentence(("Go", "on")), Sentence(("Now",))],
        [np.array([5e-05, 1]), [-0.0]],
    )
    expected = "\nS_0_0\tGo\t0.00005000\nS_0_1\ton\t1.00000000\n\nS_1_0\tNow\t0.00000000\n\n"
    assert (tmp_path / "out.txt").read_text() == expected


@pytest.mark.parametrize(
    ("word", "score"), [("a", -0.1), ("a", 1.1), ("a", float("nan")), ("a\tb", 0.5), (" ", 0.5)]
)
def test_a_bad_submission_is_not_written(tmp_path, word, score):
    with pytest.raises(EmphError, match=r"out\.txt"):
        write_submission(tmp_path / "out.txt", [Sentence((word,))], [[score]])
    assert not list(tmp_path.iterdir())


WORDS = st.text("\",# ;a1'|B", min_size=1, max_size=5).filter(str.strip) | st.sampled_from(
    ["word", "id", "None", '"', '""', ",", ";", "0.5", "B", "#sale", "n't", "日本", "New York"]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(
        st.lists(st.tuples(WORDS, st.floats(0, 1)), min_size=1, max_size=5), min_size=1, max_size=3
    )
)
def test_a_submission_reads_back_and_sorts_as_text(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "submission.txt"
    sentences = [Sentence(tuple(word for word, _ in text)) for text in texts]
    write_submission(path, sentences, [[score for _, score in text] for text in texts])
    assert read_predictions(path, sentences) == [
        [round(score, 8) for _, score in text] for text in texts
    ]
    assert [each.words for each in read_sentences(path)] == [each.words for each in sentences]
    written = [line.split("\t")[2] for line in read_lines(path) if line]
    assert sorted(written) == sorted(written, key=float)

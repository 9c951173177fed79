"""Tables are told from plain text."""

import pytest

from emph_utils._io.detect import detect


@pytest.mark.parametrize(
    "content",
    [
        "S_0_0\tHello",
        "S_0_0 Hello",
        "Q_0_0 Fresh NN\nQ_0_1 bread NN",
        'My posters\n\nid,word\n"S_0_0","Fresh"',
        "word,probability\nFresh,1\nbread,0",
        "Posters for May\nID;Token\nx;Fresh\ny;bread",
        "id word\na Fresh\nb bread",
        "1\tFresh\n2\tbread\n\n1\tHot\n2\ttea",
        "ad7-w0,Fresh\nad7-w1,bread",
        "ad7-w0 Fresh\nad7-w1 bread\nad8-w0 Hot\nad8-w1 tea",
        "a\tFresh\tB|O\nb\tbread\tO|O",
        "1.0,Fresh\n2.0,bread",
        "id,word,probability",
        "id,word,probability\n1,,0.5",
        "1 Fresh 0.5\n2 bread 0.25",
        "Fresh\t0.5\nbread\t0.25",
        "Fresh O\nbread S-EMPH",
    ],
)
def test_tables(content):
    assert detect(content.split("\n")) in ("task", "table")


@pytest.mark.parametrize(
    "content",
    [
        "",
        "Hello",
        "word",
        "Hello, world\nGoodbye, moon",
        "Word, friends\nHello, world",
        "S_0_0 is the first id",
        "1. Bake\n2. Sell\n3. Rest\n4. Bake\n5. Sell\n6. Rest",
        "1 apple\n2 pears\n3 plums",
        "Here I am\nNow I know",
        "Day 1\nDay 2\nDay 3",
        "15% OFF\n2031 Calendar",
        "1\tFresh bread daily\n2\tHot tea too\n3\tCome in",
        "id,text\n1,Fresh bread daily\n2,Hot tea too",
        "Name\tAna\nCity\tLima",
        "Tea, small, 2.50\nCake, large, 3.75",
        "Buns only 0.99\nRolls just 0.50",
        "Buns, 0.99\nRolls, 0.50",
        "The word score\nis very high\nfor us all",
        "Tea, 0.99, today only\nCome and see us\nWe open at nine",
    ],
)
def test_plain_text(content):
    assert detect(content.split("\n")) in ("prose", "texts")


@pytest.mark.parametrize(
    "content",
    [
        'id,headline,price\n1,Grand opening today,4.50\n2,"Hot tea, all day",2.25',
        "Ad report\nStatus;Titel\nOn;Hot tea, all day\nOff;Come in, sit down",
        "id,shop,offer\n1,Acme,Hot tea\n2,Bolt,Fresh bread\n3,Core,New hats",
        "7\tHot tea all day\n9\tCome in",
        'ad,copy\nA,"Hot tea\nall day\nlong"\nB,"Come in\nand sit"',
    ],
)
def test_tables_of_whole_texts_under_any_headings(content):
    assert detect(content.split("\n")) == "texts"


@pytest.mark.parametrize(
    "content",
    [
        "Hot tea, all day\nCome in, sit down",
        "Save $1,000 today\nWin 2,500 points",
        "Hot tea,all day\nCome in\nSit down",
        '["Best in town"](shop) opens\n{Name}, come in',
    ],
)
def test_a_texts_own_commas_make_no_table(content):
    assert detect(content.split("\n")) == "prose"
    assert detect(content.split("\n"), ".CSV") == "texts"

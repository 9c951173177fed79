"""The task's files: sentences with or without labels, and predictions."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from emph_utils.errors import EmphError
from emph_utils.files import read_lines, write_atomically
from emph_utils.metrics import Scores
from emph_utils.sentence import Sentence


def _blocks(path: Path | str) -> list[list[list[str]]]:
    return [list(rows) for filled, rows in groupby((line.split() for line in read_lines(path)), bool) if filled]


def read_sentences(path: Path | str) -> list[Sentence]:
    sentences = []
    for rows in _blocks(path):
        ids, words, *labels = zip(*rows, strict=True)
        if labels:
            tags = tuple(tag.replace("|", "") for tag in labels[0])
            sentences.append(Sentence(words, tuple(map(float, labels[2])), ids, tags, labels[3]))
        else:
            sentences.append(Sentence(words, ids=ids))
    return sentences


def read_predictions(path: Path | str, gold: Sequence[Sentence]) -> list[list[float]]:
    blocks = _blocks(path)
    if [tuple(row[1] for row in rows) for rows in blocks] != [sentence.words for sentence in gold]:
        raise EmphError(f"{path}: its words are not the gold file's")
    return [[float(row[2]) for row in rows] for rows in blocks]


def write_submission(path: Path, sentences: Sequence[Sentence], scores: Iterable[Scores]) -> None:
    lines = [""]
    for number, (sentence, values) in enumerate(zip(sentences, scores, strict=True)):
        ids = sentence.ids or [f"S_{number}_{i}" for i in range(len(sentence))]
        for word_id, word, value in zip(ids, sentence.words, values, strict=True):
            if not 0 <= value <= 1:
                raise EmphError(f"cannot write {path}: the score of {word_id} is {value}, not between 0 and 1")
            lines.append(f"{word_id}\t{word}\t{abs(value):.8f}")
        lines.append("")
    write_atomically(path, "\n".join([*lines, ""]).encode())

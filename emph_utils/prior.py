"""The baseline that knows each word and nothing of its context."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from emph_utils.sentence import Sentence, composed

__all__ = ["word_prior"]


def word_prior(train: Iterable[Sentence], sentences: Iterable[Sentence]) -> list[list[float]]:
    """Each word's mean label in `train`, in any case. A new word gets the mean of the rarest."""
    labels = defaultdict(list)
    for sentence in train:
        for word, label in zip(sentence.words, sentence.gold, strict=True):
            labels[composed(word).lower()].append(label)
    means = {word: fmean(each) for word, each in labels.items()}
    fewest = min(map(len, labels.values()))
    unseen = fmean(means[word] for word, each in labels.items() if len(each) == fewest)
    return [[means.get(composed(word).lower(), unseen) for word in s.words] for s in sentences]

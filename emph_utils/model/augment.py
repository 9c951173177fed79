"""ERNIE's data augmentation (its section 3.4)."""

import numpy as np

from emph_utils.recipes import Recipe
from emph_utils.sentence import Sentence

__all__ = ["augment"]


def augment(sentence: Sentence, recipe: Recipe, rng: np.random.Generator) -> Sentence:
    """Remove, upper-case and reverse words at random. Labels follow their words."""
    remove = rng.random(len(sentence)) < recipe.remove_word
    uppercase = rng.random(len(sentence)) < recipe.uppercase_word
    reverse = rng.random() < recipe.reverse_sentence

    everything = list(range(len(sentence)))
    kept = [i for i in everything if not remove[i]] or everything
    if reverse:
        kept.reverse()
    cased = [w.upper() if uppercase[i] else w for i, w in enumerate(sentence.words)]
    words = tuple(cased[i] for i in kept)
    return Sentence(words, tuple(sentence.gold[i] for i in kept))

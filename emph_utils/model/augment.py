"""ERNIE's data augmentation (its section 3.4)."""

import numpy as np

from emph_utils.recipes import Recipe
from emph_utils.sentence import Sentence

__all__ = ["augment"]


def augment(sentence: Sentence, recipe: Recipe, rng: np.random.Generator) -> Sentence:
    """Remove words, uppercase words and reverse the sentence at random. Labels follow words."""
    remove = rng.random(len(sentence)) < recipe.remove_word
    uppercase = rng.random(len(sentence)) < recipe.uppercase_word
    reverse = rng.random() < recipe.reverse_sentence

    kept = [i for i in range(len(sentence)) if not remove[i]] or list(range(len(sentence)))
    if reverse:
        kept.reverse()
    words = tuple(sentence.words[i].upper() if uppercase[i] else sentence.words[i] for i in kept)
    return Sentence(words, tuple(sentence.gold[i] for i in kept))

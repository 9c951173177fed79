"""Data augmentation: ERNIE's (its section 3.4), and your own."""

import numpy as np

from emph_utils.errors import EmphError
from emph_utils.recipes import Augmentation, Recipe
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


def own_augment(sentence: Sentence, own: Augmentation, rng: np.random.Generator) -> Sentence:
    """What its function makes of the sentence, if that can be trained on."""
    try:
        made = own(sentence, rng)
    except ValueError as error:  # as from a Sentence with more words than labels
        raise EmphError(f"The {own} failed: {error}") from error
    if not isinstance(made, Sentence) or made.probabilities is None:
        raise EmphError(f"The {own} must return a Sentence with its probabilities.")
    if not all(0 <= label <= 1 for label in made.gold):
        raise EmphError(f"The {own} returned a probability that is NaN, or outside 0 to 1.")
    return Sentence(tuple(made.words), tuple(made.gold))

"""What `make models` trains on."""

import numpy as np

from tools.shipped_models import taught_by_best, without_the_example


def test_the_attention_model_never_sees_its_example(corpus):
    (example,) = [sentence for sentence in corpus.train if sentence.id == "Q_4"]
    sentences, _ = without_the_example()
    assert {sentence.repeat_key for sentence in set(corpus.train) - set(sentences)} == {
        example.repeat_key
    }


def test_the_default_model_learns_all_of_train_from_teachers_that_held_each_sentence_out(corpus):
    sentences, notes = taught_by_best()
    assert [sentence.words for sentence in sentences] == [
        sentence.words for sentence in corpus.train
    ]
    assert len(set(notes["teachers"])) == 4 * 3  # members and folds

    gold, labels = (
        np.concatenate([sentence.gold for sentence in each]) for each in (corpus.train, sentences)
    )
    teachers = 2 * labels - gold
    assert -1e-9 < teachers.min() < teachers.max() < 1 + 1e-9
    assert (
        0.7 < np.corrcoef(teachers, gold)[0, 1] < 0.9
    )  # neither misaligned words nor a copy of the labels

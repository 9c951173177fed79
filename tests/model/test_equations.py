"""Each of the papers' equations against a value worked by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from emph_utils.errors import EmphError
from emph_utils.features import lexical_features
from emph_utils.labels import reverse_softmax, softmax_labels
from emph_utils.model import losses
from emph_utils.model.batch import pack
from emph_utils.model.head import Head, average_fusion, cnn_fusion, merge_layers
from emph_utils.model.losses import (
    kl_loss,
    listwise_loss,
    mse_loss,
    pairwise_ranking_loss,
    recipe_loss,
)
from emph_utils.model.puzzle import Encoded
from emph_utils.model.training import learning_rate_factor
from emph_utils.recipes import LOSS_NAMES, Recipe

LN3 = math.log(3)  # σ(ln 3) = 3/4


def sentence(*sizes, words=None):
    """Words of the given numbers of subwords, between two special tokens."""
    owners = (-1, *(word for word, size in enumerate(sizes) for _ in range(size)), -1)
    return Encoded(words or ("w",) * len(sizes), (0,) * len(owners), (0,) * len(owners), owners)


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def head_with(weights, **fields):
    head = Head(Recipe(**fields), hidden_size=1).eval()
    head.output.weight.data = torch.tensor([weights], dtype=torch.float32)
    if head.output.bias is not None:
        head.output.bias.data.fill_(0.5)
    return head


@pytest.mark.parametrize(
    ("merge", "expected"), [("average", [[2, -1]]), ("max", [[3, 2]]), ("concat", [[1, 2, 3, -4]])]
)
def test_layers_are_merged(merge, expected):
    assert (
        merge_layers([torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, -4.0]])], merge).tolist()
        == expected
    )


def test_average_fusion_is_the_mean_of_a_words_subwords():
    batch = pack([sentence(1, 3), sentence(2)])
    assert average_fusion(column(5, 1, 2, 6, 10, 20), batch).tolist() == [[5], [3], [15]]


def test_cnn_fusion_stays_within_a_word_and_pads_a_lone_subword():
    def kernel(pairs):
        return pairs @ torch.tensor([[1.0], [-10.0]])

    fused = cnn_fusion(column(-5, 1, 2, 1, 10, 20), pack([sentence(1, 3), sentence(2)]), kernel)
    # (-5, 0) → -5;  (1, 2) → -19 and (2, 1) → -8;  (10, 20) → -190
    assert fused.tolist() == [[-5], [-8], [-190]]


def test_fpai_scores_a_word_from_its_fused_vector():
    head, batch = head_with([2.0]), pack([sentence(2, 1)])
    logits = head([column(99, 1, 2, -0.25, 99)], batch)
    assert logits.tolist() == [3.5, 0.0]
    assert head.word_scores(logits, batch).tolist() == pytest.approx(
        [1 / (1 + math.exp(-3.5)), 0.5]
    )


def test_the_position_bias_follows_words_and_is_shared_beyond_fifty():
    head = head_with([0.0], position_bias=True)
    head.position_bias.data = torch.arange(50.0)
    batch = pack([sentence(3, 1), sentence(*[1] * 52)])
    assert head([torch.zeros(len(batch.ids), 1)], batch).tolist() == [0, 1, *range(50), 49, 49]


def test_ernie_averages_subword_scores_not_logits():
    head = head_with([1.0], fusion="none")
    assert head.word_scores(
        torch.tensor([0, LN3, -LN3]), pack([sentence(2, 1)])
    ).tolist() == pytest.approx([0.625, 0.25])


def test_every_subword_gets_its_words_features():
    head = head_with([0, 1, 10, 100], fusion="none", lexical_features=True)
    batch = pack([sentence(2, 1, 2, 1, words=("#mud", "Big", "SALE", "now"))])
    assert head([torch.zeros(8, 1)], batch).tolist() == [100.5, 100.5, 1.5, 11.5, 11.5, 0.5]


@pytest.mark.parametrize(
    ("word", "flags"),
    [
        ("Éclair", (1, 0, 0)),
        ("I", (1, 1, 0)),
        ("#GO", (0, 1, 1)),
        ("50%", (0, 0, 0)),
        ("iPhone", (0, 0, 0)),
    ],
)
def test_lexical_features(word, flags):
    assert lexical_features(word) == flags


def test_softmaxed_labels_rise_with_emphasis():
    assert softmax_labels([0, 0.5, 1]) == pytest.approx(
        [1 / (1 + math.e), 0.5, math.e / (1 + math.e)]
    )


def test_reverse_softmax_is_not_clipped():
    assert reverse_softmax([0.25, 0.75]) == pytest.approx([(1 - LN3) / 2, (1 + LN3) / 2])
    assert np.isfinite(reverse_softmax([0, 1])).all()


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 1))
def test_reverse_softmax_undoes_the_softmax(x):
    assert reverse_softmax(softmax_labels(x)) == pytest.approx(x, abs=1e-12)


def test_kl_loss():
    first = 0.5 * math.log(0.5 / 0.75) + 0.5 * math.log(0.5 / 0.25)
    second = math.log(1 / 0.25)  # a hard label, predicted at 1/4
    assert kl_loss(torch.tensor([LN3, -LN3]), torch.tensor([0.5, 1])).item() == pytest.approx(
        (first + second) / 2
    )


def test_mse_loss():
    assert mse_loss(torch.tensor([0, LN3]), torch.tensor([1, 0.5])).item() == pytest.approx(
        (0.25 + 0.0625) / 2
    )


def test_pairwise_loss_weighs_gaps_within_each_sentence():
    grid = pack([sentence(1, 1, 1), sentence(1, 1)]).subword_grid
    logits, targets = torch.tensor([LN3, 0, 0, LN3, 0]), torch.tensor([1, 0.5, 0, 0, 0.2])
    first = -(0.5 * math.log(0.75) + 1 * math.log(0.75) + 0.5 * math.log(0.5)) / 9
    second = -0.2 * math.log(0.25) / 4
    assert pairwise_ranking_loss(logits, targets, grid).item() == pytest.approx(
        (first + second) / 2
    )


def test_the_pairwise_loss_is_added_with_its_weight_over_subwords():
    recipe = Recipe(loss="mse", fusion="none", pairwise_weight=3)
    loss = recipe_loss(recipe, torch.zeros(3), torch.tensor([1.0, 1, 0]), pack([sentence(2, 1)]))
    assert loss.item() == pytest.approx(0.25 + 3 * 2 * math.log(2) / 9)


def test_listwise_loss_compares_shares_within_each_sentence():
    grid = pack([sentence(1, 1, 1), sentence(1, 1), sentence(1, 1)]).word_grid
    logits = torch.tensor(
        [LN3, 0, -LN3, 0, 0, LN3, 0], requires_grad=True
    )  # shares 1/2, 1/3, 1/6; then 1/2, 1/2
    loss = listwise_loss(logits, torch.tensor([0.6, 0.2, 0, 0.3, 0, 0, 0]), grid)
    first, second = 0.75 * math.log(0.75 * 2) + 0.25 * math.log(0.25 * 3), math.log(2)
    assert loss.item() == pytest.approx((first + second + 0) / 3)
    loss.backward()
    assert logits.grad[3:].tolist() == pytest.approx([-1 / 12, 1 / 12, 0, 0])


def test_the_listwise_loss_is_added_with_its_weight():
    loss = recipe_loss(
        Recipe(listwise_weight=3), torch.zeros(2), torch.tensor([1.0, 0]), pack([sentence(2, 1)])
    )
    assert loss.item() == pytest.approx(math.log(2) + 3 * math.log(2))


def test_the_linear_schedule_warms_up_then_decays():
    factors = [learning_rate_factor("linear", step, 20) for step in range(20)]
    assert factors == pytest.approx([0.5, 1, *(n / 19 for n in range(18, 0, -1))])
    assert learning_rate_factor("linear", 0, 1) == learning_rate_factor("constant", 7, 20) == 1


def test_a_loss_that_the_table_lacks_is_an_error_and_not_another_loss(monkeypatch):
    assert set(losses.LOSSES) == set(LOSS_NAMES)
    with pytest.raises(EmphError, match="loss must be one of kl, mse"):
        Recipe(loss="mae")
    monkeypatch.delitem(losses.LOSSES, "mse")
    batch = pack([Encoded(("a",), (5,), (0,), (0,))])
    with pytest.raises(KeyError, match="mse"):
        losses.recipe_loss(Recipe(loss="mse"), torch.zeros(1), torch.zeros(1), batch)

"""FPAI's softmaxed labels and their reverse (its Eqs. 6 and 7)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["reverse_softmax", "softmax_labels"]


def softmax_labels(x: ArrayLike) -> NDArray[np.float64]:
    """y = σ(2x − 1): the softmax of (x, 1 − x). [0, 1] becomes [0.269, 0.731]."""
    return 1 / (1 + np.exp(1 - 2 * np.asarray(x, dtype=np.float64)))


def reverse_softmax(y: ArrayLike) -> NDArray[np.float64]:
    """x = (logit y + 1) / 2. It is not clipped to [0, 1], which would make ties."""
    y = np.clip(np.asarray(y, dtype=np.float64), 1e-9, 1 - 1e-9)  # logit stays finite
    return (np.log(y / (1 - y)) + 1) / 2


def is_constant(scores: ArrayLike, labels: ArrayLike) -> bool:
    """Whether scores spread under a tenth as widely as their labels. A trained model has 0.8."""
    return bool(np.std(np.asarray(scores)) < 0.1 * np.std(np.asarray(labels)))

"""How long a device takes over an encoder's layer."""

import time
from functools import cache

import torch

from emph_utils.model._device import pick_device

_SIDE = 768
_SHARE_OF_BEST = 0.6  # a step's products are small, and are not all of its work
_LAUNCH_SECONDS = 0.01  # on a GPU, a tuned layer's step takes this at any width


def device_pace(precision: str) -> tuple[float, float]:
    """The seconds for one multiplication or addition, and the least for a layer's step."""
    device = pick_device()
    if device.type != "cpu":
        return 0.0, _LAUNCH_SECONDS
    return _product_seconds(precision) / (2 * _SIDE**3 * _SHARE_OF_BEST), 0.0


@cache
def _product_seconds(precision: str) -> float:
    x, seconds = torch.ones(_SIDE, _SIDE, dtype=getattr(torch, precision)), []
    for _ in range(5):
        started = time.perf_counter()
        x.mm(x)
        seconds.append(time.perf_counter() - started)
    return min(seconds)

"""How fast a device trains, measured without any download."""

import time
from functools import cache

import torch

from emph_utils.model._device import repeatable
from emph_utils.model._kernels import accelerate

_WIDTH, _TOKENS = 768, 20  # RoBERTa-base, and a sentence with its query
_ENOUGH_SECONDS = 0.2


@cache
def operations_a_second(device: torch.device, precision: str) -> float:
    """From timed steps of one random layer. On a GPU that includes the wait for launches."""
    with torch.random.fork_rng(devices=[]):
        layer = torch.nn.TransformerEncoderLayer(_WIDTH, 12, 4 * _WIDTH, 0, batch_first=True)
    accelerate(layer.to(device))
    optimizer = torch.optim.Adam(layer.parameters(), fused=True)

    def step_seconds(sentences: int) -> float:
        x = torch.ones(sentences, _TOKENS, _WIDTH, device=device, requires_grad=True)
        started = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = layer(x).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for the device
        return time.perf_counter() - started

    with repeatable(device), torch.enable_grad():
        step_seconds(1)  # the first step claims memory and loads kernels
        sentences = 1 if step_seconds(1) > _ENOUGH_SECONDS else 32
        seconds = [step_seconds(sentences)]
        while len(seconds) < 20 and sum(seconds) < _ENOUGH_SECONDS:
            seconds.append(step_seconds(sentences))
    return 3 * 24 * _WIDTH**2 * sentences * _TOKENS / min(seconds)

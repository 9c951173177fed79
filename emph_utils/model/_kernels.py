"""Faster forms of three stock operations: attention over packed tokens, dropout, and linear."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from emph_utils.model.batch import Grid

_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
_HAS_ONEDNN = _INSTRUCTIONS.startswith("AVX") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
# Torch sends float32 products to MKL, which gets half the speed out of an AMD processor with
# AVX-512. oneDNN gets all of it. Without AVX-512, MKL is the faster of the two.
_USE_ONEDNN = _HAS_ONEDNN and _INSTRUCTIONS == "AVX512"


def dropout(x: Tensor, p: float) -> Tensor:
    """On a CPU, one 64-bit draw masks four values. Unlike torch's, it is alike in every build."""
    if p == 0:
        return x
    if x.device.type != "cpu":
        return functional.dropout(x, p)
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= round(p * 2**16) - 2**15
    return x * keep.view(torch.uint8).to(x.dtype).mul_(1 / (1 - p))


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Grid,
    scaling: float,
    **options: Any,
) -> tuple[Tensor, None]:
    """Attention within each sentence of a packed row, (1, heads, T, d). Nothing else pads."""
    grid = attention_mask

    def pad(x: Tensor) -> Tensor:  # → (B, heads, L, d)
        return (
            x[0]
            .transpose(0, 1)
            .index_select(0, grid.index.flatten())
            .unflatten(0, grid.index.shape)
            .transpose(1, 2)
        )

    scores = pad(query * scaling) @ pad(key).transpose(2, 3)
    scores = scores + torch.where(grid.filled, 0.0, -torch.inf)[:, None, None, :]
    mixed = dropout(scores.softmax(-1), options.get("dropout", 0.0)) @ pad(value)
    slots = functional.pad(
        grid.slots, (0, query.shape[2] - len(grid.slots))
    )  # the row may end in idle tokens
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, slots)[
        None
    ], None  # (1, T, heads, d)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(
        x, weight, bias, "none", [], ""
    )  # x @ weight.T + bias


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        gradient = gradients[0].contiguous()
        for_x, for_weight, for_bias = context.needs_input_grad
        return (
            _product(gradient, weight.T) if for_x else None,
            _product(gradient.T, x.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class Linear(nn.Linear):
    """A linear layer that multiplies with oneDNN where that is faster."""

    def forward(self, x: Tensor) -> Tensor:
        """x @ weight.T + bias."""
        if not (_USE_ONEDNN and x.is_cpu and x.dtype == torch.float32) or torch.is_autocast_enabled(
            "cpu"
        ):
            return super().forward(x)
        rows = x.reshape(-1, x.shape[-1])
        return _OneDnnLinear.apply(rows, self.weight, self.bias).unflatten(0, x.shape[:-1])


class Dropout(nn.Dropout):
    """A layer that calls `dropout`."""

    def forward(self, x: Tensor) -> Tensor:
        """Only in training."""
        return dropout(x, self.p) if self.training else x


def accelerate(model: nn.Module) -> None:
    """Switch a model's linear and dropout layers to the forms above, keeping their weights."""
    faster: dict[type, type[nn.Module]] = {nn.Linear: Linear, nn.Dropout: Dropout}
    for module in model.modules():
        module.__class__ = faster.get(type(module), type(module))

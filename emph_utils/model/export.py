"""Write a saved model as an ONNX graph, with all else that is needed to run it without torch."""

import json
import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from emph_utils import paths
from emph_utils._io.saved import EXPORT_FILE, EXPORT_VERSION, GRAPH_FILE, TOKENIZER_FILE, model_file
from emph_utils.corpus import load_sample
from emph_utils.errors import EmphError
from emph_utils.features import FEATURE_NAMES
from emph_utils.model._kernels import Linear
from emph_utils.model.checkpoint import load_model
from emph_utils.model.head import BIAS_POSITIONS, merge_layers
from emph_utils.model.network import Network

__all__ = ["export_model"]

_CALIBRATION_SENTENCES = 32
_SMOOTHING = 0.5  # the power of a dimension's peak that moves into the weights


class _Graph(nn.Module):
    """`Network` on sentences of one length. It gathers where `Head` scatters, as ONNX prefers."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.recipe, self.encoder, self.head = network.recipe, network.encoder, network.head
        for module in self.modules():
            if type(module) is Linear:
                module.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(
        self, ids: Tensor, types: Tensor, subwords: Tensor, positions: Tensor, features: Tensor
    ) -> Tensor:
        """Each of W words' scores. `subwords` is (W, K): places among all the tokens, or -1."""
        head, states = self.head, self.encoder.rectangle(ids, types)
        filled = subwords >= 0
        shares = filled.float() / filled.float().sum(1, keepdim=True)
        merged = merge_layers(states, self.recipe.merge)
        x = functional.embedding(subwords.clamp(min=0), merged) * filled[..., None]  # (W, K, E)
        if head.kernel is not None:
            pairs = torch.cat([x, functional.pad(x, (0, 0, 0, 1))[:, 1:]], dim=2)
            first = torch.arange(filled.shape[1]) == 0  # a lone subword's neighbour is zero
            used = (functional.pad(subwords, (0, 1), value=-1)[:, 1:] >= 0) | first
            x = head.kernel(pairs).masked_fill(~used[..., None], -torch.inf).amax(1, keepdim=True)
        elif self.recipe.fusion == "average":
            x = (x * shares[..., None]).sum(1, keepdim=True)
        if self.recipe.lexical_features:
            x = torch.cat([x, features[:, None].expand(-1, x.shape[1], -1)], dim=2)
        # Not as a product, so that int8 leaves this layer alone
        logits = (x * head.output.weight).sum(2)
        if head.position_bias is None:
            logits = logits + head.output.bias
        else:
            logits = logits + head.position_bias[positions.clamp(max=BIAS_POSITIONS - 1), None]
        return (logits.sigmoid() * shares).sum(1)


def export_model(out: Path | str, model: Path | str | None = None, *, int8: bool = False) -> None:
    """Write the folder `out`, as `emph export` does. By default, of the shipped model."""
    out, source = Path(out).expanduser(), model_file(model or paths.DEFAULT_MODEL)
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise EmphError(f"{out} already exists; choose a new or empty folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    nearby = out if out.exists() else out.parent
    with TemporaryDirectory(prefix=".emph-export-", dir=nearby) as made:
        network, folder = load_model(source), Path(made)
        weights = f"{GRAPH_FILE}.data"  # apart, they are mapped into memory, and may pass 2 GB
        with _quietly():
            if int8:
                _smooth(network)
                _save_int8(_trace(network), folder / GRAPH_FILE)
            else:
                graph = _trace(network)
                onnx.save(graph, folder / GRAPH_FILE, save_as_external_data=True, location=weights)
        network.input_format.tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))
        about = {
            "format_version": EXPORT_VERSION,
            "precision": "int8" if int8 else "float32",
            "max_tokens": network.encoder.max_tokens,
            "softmax_labels": network.recipe.softmax_labels,
            "layout": asdict(network.input_format._layout),
        }
        (folder / EXPORT_FILE).write_text(json.dumps(about), "utf-8")
        out.mkdir(exist_ok=True)
        shutil.copymode(folder / EXPORT_FILE, folder / weights)  # onnx may make it private
        for name in (weights, GRAPH_FILE, TOKENIZER_FILE, EXPORT_FILE):  # the last marks it whole
            (folder / name).rename(out / name)


def _trace(network: Network) -> Any:
    encoded = network.encode(["Grand", "opening", "today"])
    example = {
        "ids": torch.tensor([encoded.ids] * 2),
        "types": torch.tensor([encoded.types] * 2),
        "subwords": torch.tensor([[1, -1, -1]] * 4),
        "positions": torch.arange(4),
        "features": torch.zeros(4, len(FEATURE_NAMES)),
    }
    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 1: free}] * 3 + [{0: free}] * 2
    try:
        program = torch.onnx.export(
            _Graph(network).eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=["scores"],
            dynamic_shapes=tuple(shapes),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise EmphError(f"torch cannot export {network.recipe.backbone}: {cause}") from error
    assert program is not None
    graph = program.model_proto
    for part in (*graph.graph.node, *graph.graph.value_info):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    return graph


@torch.no_grad()
def _smooth(network: Network) -> None:
    """Shrink each linear layer's outsized inputs, and grow their weights to match.

    The products stay the same. Without this, a few dimensions would set int8's step for all the
    others (SmoothQuant: Xiao and colleagues, 2023). The peaks are those on our own sample.
    """
    peaks: dict[Any, Tensor] = {}

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        peak = inputs[0].abs().flatten(0, -2).amax(0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    layers = [module for module in network.encoder.modules() if isinstance(module, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(watch) for layer in layers]
    for sentence in load_sample().train[:_CALIBRATION_SENTENCES]:
        encoded, room = network.encode(sentence.words), network.encoder.max_tokens
        ids, types = torch.tensor([[encoded.ids[:room]], [encoded.types[:room]]])
        network.eval().encoder.rectangle(ids, types)
    for hook in hooks:
        hook.remove()
    for layer, peak in peaks.items():
        scale = (peak / peak.median().clamp(min=1e-3)).clamp(min=1) ** _SMOOTHING
        layer.weight = nn.Parameter(layer.weight * scale, requires_grad=False)
        layer.register_buffer("shrink", 1 / scale)
        layer.register_forward_pre_hook(lambda layer, inputs: inputs[0] * layer.shrink)


def _save_int8(graph: Any, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    graph.graph.ClearField("value_info")  # the quantiser infers shapes of its own
    # With all 8 bits of the weights, products overflow on an x86 processor without VNNI.
    options = {"per_channel": True, "reduce_range": True, "use_external_data_format": True}
    quantize_dynamic(graph, path, op_types_to_quantize=["MatMul"], **options)


@contextmanager
def _quietly() -> Iterator[None]:
    """The libraries log a line for each layer, and warn of operators that no encoder uses."""
    level, handler = logging.root.manager.disable, logging.NullHandler()
    logging.disable(logging.WARNING)
    logging.root.addHandler(handler)  # or the quantiser's import would set up the caller's logging
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(level)

"""The benchmark's peers: FPAI on the stock padded model, with the best settings that we know."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.trainer_pt_utils import get_length_grouped_indices

from emph_utils.model.training import Example
from emph_utils.recipes import Recipe

Batches = Sequence[Sequence[Example]]


class StockFpai(nn.Module):
    """FPAI's model as one would write it on transformers."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            recipe.backbone,
            dtype=torch.float32,
            attn_implementation="sdpa",
            add_pooling_layer=False,
        )
        self.layers = recipe.layers
        self.head = nn.Sequential(
            nn.Dropout(recipe.dropout), nn.Linear(self.encoder.config.hidden_size, 1)
        )

    def forward(
        self, ids: Tensor, mask: Tensor, fusion: Tensor, labels: Tensor
    ) -> dict[str, Tensor]:
        """The loss, in the form that Trainer wants."""
        states = self.encoder(ids, mask, output_hidden_states=True).hidden_states
        words = fusion @ (sum(states[n] for n in self.layers) / len(self.layers))
        logits, real = self.head(words)[..., 0].float(), (labels >= 0).float()
        # Cross-entropy is the KL loss plus a constant.
        losses = functional.binary_cross_entropy_with_logits(logits, labels, real, reduction="none")
        return {"loss": losses.sum() / real.sum()}


def pad(examples: Sequence[Example], least: int = 0) -> dict[str, Tensor]:
    """A batch, padded to its longest sentence or to `least` tokens."""
    width, words = (
        max(least, *(len(e.ids) for e, _ in examples)),
        max(len(e.words) for e, _ in examples),
    )
    ids, mask = (
        torch.ones(len(examples), width, dtype=torch.long),
        torch.zeros(len(examples), width),
    )
    fusion, labels = torch.zeros(len(examples), words, width), -torch.ones(len(examples), words)
    for n, (encoded, targets) in enumerate(examples):
        ids[n, : len(encoded.ids)], mask[n, : len(encoded.ids)] = torch.tensor(encoded.ids), 1
        fusion[n, :, : len(encoded.ids)] = torch.arange(words)[:, None] == torch.tensor(
            encoded.owners
        )
        labels[n, : len(targets)] = torch.from_numpy(targets)
    return {
        "ids": ids,
        "mask": mask,
        "fusion": nn.functional.normalize(fusion, p=1, dim=2),
        "labels": labels,
    }


def grouped_batches(examples: Sequence[Example], size: int, count: int) -> Batches:
    """Some of the batches that Trainer's length grouping makes of an epoch, from short to long."""
    lengths = [len(encoded.ids) for encoded, _ in examples]
    order = get_length_grouped_indices(lengths, size, generator=torch.Generator().manual_seed(0))
    batches = [order[n : n + size] for n in range(0, len(order) - size + 1, size)]
    batches.sort(key=lambda batch: max(lengths[n] for n in batch))
    chosen = []
    for k in range(count):
        batch = batches[(2 * k + 1) * len(batches) // (2 * count)]
        chosen.append([examples[n] for n in batch])
    return chosen


def padded_loop(recipe: Recipe, width: int) -> Callable[[Batches], float]:
    """As the paper does it. Returns a function from batches to seconds."""
    model = StockFpai(recipe).train()
    optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate)

    def run(batches: Batches) -> float:
        started = time.perf_counter()
        for batch in batches:
            model(**pad(batch, width))["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
        return time.perf_counter() - started

    return run


def stock_trainer(recipe: Recipe, precision: str = "float32") -> Callable[[Batches], float]:
    """Fused Adam, with no clipping, logging or saving. Set-up is not timed, and Adam is kept."""
    model = StockFpai(recipe)
    optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate, fused=True)

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_: object, **__: object) -> None:
            self.started = time.perf_counter()

        def on_epoch_end(self, *_: object, **__: object) -> None:
            self.seconds = time.perf_counter() - self.started

    def run(batches: Batches) -> float:
        clock = Clock()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            arguments = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=1,  # each item is a whole batch
                num_train_epochs=1,
                lr_scheduler_type="constant",
                max_grad_norm=0,
                save_strategy="no",
                logging_strategy="no",
                report_to="none",
                disable_tqdm=True,
                remove_unused_columns=False,
                use_cpu=True,
                bf16=precision == "bfloat16",
            )
            transformers.Trainer(
                model,
                arguments,
                lambda items: pad(items[0]),
                batches,
                callbacks=[clock],
                optimizers=(optimizer, None),
            ).train()
        return clock.seconds

    return run


def stock_pipeline(backbone: str) -> Any:
    """Raw text to a score for each subword. The head is untrained, which costs the same."""
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        backbone, dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
    return transformers.pipeline(
        "token-classification", model=model, tokenizer=tokenizer, device="cpu"
    )

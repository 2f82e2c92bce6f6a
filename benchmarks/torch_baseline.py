"""The model and update of `configs/base.yaml` in plain PyTorch, on packed rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

PADDING = -100  # A label that cross_entropy ignores.


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.pair, self.output = (nn.Linear(width, size) for size in (width, 2 * width, width))

    def forward(self, x, mask, memory=None):
        x = self.norm(x)
        parts = self.query(x), *self.pair(x if memory is None else memory).chunk(2, 2)
        heads = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.output(functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, hp: dict, is_decoder: bool) -> None:
        super().__init__()
        width, inner, heads = hp["hid_size"], hp["ff_size"], hp["num_heads"]
        self.own, self.cross = Attention(width, heads), Attention(width, heads) if is_decoder else None
        self.ffn = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))
        self.dropout = nn.Dropout(hp["res_dropout"])

    def forward(self, x, mask, *source):
        x = x + self.dropout(self.own(x, mask))
        x = x + self.dropout(self.cross(x, *source)) if self.cross else x
        return x + self.dropout(self.ffn(x))


class Transformer(nn.Module):
    def __init__(self, hp: dict, words: int, longest: int) -> None:
        super().__init__()
        self.hp, width = hp, hp["hid_size"]
        self.table = nn.Parameter(torch.randn(words, width) * width**-0.5)
        self.stacks = nn.ModuleList(nn.ModuleList(Layer(hp, side) for _ in range(hp["num_layers"])) for side in (0, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.stacks)
        angles = torch.arange(longest)[:, None] * torch.logspace(0, -4, width // 2)
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1))

    def stack(self, side: int, ids, positions, *context):
        x = functional.embedding(ids, self.table) * self.hp["hid_size"] ** 0.5 + self.sinusoids[positions]
        x = functional.dropout(x, self.hp["res_dropout"])
        for layer in self.stacks[side]:
            x = layer(x, *context)
        return self.norms[side](x)

    def forward(self, source, target):
        """The mean loss. A side is [3, rows, length]: ids, positions, and examples' numbers with 0 for padding."""

        def same(queries, keys):
            return queries[2][:, None, :, None] == keys[2][:, None, None, :]

        ids, positions, examples = target
        memory = self.stack(0, *source[:2], same(source, source))
        previous = ids.roll(1, 1) * (positions > 0)
        cross = same(target, source) | (examples == 0)[:, None, :, None]  # A query that sees nothing may give NaN.
        x = self.stack(1, previous, positions, same(target, target).tril(), cross, memory)
        logits, labels = functional.linear(x.flatten(0, 1), self.table), ids.masked_fill(examples == 0, PADDING)
        return functional.cross_entropy(logits, labels.flatten(), label_smoothing=self.hp["label_smoothing"])


def trainer(about: dict, batches: list[dict], device: str, compiled: bool) -> Callable[[int], torch.Tensor]:
    """A function that makes an update from the batch of that number, and returns the loss without waiting for it."""
    # Rows that no batch fills cost the exported step only attention, but would cost this model everything.
    rows = max(batch["1/examples"][batch["1/grid"]].any(1).sum() for batch in batches)

    def grids(batch: dict, side: int) -> torch.Tensor:
        tokens = np.stack([batch[f"{side}/{name}"] for name in ("ids", "positions", "examples")])
        return torch.tensor(tokens[:, batch[f"{side}/grid"][:rows]], dtype=torch.long, device=device).contiguous()

    sides = [(grids(batch, 0), grids(batch, 1)) for batch in batches]
    sizes = [int(np.prod(about["state"][name][0])) for name in about["weights"]]
    words, longest = about["state"][about["weights"][0]][0][0], max(source.shape[2] for source, _ in sides)
    model = Transformer(about["hp"], words, longest).to(device)
    weights = list(model.parameters())
    if (size := sum(weight.numel() for weight in weights)) != sum(sizes):
        raise SystemExit(f"the baseline has {size:,} weights but the export {sum(sizes):,}; keep base's architecture")
    average = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.AdamW(weights, about["updates"][-1]["rates"][0], (0.9, 0.98), fused=True)
    forward = torch.compile(model, dynamic=False) if compiled else model

    def update(number: int) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=about["precision"] != "float32"):
            loss = forward(*sides[number])
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if average_rate := about["updates"][number]["rates"][1]:
            with torch.no_grad():
                torch._foreach_lerp_(average, weights, average_rate)
        return loss.detach()

    return update

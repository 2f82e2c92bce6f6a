"""An exported model and its update in plain PyTorch, on packed rows: pre-norm layers with one table for all words."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

PADDING = -100  # A label that cross_entropy ignores.


def sinusoids(longest: int, width: int, base: float) -> torch.Tensor:
    angles = torch.arange(longest)[:, None] * base ** (-torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)


def rotate(x, rotation):
    sin, cos = rotation[:, None].to(x.dtype).chunk(2, 3)
    first, second = x.chunk(2, 3)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], 3)


class Attention(nn.Module):
    def __init__(self, hp: dict) -> None:
        super().__init__()
        width = hp["hid_size"]
        self.heads = hp["num_heads"]
        self.norm = nn.LayerNorm(width)
        sizes = (width, 2 * width, width)
        self.query, self.pair, self.output = (nn.Linear(width, size, hp["dense_bias"]) for size in sizes)

    def forward(self, x, mask, memory=None, rotation=None):
        x = self.norm(x)
        parts = self.query(x), *self.pair(x if memory is None else memory).chunk(2, 2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        if rotation is not None:
            query, key = rotate(query, rotation), rotate(key, rotation)
        return self.output(functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2))


class SwiGLU(nn.Module):
    def forward(self, x):
        gate, value = x.chunk(2, -1)
        return functional.silu(gate) * value


class Layer(nn.Module):
    def __init__(self, hp: dict, is_decoder: bool) -> None:
        super().__init__()
        width, inner, bias = hp["hid_size"], hp["ff_size"], hp["dense_bias"]
        is_gated = hp["ffn_type"] == "swiglu"
        self.own = Attention(hp)
        self.cross = Attention(hp) if is_decoder else None
        expand = nn.Linear(width, 2 * inner if is_gated else inner, bias)
        activation = SwiGLU() if is_gated else nn.ReLU()
        self.ffn = nn.Sequential(nn.LayerNorm(width), expand, activation, nn.Linear(inner, width, bias))
        self.dropout = nn.Dropout(hp["res_dropout"])

    def forward(self, x, rotation, mask, *source):
        x = x + self.dropout(self.own(x, mask, rotation=rotation))
        x = x + self.dropout(self.cross(x, *source)) if self.cross else x
        return x + self.dropout(self.ffn(x))


class Transformer(nn.Module):
    def __init__(self, hp: dict, words: int, longest: int) -> None:
        super().__init__()
        self.hp = hp
        width = hp["hid_size"]
        self.table = nn.Parameter(torch.randn(words, width) * width**-0.5)
        depths = [hp.get(f"num_layers_{stack}") or hp["num_layers"] for stack in ("enc", "dec")]
        self.stacks = nn.ModuleList(nn.ModuleList(Layer(hp, side) for _ in range(depths[side])) for side in (0, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.stacks)
        self.register_buffer("sinusoids", sinusoids(longest, width, 1e4))
        base = hp["rotary_base"]
        self.register_buffer("rotations", sinusoids(longest, width // hp["num_heads"], base) if base else None)

    def stack(self, side: int, ids, positions, *context):
        x = functional.embedding(ids, self.table) * self.hp["hid_size"] ** 0.5 + self.sinusoids[positions]
        x = functional.dropout(x, self.hp["res_dropout"])
        rotation = None if self.rotations is None else self.rotations[positions]
        for layer in self.stacks[side]:
            x = layer(x, rotation, *context)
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


def optimizers_of(model: Transformer, kind: str, rate: float) -> list[torch.optim.Optimizer]:
    """PyTorch's own optimizers: fused AdamW, and with `muon` its Muon for the dense layers."""
    kernels = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear) and kind == "muon"]
    others = [weight for weight in model.parameters() if all(weight is not kernel for kernel in kernels)]
    optimizers = [torch.optim.AdamW(others, rate, (0.9, 0.98), fused=True)]
    if kernels:
        optimizers.append(torch.optim.Muon(kernels, rate, adjust_lr_fn="match_rms_adamw"))
    return optimizers


def trainer(about: dict, batches: list[dict], device: str, mode: str) -> Callable[[int], torch.Tensor]:
    """A function that makes an update from the batch of that number, and returns the loss without waiting for it.

    The `mode` is `eager`, or one of `torch.compile`'s.
    """
    # Rows that no batch fills cost the exported step only attention, but would cost this model everything.
    rows = {}
    for batch in batches:
        length = batch["1/grid"].shape[1]
        rows[length] = max(rows.get(length, 0), batch["1/examples"][batch["1/grid"]].any(1).sum())

    def grids(batch: dict, side: int) -> torch.Tensor:
        tokens = np.stack([batch[f"{side}/{name}"] for name in ("ids", "positions", "examples")])
        grid = batch[f"{side}/grid"]
        return torch.tensor(tokens[:, grid[: rows[grid.shape[1]]]], dtype=torch.long, device=device).contiguous()

    sides = [(grids(batch, 0), grids(batch, 1)) for batch in batches]
    sizes = [int(np.prod(about["state"][name][0])) for name in about["weights"]]
    words = about["state"][about["weights"][0]][0][0]
    model = Transformer(about["hp"], words, max(rows)).to(device)
    weights = list(model.parameters())
    if (size := sum(weight.numel() for weight in weights)) != sum(sizes):
        raise SystemExit(f"the baseline has {size:,} weights but the export {sum(sizes):,}; use a shipped config")
    average = [weight.detach().clone() for weight in weights]
    optimizers = optimizers_of(model, about["optimizer"], about["updates"][-1]["rates"][0])
    forward = model if mode == "eager" else torch.compile(model, dynamic=False, mode=mode)

    def update(number: int) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=about["precision"] != "float32"):
            loss = forward(*sides[number])
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if average_rate := about["updates"][number]["rates"][1]:
            with torch.no_grad():
                torch._foreach_lerp_(average, weights, average_rate)
        return loss.detach()

    return update

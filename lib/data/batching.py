"""Batch makers. Each cuts a window of examples, given as lengths [sides, examples], into batches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..settings.training import BatchSettings
from .ragged import Array


def fill(order: Array, sizes: Array, budget: int, most: int = 0) -> list[Array]:
    """Cuts `order` greedily, so that examples x largest size stays within `budget`."""
    sizes = sizes[order]
    batches, start = [], 0
    while start < len(order):
        ahead = sizes[start : start + min(most or budget, budget // sizes[start])]
        cost = np.maximum.accumulate(ahead) * np.arange(1, len(ahead) + 1)
        end = start + max(1, int(np.searchsorted(cost, budget, "right")))
        batches.append(order[start:end])
        start = end
    return batches


def by_size(sizes: Array, budget: int, most: int = 0, descending: bool = False) -> list[Array]:
    return fill(np.argsort(-sizes if descending else sizes, kind="stable"), sizes, budget, most)


def _adaptive_windowed(lengths: Array, s: BatchSettings, is_odd: bool) -> list[Array]:
    sizes = np.maximum(s.maxlen_min, -(-lengths.max(axis=0) // s.maxlen_quant) * s.maxlen_quant)
    return by_size(sizes, s.batch_len, s.batch_size_max, descending=is_odd)


def _adaptive(lengths: Array, s: BatchSettings, is_odd: bool) -> list[Array]:
    return by_size(lengths.max(axis=0), s.batch_len, s.batch_size_max, is_odd and s.split_alterate)


def _adaptive_split2d(lengths: Array, s: BatchSettings, is_odd: bool) -> list[Array]:
    lead, other = (lengths[0], lengths[-1]) if s.lead_inp_len else (lengths[-1], lengths[0])
    sizes = lengths.max(axis=0)
    rough = by_size(lead, s.batch_len, s.batch_size_max)
    batches = []
    for start in range(0, len(rough), s.split_chunk_count):
        group = np.concatenate(rough[start : start + s.split_chunk_count])
        batches += fill(group[np.argsort(other[group], kind="stable")], sizes, s.batch_len, s.batch_size_max)
    return batches


def _simple(lengths: Array, s: BatchSettings, is_odd: bool) -> list[Array]:
    size = min(s.batch_size, s.batch_size_max or s.batch_size)
    return np.split(np.arange(lengths.shape[1]), range(size, lengths.shape[1], size))


def _single_example(lengths: Array, s: BatchSettings, is_odd: bool) -> list[Array]:
    return list(np.arange(lengths.shape[1])[:, None])


def _packed(lengths: Array, s: BatchSettings, is_odd: bool) -> list[Array]:
    totals = np.cumsum(np.pad(lengths, ((0, 0), (1, 0))), axis=1)
    batches, start = [], 0
    while start < lengths.shape[1]:
        end = min(int(np.searchsorted(side, side[start] + s.batch_len, "right")) - 1 for side in totals)
        end = max(start + 1, min(end, start + (s.batch_size_max or end)))
        batches.append(np.arange(start, end))
        start = end
    return batches


@dataclass(frozen=True)
class Maker:
    cut: Callable[[Array, BatchSettings, bool], list[Array]]
    own_settings: tuple[str, ...] = ()
    carries: bool = True  # A window's last batch, which has room left, joins the next window.
    shuffles_window: bool = False

    @property
    def has_budget(self) -> bool:
        return "batch_len" in self.own_settings

    def window(self, settings: BatchSettings) -> int:
        return settings.split_len if "split_len" in self.own_settings else settings.shuffle_len


_SORTING = ("batch_len", "split_len")
MAKERS = {
    "adaptive_windowed": Maker(_adaptive_windowed, (*_SORTING, "maxlen_min", "maxlen_quant"), shuffles_window=True),
    "adaptive": Maker(_adaptive, (*_SORTING, "split_alterate", "batch_shuffle_len"), carries=False),
    "adaptive_split2d": Maker(
        _adaptive_split2d, (*_SORTING, "split_chunk_count", "lead_inp_len", "batch_shuffle_len"), carries=False
    ),
    "simple": Maker(_simple, ("batch_size",)),
    "single_example": Maker(_single_example, carries=False),
    "packed": Maker(_packed, ("batch_len",)),
}


def idle_settings(settings: BatchSettings) -> list[str]:
    """The settings that were changed, but belong to another batch maker."""
    others = {name for maker in MAKERS.values() for name in maker.own_settings}
    others -= set(MAKERS[settings.batch_maker].own_settings)
    return sorted(name for name in others if getattr(settings, name) != getattr(BatchSettings, name))


def group_by_cost(costs: Array, rng: np.random.Generator) -> Array:
    """An order in which neighbours cost about the same: groups of alike batches, at random.

    A group's size is a power of two, so that it suits the usual numbers of ranks without knowing them.
    """
    size = 1 << max(0, int(np.log2(np.sqrt(len(costs)) / 1.5)))
    mixed = rng.permutation(len(costs))
    grouped, spare = np.split(mixed, [len(costs) - len(costs) % size])
    groups = grouped[np.argsort(costs[grouped], kind="stable")].reshape(-1, size)
    return np.concatenate([rng.permuted(rng.permutation(groups), axis=1).ravel(), spare])

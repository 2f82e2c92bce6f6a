"""Defines the batch makers, each of which cuts a window of examples into batches.

A maker gets the examples' lengths [sides, examples], and returns for each batch the indices of its examples.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..settings.training import BatchSettings
from .ragged import Array

_GROUP_SIZE_DIVISOR = 1.5  # Groups of alike batches are smaller than the root of the number of batches by this.


def _cut_in_order(order: Array, sizes: Array, budget: int, max_examples: int = 0) -> list[Array]:
    """Cuts `order` [examples] greedily, so that a batch's examples times its largest size stay within `budget`.

    An example that is over the budget gets a batch to itself. A `max_examples` of 0 sets no limit.
    """
    sizes = sizes[order]
    batches = []
    start = 0
    while start < len(order):
        ahead = sizes[start : start + min(max_examples or budget, budget // sizes[start])]
        cost = np.maximum.accumulate(ahead) * np.arange(1, len(ahead) + 1)
        end = start + max(1, int(np.searchsorted(cost, budget, "right")))
        batches.append(order[start:end])
        start = end
    return batches


def by_size(sizes: Array, budget: int, max_examples: int = 0, descending: bool = False) -> list[Array]:
    """Sorts examples by their `sizes` [examples], and returns the indices of each batch that fits the `budget`."""
    return _cut_in_order(np.argsort(-sizes if descending else sizes, kind="stable"), sizes, budget, max_examples)


def _adaptive_windowed(lengths: Array, settings: BatchSettings, is_odd_window: bool) -> list[Array]:
    """Batches by rounded size, so that examples of nearly the same size stay in random order."""
    rounded_up = -(-lengths.max(axis=0) // settings.maxlen_quant) * settings.maxlen_quant
    sizes = np.maximum(settings.maxlen_min, rounded_up)
    return by_size(sizes, settings.batch_len, settings.batch_size_max, descending=is_odd_window)


def _adaptive(lengths: Array, settings: BatchSettings, is_odd_window: bool) -> list[Array]:
    descending = is_odd_window and settings.split_alterate
    return by_size(lengths.max(axis=0), settings.batch_len, settings.batch_size_max, descending)


def _adaptive_split2d(lengths: Array, settings: BatchSettings, is_odd_window: bool) -> list[Array]:
    """Sorts by one side, and then sorts each group of `split_chunk_count` batches again by the other."""
    lead = lengths[0] if settings.lead_inp_len else lengths[-1]
    other = lengths[-1] if settings.lead_inp_len else lengths[0]
    sizes = lengths.max(axis=0)
    rough = by_size(lead, settings.batch_len, settings.batch_size_max)
    batches = []
    for start in range(0, len(rough), settings.split_chunk_count):
        group = np.concatenate(rough[start : start + settings.split_chunk_count])
        order = group[np.argsort(other[group], kind="stable")]
        batches += _cut_in_order(order, sizes, settings.batch_len, settings.batch_size_max)
    return batches


def _simple(lengths: Array, settings: BatchSettings, is_odd_window: bool) -> list[Array]:
    size = min(settings.batch_size, settings.batch_size_max or settings.batch_size)
    return np.split(np.arange(lengths.shape[1]), range(size, lengths.shape[1], size))


def _single_example(lengths: Array, settings: BatchSettings, is_odd_window: bool) -> list[Array]:
    return list(np.arange(lengths.shape[1])[:, None])


def _packed(lengths: Array, settings: BatchSettings, is_odd_window: bool) -> list[Array]:
    """Fills batches in the given order, with at most `batch_len` real tokens on each side."""
    totals = np.cumsum(np.pad(lengths, ((0, 0), (1, 0))), axis=1)
    batches = []
    start = 0
    while start < lengths.shape[1]:
        end = min(int(np.searchsorted(side, side[start] + settings.batch_len, "right")) - 1 for side in totals)
        if settings.batch_size_max:
            end = min(end, start + settings.batch_size_max)
        end = max(start + 1, end)
        batches.append(np.arange(start, end))
        start = end
    return batches


@dataclass(frozen=True)
class Maker:
    """A batch maker: its function `cut`, the settings that it reads, and how the stream treats its windows."""

    cut: Callable[[Array, BatchSettings, bool], list[Array]]
    own_settings: tuple[str, ...] = ()
    carries: bool = True  # A window's last batch, which has room left, joins the next window.
    shuffles_window: bool = False  # The batches of each window are put in random order.

    @property
    def has_budget(self) -> bool:
        """Whether `batch_len` limits this maker's batches."""
        return "batch_len" in self.own_settings

    def window(self, settings: BatchSettings) -> int:
        """Returns how many examples this maker cuts at a time."""
        return settings.split_len if "split_len" in self.own_settings else settings.shuffle_len


_SORTING_SETTINGS = ("batch_len", "split_len")
MAKERS = {
    "adaptive_windowed": Maker(
        _adaptive_windowed, (*_SORTING_SETTINGS, "maxlen_min", "maxlen_quant"), shuffles_window=True
    ),
    "adaptive": Maker(_adaptive, (*_SORTING_SETTINGS, "split_alterate", "batch_shuffle_len"), carries=False),
    "adaptive_split2d": Maker(
        _adaptive_split2d, (*_SORTING_SETTINGS, "split_chunk_count", "lead_inp_len", "batch_shuffle_len"), carries=False
    ),
    "simple": Maker(_simple, ("batch_size",)),
    "single_example": Maker(_single_example, carries=False),
    "packed": Maker(_packed, ("batch_len",)),
}


def idle_settings(settings: BatchSettings) -> list[str]:
    """Returns the names of the settings that were changed, but belong to another batch maker."""
    others = {name for maker in MAKERS.values() for name in maker.own_settings}
    others -= set(MAKERS[settings.batch_maker].own_settings)
    return sorted(name for name in others if getattr(settings, name) != getattr(BatchSettings, name))


def group_by_cost(costs: Array, rng: np.random.Generator) -> Array:
    """Returns an order [batches] in which neighbours have about the same `costs` [batches].

    It consists of groups of alike batches, in random order. A group's size is a power of two, so that it suits the
    usual numbers of ranks without knowing them.
    """
    largest_size = np.sqrt(len(costs)) / _GROUP_SIZE_DIVISOR
    size = 1 << max(0, int(np.log2(largest_size)))
    mixed = rng.permutation(len(costs))
    grouped, spare = np.split(mixed, [len(costs) - len(costs) % size])
    groups = grouped[np.argsort(costs[grouped], kind="stable")].reshape(-1, size)
    return np.concatenate([rng.permuted(rng.permutation(groups), axis=1).ravel(), spare])

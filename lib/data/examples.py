"""Defines what the stream of batches draws from: the lines of a corpus, or a weighted mixture of corpora."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np

from ..settings.data import MAX_CORPORA
from .ragged import Array, Batch, Ragged, offsets
from .shuffle import permute, scramble

_NAMES_PER_CORPUS = 1 << 40
_DISTINCT_PASSES = 1 << 12  # A mixture's names repeat after so many passes over a corpus, in order to fit in 64 bits.


class Examples(Protocol):
    """The training examples of a run, as the stream of batches sees them.

    A *place* is a number in `range(len(self))`, which is what gets shuffled. A *name* is the number that finds an
    example and seeds its dropout; for a plain corpus it is the line's index.

    To change examples from epoch to epoch, as augmentation does, write an `Examples` that wraps another. Its changes
    may depend only on a seed, the epoch and the name: the stream asks for lengths well before it takes a batch, from
    another thread, and again after resuming. Wrap each corpus and not their `Mixture`, whose `take` reorders.
    """

    def __len__(self) -> int:
        """Returns the number of examples in an epoch, which is the same for all epochs."""

    def names(self, places: Array, epoch: int) -> Array:
        """Returns the names [examples] of the examples at these `places` [examples]."""

    def lengths_of(self, names: Array, epoch: int) -> Array:
        """Returns the lengths [sides, examples] that `take` gives in this epoch. Batches are cut by them."""

    def take(self, names: Array, epoch: int) -> Batch:
        """Returns the examples as they are in this epoch. A mixture groups them by corpus; others keep their order."""


@dataclass(frozen=True)
class Lines:
    """The `Examples` of one corpus: each kept line is an example, and is the same in every epoch."""

    sides: tuple[Ragged, ...]
    kept: Array  # [examples]: the indices of the lines that are trained on.

    def __len__(self) -> int:
        return len(self.kept)

    def names(self, places: Array, epoch: int) -> Array:
        """Returns the line indices [examples] of the kept lines at these `places`."""
        return self.kept[places]

    def lengths_of(self, names: Array, epoch: int) -> Array:
        """Returns the lines' lengths with EOS, as [sides, examples]."""
        return np.stack([side.lengths_of(names) for side in self.sides])

    def take(self, names: Array, epoch: int) -> Batch:
        """Returns the lines as a batch, in the order of `names`."""
        return Batch(tuple(side.take(names) for side in self.sides), scramble(names))


class Mixture:
    """The `Examples` of several corpora. An epoch is as long as all of them together, and is divided by `weights`.

    Each corpus goes round and round one random order, from epoch to epoch, so all its examples come equally often.
    """

    def __init__(self, corpora: Sequence[Examples], weights: Sequence[float], seed: int) -> None:
        self.corpora = corpora
        self.seed = seed
        probs = np.array(weights) / sum(weights)
        total = sum(map(len, corpora))
        self.quotas = np.maximum(1, np.rint(probs * total)).astype(np.int64)  # [corpora]: examples in an epoch.
        self._first_places = offsets(self.quotas)

    def __len__(self) -> int:
        return int(self._first_places[-1])

    def names(self, places: Array, epoch: int) -> Array:
        """Returns names [examples] that combine the pass over a corpus, the corpus, and the example's name in it.

        The pass is there so that an example which is repeated within an epoch has other dropout each time.
        """
        corpus_indices = np.searchsorted(self._first_places, places, "right") - 1
        names = np.empty_like(places)
        for index in np.unique(corpus_indices).tolist():
            corpus = self.corpora[index]
            is_own = corpus_indices == index
            drawn_before = epoch * self.quotas[index] + places[is_own] - self._first_places[index]
            passes, own_places = np.divmod(drawn_before, len(corpus))
            # MAX_CORPORA serves here only to set this order's seed apart from those of the epochs.
            own_names = corpus.names(permute(own_places, len(corpus), self.seed, index, MAX_CORPORA), epoch)
            names[is_own] = (passes % _DISTINCT_PASSES * MAX_CORPORA + index) * _NAMES_PER_CORPUS + own_names
        return names

    def lengths_of(self, names: Array, epoch: int) -> Array:
        """Returns the lengths [sides, examples], in the order of `names`."""
        groups = self._by_corpus(names)
        lengths = [corpus.lengths_of(names[index] % _NAMES_PER_CORPUS, epoch) for corpus, index in groups]
        grouped_order = np.concatenate([index for _, index in groups])
        return np.concatenate(lengths, axis=1)[:, np.argsort(grouped_order)]

    def take(self, names: Array, epoch: int) -> Batch:
        """Returns the examples as a batch, grouped by corpus."""
        groups = self._by_corpus(names)
        batches = [corpus.take(names[index] % _NAMES_PER_CORPUS, epoch) for corpus, index in groups]
        grouped_names = np.concatenate([names[index] for _, index in groups])
        return replace(Batch.join(batches), keys=scramble(grouped_names))

    def order_of_take(self, names: Array) -> Array:
        """Returns for each example that `take` gives its index in `names`."""
        return np.concatenate([index for _, index in self._by_corpus(names)])

    def _by_corpus(self, names: Array) -> list[tuple[Examples, Array]]:
        """Returns each corpus that occurs in `names`, with the indices at which it does."""
        corpus_indices = names // _NAMES_PER_CORPUS % MAX_CORPORA
        present = np.unique(corpus_indices).tolist()
        return [(self.corpora[index], np.flatnonzero(corpus_indices == index)) for index in present]


def take_batches(examples: Examples, batches: Sequence[Array], epoch: int) -> list[Batch]:
    """Returns what `examples.take` gives for each batch's names, from one call, whose fixed cost may be high."""
    names = np.concatenate(batches)
    sizes = np.array([len(own) for own in batches])
    joined = examples.take(names, epoch)
    if isinstance(examples, Mixture):
        batch_numbers = np.repeat(np.arange(len(batches)), sizes)[examples.order_of_take(names)]
        joined = joined.take(np.argsort(batch_numbers, kind="stable"))
    return [_slice(joined, start, end) for start, end in pairwise(offsets(sizes).tolist())]


def _slice(batch: Batch, start: int, end: int) -> Batch:
    """Returns the examples from `start` to before `end`, without copying their ids."""
    sides = []
    for side in batch.sides:
        bounds = side.bounds[start : end + 1]
        sides.append(Ragged(side.ids[bounds[0] : bounds[-1]], bounds - bounds[0]))
    return Batch(tuple(sides), batch.keys[start:end], tuple(values[start:end] for values in batch.values))

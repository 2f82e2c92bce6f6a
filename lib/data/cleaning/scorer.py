"""Scores how well the sides of pairs explain each other, fast enough for every pair of a large corpus."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..aligner import Aligner
from ..ragged import Array, Ragged
from .columns import BIT, log_bits

SCORE_BIT = 1024  # Scores are whole numbers, and this one stands for a bit.
_ROWS = 4096  # The table has so many rows and columns at most. The first stands for padding and for unknown ids.
_LIFT_SCALE = 16  # The table holds lifts as whole numbers, so that their sums are exact.
_MAX_ENTRY = (1 << 16) - 1
_TRUST = 0.9  # Even a token that always had a partner in training may lack one in a free translation.
_PRIOR_TOKENS = 20  # They are counted with each pair, so that a short one stays near 0.
_MAX_LENGTH = 400  # The cost is quadratic, so longer pairs score 0.
_LENGTH_STEP = 4
_CELLS_AT_ONCE = 1 << 18


class _Side(NamedTuple):
    """What the table needs to know of the source's or the target's ids."""

    row_of_id: Array  # [ids]
    linked_share: Array  # [rows]: how often the token had a partner, which is about its mean lift beside any token.

    @staticmethod
    def of(counts: Array, links: Array) -> _Side:
        """Gives a row to the ids with the most `links`, which their `counts` of tokens have. Both are [ids]."""
        chosen = np.argsort(-links, kind="stable")[: min(_ROWS - 1, np.count_nonzero(links))]
        row_of_id = np.zeros(len(counts), np.int64)
        row_of_id[chosen] = np.arange(1, len(chosen) + 1)
        return _Side(row_of_id, np.minimum([0, *(links[chosen] / counts[chosen])], 1))

    def grid(self, lines: Ragged, index: Array) -> Array:
        """Returns the rows of the lines at `index` [pairs], padded to [length, pairs]."""
        lengths = lines.lengths_of(index)
        positions = np.arange(lengths.max())[:, None]
        ids = lines.ids.take(lines.bounds[index] + positions, mode="clip")
        return self.row_of_id.take(ids) * (positions < lengths)

    def evidence(self, grid: Array, sums: Array, other_lengths: Array) -> Array:
        """Adds up log p(token | other side) / p(token) in each line, from the table's `sums` [length, pairs]."""
        surplus = sums / (_LIFT_SCALE * other_lengths) - self.linked_share.take(grid)
        return log_bits(1 + _TRUST * surplus).sum(axis=0)


class Scorer:
    """An aligner's lifts as a dense table. A score is the log odds, for each token, that a pair is a translation.

    Tokens that the aligner does not know add nothing, so a pair of which it knows little scores about 0.
    """

    def __init__(self, sources: Ragged, targets: Ragged, source_voc_size: int, target_voc_size: int) -> None:
        aligner = Aligner.train(sources, targets)
        source_counts = np.bincount(sources.ids, minlength=source_voc_size)
        target_counts = np.bincount(targets.ids, minlength=target_voc_size)
        tokens = max(1, len(sources.ids) + len(targets.ids)) / 2
        links = aligner.lifts * source_counts[aligner.source_ids] * target_counts[aligner.target_ids] / tokens
        self._source = _Side.of(source_counts, np.bincount(aligner.source_ids, links, source_voc_size))
        self._target = _Side.of(target_counts, np.bincount(aligner.target_ids, links, target_voc_size))
        self._table = np.zeros((len(self._source.linked_share), len(self._target.linked_share)), np.uint16)
        places = (self._source.row_of_id[aligner.source_ids], self._target.row_of_id[aligner.target_ids])
        self._table[places] = np.minimum(np.rint(_LIFT_SCALE * aligner.lifts), _MAX_ENTRY)
        self._table[0] = 0
        self._table[:, 0] = 0

    def scores(self, sources: Ragged, targets: Ragged) -> Array:
        """Returns each pair's score, from both directions."""
        scores = np.zeros(len(sources), np.int16)
        for index in _batches(sources.lengths, targets.lengths):
            rows = self._source.grid(sources, index)
            columns = self._target.grid(targets, index)
            cells = self._table.take((rows * self._table.shape[1])[:, None] + columns)  # [source, target, pairs]
            source_lengths = sources.lengths_of(index)
            target_lengths = targets.lengths_of(index)
            backward = self._source.evidence(rows, cells.sum(axis=1, dtype=np.int32), target_lengths)
            forward = self._target.evidence(columns, cells.sum(axis=0, dtype=np.int32), source_lengths)
            scores[index] = SCORE_BIT // BIT * (backward + forward) // (source_lengths + target_lengths + _PRIOR_TOKENS)
        return scores


def _batches(source_lengths: Array, target_lengths: Array) -> Iterator[Array]:
    """Yields the indices of the pairs that get a score, in batches of similar lengths."""
    longer = np.maximum(source_lengths, target_lengths)
    is_scored = (np.minimum(source_lengths, target_lengths) > 0) & (longer <= _MAX_LENGTH)
    sizes = -(-longer // _LENGTH_STEP) * _LENGTH_STEP * is_scored
    for size in np.unique(sizes[is_scored]).tolist():
        index = np.flatnonzero(sizes == size)
        index = index[np.argsort(target_lengths[index] - source_lengths[index], kind="stable")]
        yield from np.array_split(index, -(-len(index) * size**2 // _CELLS_AT_ONCE))

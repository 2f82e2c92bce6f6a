"""Lays a batch out for the model.

Nearly all arithmetic is done token by token, so each side's tokens lie end to end, with no padding
between sentences. Only attention needs a rectangle. For it, examples are packed into the rows of a
grid, several to a row, and take the same place there on every side.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .ragged import Array, Batch, Ragged, WordSample, ranges
from .shuffle import scramble
from .voc import EOS

_TOKEN_UNIT = 64  # Token counts are multiples of this.
_LENGTH_UNIT = 8  # `BucketShapes` makes row lengths multiples of this.
_MIN_ROW_LENGTH = 64  # `FewShapes` has no shorter rows.


class Side(NamedTuple):
    """One side of a batch, as int32 arrays or tensors.

    There is always a padding token and an empty cell. Empty cells point at the one and padding tokens
    at the other, so that moving between the two layouts is a gather both forwards and backwards.
    """

    ids: Any  # [tokens]
    positions: Any  # [tokens]: place in the sentence.
    examples: Any  # [tokens]: the example's number from 1; 0 for padding.
    keys: Any  # [tokens]: seed for dropout, which so does not depend on the layout.
    cells: Any  # [tokens]: place in the flattened grid.
    grid: Any  # [rows, length]: the token in each cell.
    values: tuple[Any, ...] = ()  # Each is float32 [tokens]: one of `Batch.values` for the token's example, or 0.
    sample: WordSample | tuple[()] = ()  # The words of the training loss's softmax, if those are not all.
    batch_key: Any = ()  # A scalar: `Batch.key`, if there is one.


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def power_of_two(value: int) -> int:
    """Returns the smallest power of two that is at least `value`, which must be positive."""
    return 1 << (value - 1).bit_length()


def bucket_size(count: int) -> int:
    """Rounds up to 1, 2, ... 8, 10, 12, 14, 16, 20 and so on: four sizes to each doubling.

    oneDNN keeps about 0.6 MB of code for each shape of a matrix product that it has run, so a size that follows the
    input makes memory grow. Buckets add less than a quarter to any size, and there are only 40 up to 2,048.
    """
    return _round_up(count, max(1, power_of_two(count) // 8))


@dataclass(frozen=True)
class TightShapes:
    """Chooses the padded sizes of a batch's arrays. These suit the CPU, and pad little.

    There, a new token count costs a second of compiling and a new grid next to nothing.
    """

    def tokens(self, counts: list[int]) -> list[int]:
        """Returns each side's padded number of tokens: sixteen sizes to each doubling, at most."""
        return [_round_up(count, max(_TOKEN_UNIT, power_of_two(count) // 32)) for count in counts]

    def length(self, longest: int) -> int:
        """Returns the length of the grid's rows, given the size of the longest example."""
        return longest

    def rows(self, needed: int, length: int, tokens: int) -> int:
        """Returns the grid's number of rows, given how many are `needed`, their `length` and the padded `tokens`."""
        return needed


@dataclass(frozen=True)
class BucketShapes(TightShapes):
    """Keeps the grids few as well, so that scoring any amount of text takes bounded memory."""

    def length(self, longest: int) -> int:
        """Returns the bucket that holds the longest example."""
        return bucket_size(_round_up(longest, _LENGTH_UNIT))

    def rows(self, needed: int, length: int, tokens: int) -> int:
        """Returns the bucket that holds the `needed` rows."""
        return bucket_size(needed)


@dataclass(frozen=True)
class FewShapes(TightShapes):
    """Pads generously, for a step that is compiled whole, where each new shape costs many seconds."""

    budget: int = 0  # This is `batch_len`, or 0 if the batch maker has no budget.

    def tokens(self, counts: list[int]) -> list[int]:
        """Returns one size for all sides: just over the budget, or a power of two for a batch that exceeds it."""
        usual = _round_up(self.budget + 1, _TOKEN_UNIT)
        size = usual if max(counts) <= usual else power_of_two(max(counts))
        return [size] * len(counts)

    def length(self, longest: int) -> int:
        """Returns a power of two that holds the longest example."""
        return max(_MIN_ROW_LENGTH, power_of_two(longest))

    def rows(self, needed: int, length: int, tokens: int) -> int:
        """Returns enough rows for a quarter more cells than `tokens`, raised by half until the `needed` ones fit."""
        rows = tokens * 5 // (4 * length) + 1
        while rows < needed:
            rows += (rows + 1) // 2
        return rows


def pack(sizes: Array, length: int) -> Array:
    """Returns each example's first cell [examples] in a flattened grid with rows of that `length`.

    Again and again, a row takes the largest of the remaining `sizes` [examples] that still fits.
    """
    order = np.argsort(sizes, kind="stable")
    waiting = order.tolist()
    waiting_sizes = sizes[order].tolist()
    starts = [0] * len(waiting)
    row_end = length
    cell = 0
    while waiting:
        fitting = bisect_right(waiting_sizes, row_end - cell)
        if fitting:
            starts[waiting.pop(fitting - 1)] = cell
            cell += waiting_sizes.pop(fitting - 1)
        else:
            cell = row_end
            row_end += length
    return np.array(starts)


def lay_out(batch: Batch, shapes: TightShapes) -> tuple[Side, ...]:
    """Returns the arrays that a model takes for each side of the batch, padded as `shapes` says."""
    sizes = batch.sizes
    length = shapes.length(int(sizes.max()))
    starts = pack(sizes, length)
    tokens = shapes.tokens([len(side.ids) + 1 for side in batch.sides])
    needed_rows = int((starts + sizes).max()) // length + 1  # This leaves an empty cell, as the tokens leave a pad.
    rows = shapes.rows(needed_rows, length, max(tokens))
    sides = (_side(side, batch, starts, count, rows, length) for side, count in zip(batch.sides, tokens))
    return tuple(side._replace(sample=batch.samples.get(index, ())) for index, side in enumerate(sides))


def _side(side: Ragged, batch: Batch, starts: Array, tokens: int, rows: int, length: int) -> Side:
    """Lays out one side of the batch, given each example's first cell in `starts` [examples]."""

    def padded(values: Array, filler: int = 0, dtype: type = np.int32) -> Array:
        result: Array = np.full(tokens, filler, dtype)
        result[: len(values)] = values.astype(dtype)
        return result

    lengths = side.lengths
    examples = np.repeat(np.arange(len(side)), lengths)
    cells = ranges(starts, lengths)
    positions = cells - starts[examples]
    grid = np.full(rows * length, tokens - 1, np.int32)
    grid[cells] = np.arange(len(cells))
    return Side(
        ids=padded(side.ids, EOS),
        positions=padded(positions),
        examples=padded(examples + 1),
        keys=padded(scramble(scramble(batch.keys)[examples] + positions.astype(np.uint64))),
        cells=padded(cells, rows * length - 1),
        grid=grid.reshape(rows, length),
        values=tuple(padded(values[examples], dtype=np.float32) for values in batch.values),
        batch_key=() if batch.key is None else np.array(batch.key, np.int32),
    )

"""Gives the cleaning rules one view of a corpus's text, whatever its factors, tags and models, and their arithmetic."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..cache import Corpus
from ..ragged import Array, Ragged, offsets, ranges
from ..voc import Voc

BIT = 16  # Logarithms are counted in sixteenths of a bit.
NORMAL_SHARE = 0.25  # What more of a corpus's pairs have is normal for it.
BYTE_TOKEN = re.compile("<0x..>")  # SentencePiece spells a character that it lacks with these.
_CHUNK_TOKENS = 1 << 19


@dataclass(frozen=True)
class Column:
    """The words of the sources or of the targets, as ids without the corpus's tag and EOS."""

    side: Ragged
    voc: Voc
    tag_length: int
    hashes: Array  # [lines]: these are equal where the text is.

    def lengths(self, index: Array) -> Array:
        """Returns the lengths of the lines at `index` [chosen]."""
        return np.maximum(self.side.lengths_of(index) - 1 - self.tag_length, 0)

    def take(self, index: Array) -> Ragged:
        """Returns the lines at `index` [chosen]."""
        lengths = self.lengths(index)
        ids = self.side.ids.take(ranges(self.side.bounds[index] + self.tag_length, lengths))
        return Ragged(ids.astype(np.int64), offsets(lengths))

    def characters(self, index: Array) -> Array:
        """Returns about how many characters the lines at `index` [chosen] have, none of which is empty."""
        return line_sums(self._token_characters, self.take(index))

    @cached_property
    def _token_characters(self) -> Array:
        return np.array([1 if BYTE_TOKEN.fullmatch(token) else len(token) for token in self.voc.tokens])

    def text(self, index: Array) -> list[str]:
        """Returns the decoded lines at `index` [chosen]."""
        return [self.voc.decode(ids) for ids in self.take(index).tolist()]


def columns_of(corpus: Corpus) -> list[Column]:
    """Returns the source and the target, or a language model's one column."""
    columns: dict[int, Column] = {}
    for side, text_field in zip(corpus.sides, corpus.source.text_fields):
        if text_field.field == 0:
            hashes = corpus.hashes[:, text_field.column]
            columns.setdefault(text_field.column, Column(side, text_field.voc, len(text_field.tag), hashes))
    return [columns[number] for number in sorted(columns)]


def chunks_of(columns: Sequence[Column]) -> Iterator[Array]:
    """Yields the indices of all lines, in runs with a bounded number of tokens."""
    all_bounds = [column.side.bounds for column in columns]
    cuts = [np.searchsorted(bounds, [*range(0, bounds[-1], _CHUNK_TOKENS), bounds[-1]]) for bounds in all_bounds]
    for start, end in pairwise(np.unique(np.concatenate(cuts)).tolist()):
        yield np.arange(start, end)


def line_sums(values: Array, lines: Ragged) -> Array:
    """Looks up each token of the `lines`, none of which is empty, in `values` [ids], and returns the sums [lines]."""
    return np.add.reduceat(values.take(lines.ids), lines.bounds[:-1])


def log_bits(values: Array) -> Array:
    """Returns logarithms as whole multiples of 1 / `BIT` bits. Processors differ in the digits that this rounds off."""
    return np.rint(BIT * np.log2(values, dtype=np.float64)).astype(np.int32)

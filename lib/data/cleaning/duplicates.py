"""Finds the pairs that repeat an earlier one."""

import numpy as np

from ..cache import Corpus, example_hashes
from ..ragged import Array
from .columns import NORMAL_SHARE, Column

_INSPECTED_LINES = 500
_MAX_WORD_CHARS = 30
_WORD_LIST_SHARE = 0.9


def find_repeats(corpus: Corpus) -> Array:
    """Tells for each line whether an earlier one has the same text in all columns."""
    is_repeat = np.ones(len(corpus), bool)
    is_repeat[np.unique(example_hashes(corpus.hashes), return_index=True)[1]] = False
    return is_repeat


def repeats_are_counts(columns: list[Column], sample: Array, repeated_share: float) -> bool:
    """Tells whether the corpus is running text with a word on each line, whose repeats say which form is the usual."""
    if repeated_share <= NORMAL_SHARE:
        return False
    lines = [line for column in columns for line in column.text(sample[:_INSPECTED_LINES])]
    return sum(" " not in line and len(line) <= _MAX_WORD_CHARS for line in lines) >= _WORD_LIST_SHARE * len(lines)

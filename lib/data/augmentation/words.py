"""Finds the words in sentences of subword ids, and looks them up, without turning the ids into text.

SentencePiece encodes each word apart from its neighbours. So putting one word's ids in the place of another's gives
the ids that the changed text would get.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..ragged import Array, Ragged, offsets, ranges
from ..shuffle import scramble
from ..text import tidy
from ..voc import EOS, SubwordVoc

UNKNOWN = 0  # The entry of each word that a lexicon lacks. Its text is empty.
# These are the first words of the characters' Unicode names.
_UNSPACED_SCRIPTS = {
    *("CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
}
_JOINERS = "\u200c\u200d"
_MAX_WORD_TOKENS = 24
_SLOTS_PER_WORD = 16
_ID_BITS = 32
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so no two ids get the same product.


def script_of(char: str) -> str:
    """Returns the script of a letter as its Unicode name gives it, such as LATIN."""
    return unicodedata.name(char, "").partition(" ")[0]


def is_unspaced(text: str) -> bool:
    """Tells whether the text ends in a script that puts no spaces between words."""
    return bool(text) and script_of(text[-1]) in _UNSPACED_SCRIPTS


def is_letter(char: str) -> bool:
    """Tells whether a character is a letter, or a mark or joiner that belongs to one."""
    return unicodedata.category(char)[0] in "LM" or char in _JOINERS


def _is_spelt(text: str) -> bool:
    return text[:1].isalpha() and all(map(is_letter, text))


def _is_punctuation(text: str) -> bool:
    return bool(text) and all(unicodedata.category(char).startswith("P") for char in text)


class Words(NamedTuple):
    """The words of some sentences, in order. Fields are [words] unless noted. EOS counts as a word."""

    rows: Array
    starts: Array  # Positions count tokens from the start of the sentence.
    ends: Array
    entries: Array  # These index the lexicon.
    firsts: Array  # [sentences + 1]: each sentence's first word.


class WordSplitter:
    """Cuts before each space, and before punctuation that ends a word. In unspaced scripts each token is a word."""

    def __init__(self, voc: SubwordVoc) -> None:
        self._is_unspaced = np.array([is_unspaced(spelling) for spelling in voc.spellings])
        self._is_punctuation = np.array([_is_punctuation(spelling) for spelling in voc.spellings])
        self._begins_word = self._is_unspaced | np.array([spelling.startswith(" ") for spelling in voc.spellings])
        self._begins_word[EOS] = True

    def __call__(self, side: Ragged) -> Ragged:
        """Returns the same ids, with each word as a sentence of its own."""
        ids = side.ids.astype(np.int64)  # NumPy would convert them for each look-up.
        begins = self._begins_word[ids]
        begins[:-1] |= self._is_punctuation[ids[:-1]] & begins[1:]
        begins[1:] |= self._is_unspaced[ids[:-1]]
        begins[side.bounds[:-1]] = True
        return Ragged(ids, np.append(np.flatnonzero(begins), len(ids)))


def _hashes(words: Ragged) -> Array:
    """Returns a 64-bit hash of each word's ids."""
    starts = words.bounds[:-1]
    hashes = words.ids[starts].view(np.uint64) * _MULTIPLIER
    longer = np.flatnonzero(words.lengths > 1)  # Most words are one token, and are done.
    rest_lengths = words.lengths_of(longer) - 1
    rest = ranges(starts[longer] + 1, rest_lengths)
    positions = rest - np.repeat(starts[longer], rest_lengths)
    hashes[longer] += np.add.reduceat(scramble(positions << _ID_BITS | words.ids[rest]), offsets(rest_lengths)[:-1])
    return hashes


class Lexicon:
    """The words of one side of a sample, with what is known of each. Every table here is [entries]."""

    def __init__(self, voc: SubwordVoc, sample: Ragged) -> None:
        self.voc = voc
        self._split = WordSplitter(voc)
        words = self._split(sample)
        hashes, firsts, counts = np.unique(_hashes(words), return_index=True, return_counts=True)
        by_count = np.argsort(-counts, kind="stable")
        by_count = by_count[words.lengths[firsts[by_count]] <= _MAX_WORD_TOKENS]
        self._hashes = np.append(np.uint64(0), hashes[by_count])
        self.counts = np.append(0, counts[by_count])
        self.ids = Ragged.join([Ragged.of([[]]), words.take(firsts[by_count])])
        self.texts = [voc.decode(ids) for ids in self.ids.tolist()]
        self.has_space = np.array([bool(ids) and voc.spellings[ids[0]].startswith(" ") for ids in self.ids.tolist()])
        self.is_spelt = self.mask(_is_spelt)
        self.is_spaced_word = self.is_spelt & self.has_space & ~self.mask(is_unspaced)

        # Where two words hash to one slot, the rarer one goes unknown. That keeps a look-up to one step.
        self._slot_mask = (1 << (_SLOTS_PER_WORD * len(self.texts)).bit_length()) - 1
        slots, entries = np.unique(self._slots_of(self._hashes), return_index=True)
        self._entry_in_slot = np.zeros(self._slot_mask + 1, np.int32)
        self._entry_in_slot[slots] = entries

    def _slots_of(self, hashes: Array) -> Array:
        return hashes.view(np.int64) & self._slot_mask

    def words_of(self, side: Ragged) -> Words:
        """Finds the words of these sentences."""
        words = self._split(side)
        hashes = _hashes(words)
        entries = self._entry_in_slot[self._slots_of(hashes)].astype(np.intp)
        entries[self._hashes[entries] != hashes] = UNKNOWN
        firsts = np.append(0, np.flatnonzero(words.ids[words.bounds[:-1]] == EOS) + 1)
        rows = np.repeat(np.arange(len(side)), firsts[1:] - firsts[:-1])
        sentence_starts = side.bounds[rows]
        return Words(rows, words.bounds[:-1] - sentence_starts, words.bounds[1:] - sentence_starts, entries, firsts)

    def mask(self, test: Callable[[str], bool]) -> Array:
        """Tells for each entry whether its text passes the test."""
        return np.array([test(text) for text in self.texts], bool)

    def encode(self, texts: Sequence[str]) -> Ragged:
        """Returns the ids that each text has after a space, without EOS."""
        encoded = self.voc.encode([tidy(text) for text in texts])
        lengths = encoded.lengths - 1
        return Ragged(encoded.ids[ranges(encoded.bounds[:-1], lengths)], offsets(lengths))

    @cached_property
    def capitalised(self) -> Ragged:
        """Each word's ids with a capital first letter, after a space."""
        return self.encode([text[:1].title() + text[1:] for text in self.texts])

    @cached_property
    def folded(self) -> list[str]:
        """Each word in lower case."""
        return [text.lower() for text in self.texts]

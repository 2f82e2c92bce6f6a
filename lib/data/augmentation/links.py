"""Finds the words and phrases that translate each other in each pair."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ragged import Array, Ragged
from .survey import NO_SENSE, Survey
from .words import Words

_MIN_CONTENT_LETTERS = 7  # Function words are short: with their translations they mostly have fewer letters.
_MAX_PHRASE_STEP = 2  # Within a phrase, the next linked word is so many words away at most.
_MAX_SUBJECT_WORDS = 3


class Spans(NamedTuple):
    """A run of whole words on one side, for each of some places. Each field is [places]."""

    starts: Array  # Positions count tokens from the start of the sentence.
    ends: Array
    first_ends: Array  # The first word ends here.
    first_entries: Array  # These index the lexicon.


class Links(NamedTuple):
    """The linked words of some pairs, ordered by pair and source position. Lists have an item for each side."""

    rows: Array  # [links]
    words: list[Words]
    indices: list[Array]  # [links]: these index `words`.
    is_content: Array  # [links]: the words are numbers, or too long for function words.

    def entries(self, side: int) -> Array:
        """Returns the lexicon's entry [links] of each link's word on that side."""
        return self.words[side].entries[self.indices[side]]

    def word_numbers(self, side: int) -> Array:
        """Returns for each link how many words of its sentence come before its word on that side."""
        return self.indices[side] - self.words[side].firsts[self.rows]

    def ends_subject(self) -> Array:
        """Returns a mask [links] of those that end a short opening of both sentences, which is often the subject."""
        numbers = self.word_numbers(0)
        return (numbers < _MAX_SUBJECT_WORDS) & (numbers == self.word_numbers(1))

    def spans(self, chosen: Array, reach: Array | int = 0, from_start: Array | bool = False) -> list[Spans]:
        """Returns each side's spans for the `chosen` links [places], which ascend. No two spans overlap.

        A span takes in up to `reach` further links, as long as they follow one another on both sides. With
        `from_start` it begins with its sentence instead, where it `ends_subject` and no other span is in the way.
        """
        lasts = self._phrase_ends(chosen, reach) if np.any(reach) else chosen
        firsts = [np.minimum(index[chosen], index[lasts]) for index in self.indices]
        if np.any(from_start):
            opens = from_start & self.ends_subject()[chosen] & (lasts == chosen)
            for words, first in zip(self.words, firsts):
                earliest = np.full(self.rows[-1] + 1, len(words.rows))
                np.minimum.at(earliest, self.rows[chosen], first)
                opens &= first == earliest[self.rows[chosen]]
            firsts = [first - opens * self.word_numbers(0)[chosen] for first in firsts]
        spans = []
        for words, index, first in zip(self.words, self.indices, firsts):
            last = np.maximum(index[chosen], index[lasts])
            spans.append(Spans(words.starts[first], words.ends[last], words.ends[first], words.entries[first]))
        return spans

    def _phrase_ends(self, chosen: Array, reach: Array | int) -> Array:
        """Returns the last link [places] of the phrase that begins at each chosen link."""
        source, target = self.indices
        target_ranks = np.bincount(target).cumsum()[target]
        goes_on = (np.diff(self.rows) == 0) & (np.abs(np.diff(target_ranks)) == 1)
        goes_on &= (np.diff(source) <= _MAX_PHRASE_STEP) & (np.abs(np.diff(target)) <= _MAX_PHRASE_STEP)
        goes_on[chosen[chosen > 0] - 1] = False
        stops = np.flatnonzero(~np.append(goes_on, False))
        return np.minimum(chosen + reach, stops[np.searchsorted(stops, chosen)])


class Linker:
    """Links two words of a pair if they have the same sense, and no other word of the pair has it."""

    def __init__(self, survey: Survey) -> None:
        self.lexicons = survey.lexicons
        self._senses = survey.senses
        self._letters = [
            np.array([_MIN_CONTENT_LETTERS if text[:1].isdigit() else len(text) for text in lexicon.texts])
            for lexicon in self.lexicons
        ]

    def __call__(self, sides: Sequence[Ragged]) -> Links:
        """Returns the links of these pairs."""
        words = [lexicon.words_of(side) for lexicon, side in zip(self.lexicons, sides)]
        indices = _sole_matches(words, [senses[own.entries] for senses, own in zip(self._senses, words)])
        letters = sum(table[own.entries[index]] for table, own, index in zip(self._letters, words, indices))
        return Links(words[0].rows[indices[0]], words, indices, np.asarray(letters >= _MIN_CONTENT_LETTERS))


def _sole_matches(words: Sequence[Words], senses: Sequence[Array]) -> list[Array]:
    """Returns each side's index [links] for the words that share their sense [words] with just one word, opposite."""
    # Sorting numbers is much faster than sorting by them, so a word's sentence, sense and place all go into one.
    longest = max(int(np.diff(own.firsts).max()) for own in words)
    place_bits = (2 * longest).bit_length()  # The target's places come after the source's.
    sense_bits = max(int(own.max()) for own in senses).bit_length()
    parts = []
    for side, (own, own_senses) in enumerate(zip(words, senses)):
        index = np.flatnonzero(own_senses != NO_SENSE)
        rows = own.rows[index]
        places = index - own.firsts[rows] + side * longest
        parts.append((rows << sense_bits | own_senses[index]) << place_bits | places)
    keys = np.sort(np.concatenate(parts))
    groups = np.concatenate([[-1], keys >> place_bits, [-1]])
    group_starts = np.flatnonzero(groups[1:] != groups[:-1])
    twos = group_starts[:-1][np.diff(group_starts) == 2]
    source_places = keys[twos] & ((1 << place_bits) - 1)
    target_places = (keys[twos + 1] & ((1 << place_bits) - 1)) - longest
    is_link = (source_places < longest) & (target_places >= 0)
    rows = keys[twos[is_link]] >> (sense_bits + place_bits)
    partners = np.full(len(words[0].rows), -1)
    partners[words[0].firsts[rows] + source_places[is_link]] = words[1].firsts[rows] + target_places[is_link]
    source = np.flatnonzero(partners >= 0)
    return [source, partners[source]]

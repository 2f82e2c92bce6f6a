"""Misspells and re-cases the source's words, and leaves the target as it is."""

import random
from collections.abc import Sequence

import numpy as np

from ..ragged import Array, Ragged, offsets
from .draws import Draws
from .edits import Edits
from .survey import Survey
from .words import Words

_MIN_CONTEXT_WORDS = 4  # With EOS. In a shorter source, such as a word to inflect, every letter may matter.
_MIN_TYPO_LETTERS = 3
_FURTHER_TYPOS = 1.5
_TYPOS_PER_OCCURRENCE = 2
_TYPOS_PER_WORD = (4, 200)  # The least and the most that are made in advance.
_LOWER_CASE_SHARE = 0.6
_CAPITALISED_WORD_SHARE = 0.3


def with_typo(word: str, letters: str, rng: random.Random) -> str:
    """Returns the word with two letters swapped, or with one dropped, doubled, added or replaced from `letters`."""
    kind = rng.choice(("swap", "swap", "swap", "drop", "drop", "double", "add", "replace", "replace"))
    at = rng.randrange(len(word) - 1 if kind == "swap" else len(word))
    before = word[:at]
    after = word[at + 1 :]
    if kind == "swap":
        return before + after[0] + word[at] + after[1:]
    if kind == "drop":
        return before + after
    letter = word[at] if kind == "double" else rng.choice(letters)
    return before + letter + after if kind == "replace" else before + word[at] + letter + after


def _has_context(words: Words) -> Array:
    """Returns a mask [words] of those in sentences that are long enough to make up for a slip."""
    return (np.diff(words.firsts) >= _MIN_CONTEXT_WORDS)[words.rows]


def _respelt(words: Words, chosen: Array, new: Ragged) -> list[Edits]:
    """Returns the edits of each side that put the `new` ids in the place of the source's `chosen` words."""
    return [Edits(words.rows[chosen], words.starts[chosen], words.ends[chosen], new), Edits.join([])]


class Typos:
    """Makes a typo in some of the source's words. Names get none, or the model would learn to alter them."""

    def __init__(self, survey: Survey, seed: int) -> None:
        lexicon = self._lexicon = survey.lexicons[0]
        is_long = lexicon.mask(lambda text: len(text) >= _MIN_TYPO_LETTERS)
        suits = lexicon.is_spaced_word & is_long & ~survey.is_copied[0] & ~survey.may_be_name[0]
        wanted = suits * np.clip(_TYPOS_PER_OCCURRENCE * lexicon.counts, *_TYPOS_PER_WORD)
        known = set(lexicon.folded)
        rng = random.Random(seed)
        typos = []
        for text, count in zip(lexicon.texts, wanted.tolist()):
            made = (with_typo(text, survey.alphabets[0] or text, rng) for _ in range(count))
            typos.append([typo for typo in made if typo.lower() not in known])  # Another word would mean another thing.
        self._counts = np.array([len(own) for own in typos])  # [entries]
        self._firsts = offsets(self._counts)
        self._typos = lexicon.encode([typo for own in typos for typo in own])

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        words = self._lexicon.words_of(sides[0])
        candidates = np.flatnonzero((self._counts[words.entries] > 0) & _has_context(words))
        chosen = candidates[draws.pick(words.rows[candidates], _FURTHER_TYPOS)]
        entries = words.entries[chosen]
        drawn = draws.of(words.rows[chosen], words.starts[chosen]).below(self._counts[entries])
        return _respelt(words, chosen, self._typos.take(self._firsts[entries] + drawn))


class Casing:
    """Writes the source all in lower case, or capitalises some of its words that are not copied."""

    def __init__(self, survey: Survey) -> None:
        lexicon = self._lexicon = survey.lexicons[0]
        self._can_lower = lexicon.has_space & lexicon.mask(lambda text: text != text.lower())
        self._can_capitalise = lexicon.is_spaced_word & lexicon.mask(str.islower) & ~survey.is_copied[0]
        self._spellings = Ragged.join([lexicon.capitalised, lexicon.encode(lexicon.folded)])

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        words = self._lexicon.words_of(sides[0])
        lowers = draws.chance(_LOWER_CASE_SHARE)[words.rows]
        is_drawn = draws.of(words.rows, words.starts).chance(_CAPITALISED_WORD_SHARE)
        changes = np.where(lowers, self._can_lower[words.entries], self._can_capitalise[words.entries] & is_drawn)
        chosen = np.flatnonzero(changes & _has_context(words))
        spellings = self._spellings.take(words.entries[chosen] + lowers[chosen] * len(self._can_lower))
        return _respelt(words, chosen, spellings)

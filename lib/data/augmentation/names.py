"""Teaches a model to copy names that it has never seen."""

import random
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..ragged import Ragged
from .draws import Draws
from .edits import Edits
from .links import Linker
from .survey import Survey

_FURTHER_NAMES = 0.3
_SUBJECT_SHARE = 0.5
# Each {} is a made-up word, with a capital first letter.
_SHAPES = {
    "{}": 55,
    "{} {}": 33,
    "{}-{}": 3,
    "{} {}-{}": 2,
    "{} {} {}": 3,
    "{}{}": 2,
    "{initial}'{}": 1,
    "{initial}. {}": 1,
}
_WORD_LENGTHS = (3, 4, 4, 5, 5, 5, 6, 6, 6, 7, 7, 8, 8, 9, 10, 12)
_ODD_LETTER_SHARE = 0.12  # Names come from all languages, so this share of their letters ignores the one before.
_ACCENTED_SHARE = 0.08
_ACCENTS = "\u0301\u0301\u0300\u0302\u0303\u0308\u030c\u0327\u030a\u0328"


class NameMaker:
    """Makes up names from a Markov chain of the letters in the corpus's words."""

    def __init__(self, survey: Survey, seed: int) -> None:
        self._survey = survey
        self._rng = random.Random(seed)
        self._alphabet = sorted(set("".join(survey.alphabets)))
        bigrams = Counter(pair for lexicon in survey.lexicons for text in lexicon.folded for pair in pairwise(text))
        self._cumulative_weights: dict[str, list[float]] = {}
        for before in self._alphabet:
            # The root makes rare pairs of letters more common, as they are in names.
            weights = ((1 + bigrams[before, letter]) ** 0.5 for letter in self._alphabet)
            self._cumulative_weights[before] = list(accumulate(weights))

    def name(self) -> str:
        """Returns a name of one or more words."""
        (shape,) = self._rng.choices(list(_SHAPES), list(_SHAPES.values()))
        words = [self._word() for _ in range(shape.count("{}"))]
        return shape.format(*words, initial=self._rng.choice(self._alphabet).title())

    def _word(self) -> str:
        """Returns a capitalised word that the corpus lacks, because one that it has may have a translation."""
        rng = self._rng
        length = rng.choice(_WORD_LENGTHS)
        word = rng.choice(self._alphabet)
        while len(word) < length or self._survey.is_known(word):
            weights = None if rng.random() < _ODD_LETTER_SHARE else self._cumulative_weights[word[-1]]
            word += rng.choices(self._alphabet, cum_weights=weights)[0]
        if rng.random() < _ACCENTED_SHARE:
            at = rng.randrange(len(word))
            word = word[:at] + unicodedata.normalize("NFC", word[at] + rng.choice(_ACCENTS))[0] + word[at + 1 :]
        return word.capitalize()


class Names:
    """Puts the same made-up name on both sides: for a name that is there, for the subject, or for any linked word."""

    def __init__(self, survey: Survey, linker: Linker, count: int, seed: int) -> None:
        self._linker = linker
        maker = NameMaker(survey, seed)
        names = [maker.name() for _ in range(count)]
        self._names = [lexicon.encode(names) for lexicon in survey.lexicons]
        self._is_name = survey.is_copied[0] & survey.lexicons[0].mask(str.istitle)

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        links = self._linker(sides)
        suits = links.is_content.copy()
        for side, lexicon in enumerate(self._linker.lexicons):
            suits &= lexicon.is_spaced_word[links.entries(side)]
        is_subject = links.ends_subject() & draws.chance(_SUBJECT_SHARE)[links.rows]
        is_preferred = suits & (is_subject | self._is_name[links.entries(0)])
        has_preferred = np.bincount(links.rows[is_preferred], minlength=len(draws)) > 0
        candidates = np.flatnonzero(is_preferred | (suits & ~has_preferred[links.rows]))
        chosen = candidates[draws.pick(links.rows[candidates], _FURTHER_NAMES)]
        rows = links.rows[chosen]
        spans = links.spans(chosen, from_start=is_subject[chosen])
        drawn = draws.of(rows, spans[0].starts).below(len(self._names[0]))
        return [Edits(rows, own.starts, own.ends, names.take(drawn)) for own, names in zip(spans, self._names)]

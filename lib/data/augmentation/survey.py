"""Learns from a sample of a corpus which words translate each other, and which are copied."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..aligner import Aligner, affordable
from ..ragged import Array, Ragged, offsets
from ..voc import SubwordVoc
from .words import Lexicon, script_of

NO_SENSE = 0
_ALIGNED_CELLS = 3_000_000
_MIN_LINKED_SHARE = 0.4  # A word's usual translation is linked to at least this share of its occurrences.
_MOSTLY = 0.5
_MAX_NAME_COUNT = 3  # A capitalised word that is more frequent may be a name that has a translation, such as a country.
_MIN_NAMES = 10
_MIN_COPIED_NAME_SHARE = 0.25
_MIN_LETTER_SHARE = 0.0005


class Survey:
    """What a sample of the pairs shows. Each list here has an item for the source and one for the target.

    Facts are worked out when first asked for, so that a run pays only for those that its changes need.
    """

    def __init__(self, vocs: Sequence[SubwordVoc], sample: Sequence[Ragged]) -> None:
        self.lexicons = [Lexicon(voc, side) for voc, side in zip(vocs, sample)]
        self._pairs = len(sample[0])
        self._words = [lexicon.words_of(side) for lexicon, side in zip(self.lexicons, sample)]
        # A *form* numbers a word's text in lower case, alike on both sides. Punctuation and unknown words have 0.
        numbers = {"": 0}
        self._forms = [
            np.array([numbers.setdefault(text, len(numbers)) if _is_word(text) else 0 for text in lexicon.folded])
            for lexicon in self.lexicons
        ]
        self._form_count = len(numbers)

    def is_known(self, text: str) -> bool:
        """Tells whether either side has this word, in any case."""
        return text.lower() in self._known

    @cached_property
    def _known(self) -> set[str]:
        return {text for lexicon in self.lexicons for text in lexicon.folded}

    @cached_property
    def is_copied(self) -> list[Array]:
        """Masks [entries] of the words that mostly stand on the other side of their pair too."""
        keys = [words.rows * self._form_count + forms[words.entries] for words, forms in zip(self._words, self._forms)]
        masks = []
        for side, (lexicon, words) in enumerate(zip(self.lexicons, self._words)):
            copies = np.bincount(words.entries, np.isin(keys[side], keys[1 - side]), len(lexicon.counts))
            masks.append((copies > _MOSTLY * lexicon.counts) & (self._forms[side] > 0))
        return masks

    @cached_property
    def is_one_language(self) -> bool:
        """Whether the targets mostly repeat their sources' words, as in spelling correction."""
        source = self.lexicons[0]
        copied = source.counts[source.is_spelt & self.is_copied[0]].sum()
        return bool(copied > _MOSTLY * source.counts[source.is_spelt].sum())

    @cached_property
    def alphabets(self) -> list[str]:
        """The usual letters of each side's main script, in lower case."""
        return [_alphabet(lexicon) for lexicon in self.lexicons]

    @cached_property
    def may_be_name(self) -> list[Array]:
        """Masks [entries] of the rare words that occur only with a capital first letter."""
        masks = []
        for lexicon in self.lexicons:
            texts = set(lexicon.texts)
            is_capitalised = np.array([text.istitle() and text.lower() not in texts for text in lexicon.texts])
            masks.append(lexicon.is_spaced_word & is_capitalised & (lexicon.counts <= _MAX_NAME_COUNT))
        return masks

    @cached_property
    def copies_names(self) -> bool:
        """Whether both sides have one script, and rare capitalised words are often the same on both.

        One side's evidence is enough, since the other may capitalise all its nouns.
        """
        if len({script_of(alphabet[0]) if alphabet else side for side, alphabet in enumerate(self.alphabets)}) > 1:
            return False
        for may_be_name, words, is_copied in zip(self.may_be_name, self._words, self.is_copied):
            names = words.entries[may_be_name[words.entries] & (words.starts > 0)]
            if len(names) >= _MIN_NAMES and is_copied[names].mean() >= _MIN_COPIED_NAME_SHARE:
                return True
        return False

    @cached_property
    def senses(self) -> list[Array]:
        """A number for each entry, which is the same for words that translate each other, or else `NO_SENSE`.

        Several words of a side may share one, as the inflections of a word do.
        """
        to_target, to_source = self._usual_translations()
        # A sense is numbered as the source form to which translating there and back leads.
        round_trip = to_source[to_target]
        source_senses = np.where(round_trip > 0, round_trip, np.arange(self._form_count))
        senses_of_forms = (source_senses, source_senses[to_source])
        # A word that is copied is its own translation, even if it is too rare for the aligner to tell.
        return [
            np.where(is_copied, forms + self._form_count, senses[forms])
            for forms, senses, is_copied in zip(self._forms, senses_of_forms, self.is_copied)
        ]

    def _usual_translations(self) -> list[Array]:
        """Returns for each side a table [forms] of the other side's form to which each is mostly linked, or 0."""
        sides = []
        for words, forms in zip(self._words, self._forms):
            is_word = forms[words.entries] > 0
            lengths = np.bincount(words.rows[is_word], minlength=self._pairs)
            sides.append(Ragged(forms[words.entries[is_word]], offsets(lengths)))
        first_pairs = np.arange(affordable(sides[0].lengths, sides[1].lengths, _ALIGNED_CELLS))
        source, target = (side.take(first_pairs) for side in sides)
        links = Aligner.train(source, target).links(source, target)
        source_forms = source.ids[source.bounds[links.pair] + links.source]
        target_forms = target.ids[target.bounds[links.pair] + links.target]
        return [
            self._most_linked(source_forms, target_forms, source),
            self._most_linked(target_forms, source_forms, target),
        ]

    def _most_linked(self, own: Array, other: Array, own_side: Ragged) -> Array:
        """Returns for each form the one of `other` [links] that it usually has where it is in `own` [links], or 0."""
        keys, counts = np.unique(own * self._form_count + other, return_counts=True)
        by_count = np.argsort(-counts, kind="stable")
        own, other = np.divmod(keys[by_count], self._form_count)
        is_usual = counts[by_count] >= _MIN_LINKED_SHARE * np.bincount(own_side.ids)[own]
        forms, firsts = np.unique(own[is_usual], return_index=True)
        table = np.zeros(self._form_count, np.int64)
        table[forms] = other[is_usual][firsts]
        return table


def _is_word(text: str) -> bool:
    return text[:1].isalnum()


def _alphabet(lexicon: Lexicon) -> str:
    """Returns the letters of the script that most of the running text has, without the rare ones."""
    letters = Counter[str]()
    for text, count in zip(lexicon.folded, lexicon.counts.tolist()):
        for char in filter(str.isalpha, text):
            letters[char] += count
    scripts = Counter[str]()
    for char, count in letters.items():
        scripts[script_of(char)] += count
    main_script = max(scripts, key=scripts.__getitem__, default="")
    least = _MIN_LETTER_SHARE * letters.total()
    return "".join(sorted(char for char, count in letters.items() if count >= least and script_of(char) == main_script))

"""Finds lines that are written in another script than the rest of their column."""

import re
import unicodedata

import numpy as np

from ..ragged import Array, Ragged
from ..voc import SPECIALS, UNK, SubwordVoc, Voc
from .columns import BYTE_TOKEN, NORMAL_SHARE, line_sums

_LATIN = "LATIN"
_UNKNOWN = "UNKNOWN"  # These are the letters that the vocabulary lacks.
_WRITTEN_WITH_HAN = {"HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC", "BOPOMOFO"}
_FIRST_BYTE_OF_A_LETTER = re.compile("<0x(C[EF]|D.|E[013-9A-D])>")  # In UTF-8, Greek and the scripts after it.
# Text is measured in the UTF-8 bytes of its letters, so that a Chinese character weighs as much as a syllable.
_UNKNOWN_BYTES = 3
_MIN_FOREIGN_BYTES = 12  # Less may be a name, a unit or an abbreviation.
_MAX_FOREIGN_FACTOR = 4


class ScriptRule:
    """Knows the usual scripts of a column: those that occur in a good share of its lines."""

    def __init__(self, voc: Voc, sample: Ragged) -> None:
        names, sizes = map(np.array, zip(*_scripts_of_tokens(voc)))
        is_usual = np.zeros(len(voc), bool)
        for name in set(names.tolist()):
            is_script = names == name
            if np.mean(line_sums(sizes * is_script, sample) > 0) > NORMAL_SHARE:
                is_usual |= is_script
        self._usual = sizes * is_usual
        self._foreign = sizes * ~is_usual
        self._foreign_but_latin = self._foreign * (names != _LATIN)
        # In a corpus of many languages, each script may be rare although together they are not.
        self._is_on = np.mean(self._is_foreign(sample)) <= NORMAL_SHARE

    def applies(self, lines: Ragged) -> Array:
        """Tells for each line whether it is in the wrong script."""
        return self._is_foreign(lines) & self._is_on

    def _is_foreign(self, lines: Ragged) -> Array:
        """Every script borrows Latin words, so those count against a line only if it has nothing else."""
        is_foreign = line_sums(self._foreign, lines) >= _MIN_FOREIGN_BYTES
        suspects = lines.take(np.flatnonzero(is_foreign))
        usual = line_sums(self._usual, suspects)
        is_outweighed = line_sums(self._foreign_but_latin, suspects) > _MAX_FOREIGN_FACTOR * usual
        is_foreign[is_foreign.copy()] = (usual == 0) | is_outweighed
        return is_foreign


def _scripts_of_tokens(voc: Voc) -> list[tuple[str, int]]:
    """Returns for each id the script of its first letter, and the bytes of its letters."""
    has_bytes = isinstance(voc, SubwordVoc)

    def describe(index: int, token: str) -> tuple[str, int]:
        if index == UNK or (has_bytes and _FIRST_BYTE_OF_A_LETTER.fullmatch(token)):
            return _UNKNOWN, _UNKNOWN_BYTES
        if index < len(SPECIALS) or (has_bytes and BYTE_TOKEN.fullmatch(token)):
            return "", 0
        letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", token)))
        return (_script_of(letters[0]), len(letters.encode())) if letters else ("", 0)

    return [describe(index, token) for index, token in enumerate(voc.tokens)]


def _script_of(letter: str) -> str:
    """Unicode begins the name of a letter with that of its script."""
    script = unicodedata.name(letter, _UNKNOWN).split()[0]
    return "CJK" if script in _WRITTEN_WITH_HAN else script

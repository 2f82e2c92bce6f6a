"""Classes of characters that the text handling shares, and the removal of invisible ones."""

import regex

# These are the insides of sets, for patterns with the flag `regex.V1`.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
SPACED_WORD = rf"[\p{{L}}\p{{M}}\p{{Nd}}_]--[{UNSPACED}\p{{Default_Ignorable_Code_Point}}\u20e3]"
# Soft hyphens, direction marks, zero-width spaces and controls. Variation selectors are part of their letters.
INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\p{Cc}]--[\s\p{Variation_Selector}\p{Mongolian}\p{Hangul}]"

_PLAIN_SCRIPTS = r"\p{Latin}\p{Greek}\p{Cyrillic}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Hebrew}"
_JOINING = rf"[[\p{{L}}\p{{M}}]--[{_PLAIN_SCRIPTS}\u0300-\u036f]]"
_WORDS_UNMARKED = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Joiners are spelling in Persian, Sinhala and others, and a zero-width space is the only space between Khmer words.
_MEANINGFUL = rf"(?<={_JOINING})[\u200c\u200d]|\u200d(?=\u0dca)|(?<={_WORDS_UNMARKED})\u200b(?={_WORDS_UNMARKED})"
_NOISE = regex.compile(rf"(?=[{INVISIBLE}])(?!{_MEANINGFUL}).", regex.V1)
_UNUSUAL_SPACE = regex.compile(r"[^\S ]")
_UNSPACED = regex.compile(rf"[{UNSPACED}\u3000-\u303f\uff00-\uff65]")
_LETTER = regex.compile(r"\p{L}")


def without_invisible(text: str) -> str:
    """Removes the invisible characters that do not matter to the text's script, and makes unusual spaces tabs.

    A tab parts words as a space does, but it leaves the number of spaces, by which alignments count, as it was.
    """
    if text.isprintable():
        return text
    return _UNUSUAL_SPACE.sub("\t", _NOISE.sub("", text))


def has_letters(text: str) -> bool:
    """Tells whether the text holds a letter of any script."""
    return bool(_LETTER.search(text))


def is_unspaced(character: str) -> bool:
    """Tells whether a letter or a punctuation mark is of a script that puts no spaces between words."""
    return bool(_UNSPACED.match(character))

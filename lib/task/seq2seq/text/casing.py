"""Brings capitals and title case into the case that a model knows. No function here changes a text's length."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache

import regex

from ....data.voc import Voc
from .concealing import concealed
from .skeleton import WORD

_CAPITALS_SHARE = 0.8  # Some small letters survive in capitals, as in "5 kg" and "McDONALD".
_MIN_CAPITALS = 4  # Fewer capitals than this are an acronym, unless they spell a word that the vocabulary has.
_MAX_MINOR_WORD_LETTERS = 4  # A title may leave such words small, as it does "with" and "the".
_MIN_NAME_TOKENS = 3
_MAX_LISTED_WORDS = 200
_MIN_LISTED_COUNT = 3
_CACHED_WORDS = 1 << 16
_MAX_CACHED_CHARS = 40  # Longer words are not kept, or their senders could fill a server's memory.

_ENTITY = r"&#?\w{1,32};"
# An entity, and what follows an apostrophe, is never a word of its own.
_WORD = regex.compile(rf"(?P<tail>{_ENTITY}\p{{L}}*+|(?<=\p{{L}}['’])\p{{L}}{{1,2}}\b)|\p{{L}}[\p{{L}}\p{{M}}]*+")
_ENTITIES = regex.compile(f"({_ENTITY})")
_FIRST_WORDS = regex.compile(r"(?<!\S)[\p{Ps}\p{Quotation_Mark}\p{Co}]{0,9}+(\p{L}++)")
_STARTS_SENTENCE = regex.compile(rf"(?<=(?:^|[.!?]\s)(?:[^\p{{L}}\d{WORD}]|{_ENTITY}){{0,20}})")
_INITIAL = regex.compile(r"\p{L}\.\p{L}|(?<=\p{L}\.)\p{L}\.")


def to_small(text: str) -> str:
    """Returns the text in small letters."""
    return text.replace("İ", "i").lower()


def to_capitals(text: str) -> str:
    """Returns the text in capitals, but for its entities. Unlike SS, the capital sharp s loses no spelling."""
    parts = _ENTITIES.split(text.replace("ß", "ẞ"))
    parts[::2] = ["".join(_capital(letter) for letter in part) for part in parts[::2]]
    return "".join(parts)


def _capital(letter: str) -> str:
    capital = letter.upper()
    return capital if len(capital) == 1 else letter


def _capitalised(word: str) -> str:
    return _capital(word[0]) + word[1:]


def title_words(text: str) -> int:
    """Returns the number of words of a text in title case, or 0 if it is in another case."""
    words = _FIRST_WORDS.findall(text)
    if not all(word[0].islower() or word[0].isupper() for word in words):
        return 0  # In a script without case, the words with capitals are foreign names.
    small = [word for word in words if word.islower()]
    capitalised = sum(word[0].isupper() for word in words)
    is_title = capitalised > max(1, len(small)) and all(len(word) <= _MAX_MINOR_WORD_LETTERS for word in small)
    return len(words) if is_title else 0


def concealed_word(word: str) -> str:
    """Returns the hash of a word in small letters, a colon, and its case, as in xXxxxx for iPhone."""
    if concealed(word) == word:
        return word
    small = to_small(word)
    # A capital that its small letter does not lead back to, such as İ, stands for itself.
    case = ({_capital(plain): "X", plain: "x"}.get(letter, letter) for letter, plain in zip(word, small))
    return f"{concealed(small)}:{''.join(case)}"


def _in_case(small: str, case: str) -> str:
    """Returns a word of small letters in the `case` that `concealed_word` wrote down."""
    return "".join({"x": letter, "X": _capital(letter)}.get(sign, sign) for letter, sign in zip(small, case))


class Truecaser:
    """Gives each word the case in which the vocabulary spells it with the fewest tokens, which is its usual one.

    That misjudges a few frequent words, such as "I". Those are given as `listed`, plain or concealed.
    """

    def __init__(self, voc: Voc, listed: Collection[str] = ()) -> None:
        self._voc = voc
        self._listed_cases = dict(concealed_word(word).partition(":")[::2] for word in listed)
        self._cached_tokens = lru_cache(_CACHED_WORDS)(self._count_tokens)

    def is_in_capitals(self, text: str) -> bool:
        """Tells whether a text is written in capitals, rather than just holding acronyms."""
        letters = "".join(filter(str.isalpha, _ENTITIES.sub("", text)))
        capitals = sum(map(str.isupper, letters))
        if capitals < max(2, _CAPITALS_SHARE * len(letters)):
            return False
        return capitals >= _MIN_CAPITALS or self._tokens(to_small(letters)) < min(2, self._tokens(letters))

    def recase(self, text: str) -> str:
        """Returns a text that is in capitals or title case as it would usually be written."""

        def recase_word(match: regex.Match[str]) -> str:
            if match["tail"]:
                return to_small(match[0])
            if _INITIAL.match(text, match.start()):
                return match[0]
            word = self.usual_form(match[0])
            return _capitalised(word) if _STARTS_SENTENCE.match(text, match.start()) else word

        return _WORD.sub(recase_word, text)

    def usual_form(self, word: str) -> str:
        """Returns a word as it would stand within a sentence. One with a case of its own, such as iPhone, stays."""
        small = to_small(word)
        if case := self._listed_cases.get(concealed(small)):
            return _in_case(small, case)
        capitalised = _capitalised(small)
        if word != capitalised and not word.replace("ß", "").isupper():
            return word
        if self._tokens(capitalised) == self._tokens(small) >= _MIN_NAME_TOKENS:
            return capitalised
        return min((small, capitalised, word), key=self._tokens)

    def misjudged(self, lines: Iterable[str]) -> list[str]:
        """Returns the usual forms of the lines' most frequent words to which `usual_form` would give another."""
        counts = Counter(
            match[0]
            for line in lines
            for match in _WORD.finditer(line)
            if not match["tail"] and not _STARTS_SENTENCE.match(line, match.start())
        )
        usual: dict[str, str] = {}
        for word, count in counts.most_common():
            if count >= _MIN_LISTED_COUNT:
                usual.setdefault(to_small(word), word)
        return [word for word in usual.values() if self.usual_form(to_capitals(word)) != word][:_MAX_LISTED_WORDS]

    def _tokens(self, word: str) -> int:
        return self._cached_tokens(word) if len(word) <= _MAX_CACHED_CHARS else self._count_tokens(word)

    def _count_tokens(self, word: str) -> int:
        return len(self._voc.encode([word]).ids) - 1

"""Finds the spans that a translation must hold unchanged: addresses, placeholders, tags, entities, emoji, numbers.

Each pattern either consumes what it has read, or gives up within a bounded distance or at the next character that could
start the same pattern. So the time is linear in the length of any text.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple, cast

import regex

from ....data.stand_ins import STAND_INS
from .characters import INVISIBLE, SPACED_WORD, UNSPACED

# `choice` is the syntax of an ICU plural or select message, and `stand_in` is one of our own reserved characters.
Kind = Literal["address", "placeholder", "choice", "tag", "entity", "emoji", "stand_in", "number"]
LONG_NUMBER_DIGITS = 3

_WORD = rf"[[{SPACED_WORD}]--\p{{Hangul}}]"  # Korean particles follow an address with no space.
_ATTRIBUTES = r"""\s(?:[^<>=]++=\s*+(?:"[^"]*+"|'[^']*+')?){1,99}+[^<>]*+"""
# Words without a value, as in <file name>, make no tag where they could be a comparison: a<b and c>d.
_BARE_WORDS = r"(?<![\p{L}\d]<\p{L})\s[^<>=]*+(?<!\s)"
_TAG = rf"</?(?:\p{{L}}[\w:.-]*+(?:{_ATTRIBUTES}|{_BARE_WORDS})|\w[\w:.-]*+\s?)?/?>|<[!?][\w-][^<>]*+>"
_TAG_NAME = re.compile(r"</?([^\s/>]*)")
_ENTITY = r"&(?:[A-Za-z][A-Za-z\d]{1,31}|#\d{1,7}|#[xX][\dA-Fa-f]{1,6});"

_SYMBOLS = r"\p{Extended_Pictographic}\p{Emoji_Modifier}\u2600-\u266c\u2700-\u2767"  # The ranges add ★, ♪ and ✓.
_PICTURE = rf"[{_SYMBOLS}][\p{{Emoji_Modifier}}\ufe0e\ufe0f\U000e0020-\U000e007f]*+"
_EMOJI = rf"{_PICTURE}(?:\u200d{_PICTURE})*+|\p{{Regional_Indicator}}{{1,2}}|[\d#*]\ufe0f?\u20e3"

_ENDS_URL = r"\s<>\"`()\[\]…–—،؛؟।۔\p{Quotation_Mark}\p{So}\p{Co}\p{Cf}\p{Cc}\u3000-\u303f\uff00-\uff65"
_TOUCHES_URL = rf"{UNSPACED}\p{{Hangul}}"
_URL_CHARACTER = rf"[^{_ENDS_URL}{_TOUCHES_URL}]"
# Brackets belong to an address only in pairs, and a script without spaces only as a whole part of its path.
_URL_PART = rf"{_URL_CHARACTER}|[(\[]{_URL_CHARACTER}{{0,200}}+[)\]]|(?<=[/=#])[{_TOUCHES_URL}]++"
_URL_REST = rf"(?:[.,;:!?'*]{{0,8}}+(?![.,;:!?'*])(?:{_URL_PART}))++"
_LABELS = rf"(?:{_WORD}{{1,63}}+(?:-{{1,2}}{_WORD}{{1,62}}+){{0,8}}+\.){{1,8}}"
# Only these endings tell a host or a file of two parts from two sentences that lack a space.
_ENDINGS = (
    "com|org|net|edu|gov|info|biz|io|dev|app|ai|co|tv|eu|uk|de|fr|ch|nl|pl|cz|ru|ua|jp|cn|kr|vn|br|ca|au|nz|za|mx|dk|fi"
    "|es|se|pt|gr|tr|ro|hu|sk|ie|il|ir|tw|hk|sg|ar|cl|int|mil|xyz"
    "|pdf|txt|html?|xml|json|ya?ml|csv|docx?|xlsx?|pptx?|png|jpe?g|gif|svg|zip|exe|py|js"
)
_PORT = r"(?::\d{2,5})?"
_FOLDERS = rf"(?:[{_WORD}.-]{{1,63}}+/){{0,8}}+"
_ADDRESSES = (
    rf"(?:[A-Za-z][A-Za-z\d+]{{1,20}}://|(?i:www\.|mailto:|tel:(?=[+\d])|urn:|doi:(?=\d))){_URL_REST}",
    rf"{_WORD}[{_WORD}.+'%=-]{{0,63}}+@(?:{_LABELS}{_WORD}{{2,63}}+|localhost)",
    rf"(?:\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?!\.?\d)|localhost(?=:\d)){_PORT}(?:(?=/){_URL_REST})?",
    rf"{_LABELS}(?:[a-z]{{2,12}}|{_ENDINGS.upper()}){_PORT}(?=/\w){_URL_REST}",
    rf"(?:[a-z][a-z\d-]{{1,62}}+\.){{2,8}}[a-z]{{2,12}}+(?![\w.-]{{0,63}}[A-Z\d_]){_PORT}/?",
    rf"{_FOLDERS}{_LABELS}(?:{_ENDINGS}|{_ENDINGS.upper()})(?!{_WORD}){_PORT}/?",
    rf"(?<![/<>.])(?:(?:~|\.\.?)/|/[\w.-]{{1,63}}+/(?=\w)){_URL_REST}",
    rf"(?:[A-Z]:|\\\\[\w.-]{{1,63}}+)\\(?:\w[\w ()]{{0,40}}+\\(?=\w)){{0,8}}+{_URL_REST}",
    rf"[@#](?=\p{{L}})[{SPACED_WORD}]{{2,}}+(?:@{_LABELS}{_WORD}{{2,63}}+)?",
    r"[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}|0x[\dA-Fa-f]++",  # A UUID, and a hexadecimal number.
)
_ADDRESS = rf"(?<!{_WORD})(?:{'|'.join(_ADDRESSES)})"

_WIDTH = r"(?:\d{1,4}|\*(?:\d\$)?)"
_PRINTF_FORMAT = rf"[-+#0']{{0,5}}{_WIDTH}?(?:\.{_WIDTH})?(?:hh|ll|[hlLqjzt](?=[diouxXnfgsc]))?"
_PRINTF = rf"%(?:\d{{1,3}}\$|\([\w. -]{{1,100}}+\)|<\w{{1,100}}+>)?{_PRINTF_FORMAT}(?:[A-Za-z@]|<PRI\w{{1,12}}>)"
_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}+\}){0,200}+\}){0,200}+\}"
# These only start as printf's do.
_NAMED_PERCENT = r"%%|%[A-Z][A-Z_\d]{1,60}+%|%[A-Za-z]\w{2,60}+%(?![\w%(]|\.\d)|%L\d\d?|%#@\w{1,99}+@"
_PLACEHOLDERS = (
    _NAMED_PERCENT,
    rf"(?<!\d)(?!%-\p{{L}}{{4}}){_PRINTF}|{_PRINTF}(?!\p{{L}})",  # "50%off" and "5 %-Hürde" have only a percent sign.
    r"%\d\d?(?!\d)(?:![\w.#*-]{1,9}!)?",
    rf"[$%#]?{_BRACES}",
    r"<%[=#-]?\s[^<>%]*+%>",
    rf"(?<!{_WORD})\$(?:t?\([\w.:]{{1,100}}+\)|[A-Za-z_][A-Za-z_\d]*+\$?)",
)

_SELECTOR = r"\s{0,99}+=?[\w-]{1,99}+\s{0,99}+\{"
_CHOICE_TYPE = r"\s{0,99}+,\s{0,99}+(?:plural|selectordinal|select)\s{0,99}+,(?:\s{0,99}+offset:\s?\d{1,9})?"
_CHOICE_START = rf"\{{\s{{0,99}}+[\w.]{{1,99}}+{_CHOICE_TYPE}{_SELECTOR}"
_CHOICE_REST = rf"\}}(?:{_SELECTOR}|\s{{0,99}}+\}})"

# Placeholders that a sign joins, as in %d/%d and {h}:{m}, are one span, so that the sign stays between them.
_PLACEHOLDER = f"(?:{'|'.join(_PLACEHOLDERS)})"
_JOINED_PLACEHOLDERS = rf"{_PLACEHOLDER}(?:[-/:.@_=](?!{_CHOICE_START}){_PLACEHOLDER})*+"

# The model is to rewrite a date's day and month, a time of day, and a count of myriads: 350万 is 3.5 million.
_REWRITTEN = r"\d\d?\.\d\d?\.(?=\d{4}(?![.,]?\d))|\d\d?\.\d\d(?=\s?(?i:[ap]\.?m|uhr)\b)|\d[\d.,]{0,9}+[万萬亿億]"
_DIGITS = rf"\d++(?:[.,'’\u066b\u066c[{INVISIBLE}]]\d++)*+"
_THOUSANDS = r"[ \xa0\u2009\u202f](?!(?&address))\d{3}(?!\d)"  # In "2 192.168.0.1" an address follows the space.
# A currency's sign goes with its amount, so that it is not lost where the amount is hidden from a model.
_AMOUNT = rf"\p{{Sc}}?(?:\d{{1,3}}(?:{_THOUSANDS})++(?:[.,]\d++)?|{_DIGITS})"
_CODE = rf"(?<!{_WORD})[A-Z]{{1,9}}+\d{{3}}[A-Z\d]{{0,30}}+(?!{_WORD}|[.,]\d)"  # So do the letters of one such as A380.

_KINDS = (
    f"(?P<tag>{_TAG})|(?P<entity>{_ENTITY})|(?P<emoji>{_EMOJI})|(?P<choice>{_CHOICE_START})"
    f"|(?P<placeholder>{_JOINED_PLACEHOLDERS})|(?P<address>{_ADDRESS})|(?P<stand_in>[{''.join(STAND_INS)}])"
    f"|(?P<rewritten>{_REWRITTEN})|(?P<number>{_CODE}|{_AMOUNT})"
)
_IN_CHOICE = f"(?P<choice>{_CHOICE_REST})|(?P<placeholder>#)|{_KINDS}"
_EMOJI_RANGES = "©®\u203c-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001ffff"
# Every span has one of these in its first word. Searching for them takes a small share of the time of a whole search.
_HINT = re.compile(rf"[<%{{}}$&@#/\\\d{_EMOJI_RANGES}{''.join(STAND_INS)}]|[.:]\S")
_UNNUMBERED = regex.compile(rf"{_NAMED_PERCENT}|(?P<unnumbered>%{_PRINTF_FORMAT}(?:[A-Za-z@]|<PRI)|\{{[!:}}])")


class ProtectedSpan(NamedTuple):
    """A stretch of a line that must reach the translation unchanged."""

    start: int
    end: int
    kind: Kind
    text: str

    @property
    def key(self) -> str:
        """What the translation must keep: the whole text, or of a number only its digits, in whatever script."""
        if self.kind != "number":
            return self.text
        return "".join(str(unicodedata.decimal(digit, digit)) for digit in self.text if digit.isdecimal())

    @property
    def takes_next_argument(self) -> bool:
        """Whether it is or holds a placeholder such as %s or {}, which a program fills by its order alone."""
        return any(match["unnumbered"] for match in _UNNUMBERED.finditer(self.text))


def find_spans(text: str) -> list[ProtectedSpan]:
    """Returns the text's protected spans, in order. They do not overlap, and short numbers are not among them."""
    return [span for span in _scan(text) if span.kind != "number" or len(span.key) >= LONG_NUMBER_DIGITS]


def tag_name(tag: str) -> str:
    """Returns the name of an opening or a closing tag, in small letters."""
    match = _TAG_NAME.match(tag)
    return match[1].lower() if match else ""


def may_hold_spans(text: str) -> bool:
    """Tells quickly whether the text has anything that a span is made with."""
    return bool(_HINT.search(text))


def count_spans(text: str) -> Counter[str]:
    """Counts the text's protected spans by their keys. A translation that keeps them all has the same counts."""
    return Counter(span.key for span in find_spans(text))


def _scan(text: str) -> Iterator[ProtectedSpan]:
    """Yields the spans from left to right. Within a plural or select message, its own syntax counts too."""
    open_choices = 0
    position = 0
    while hint := _HINT.search(text, position):
        word_start = max(position, text.rfind(" ", position, hint.start()))  # No span starts before that word.
        if not (match := _pattern(open_choices > 0).search(text, word_start)):
            return
        position = match.end()
        if match.lastgroup == "choice":
            open_choices += match[0].startswith("{") - match[0].endswith("}")
        if match.lastgroup != "rewritten":
            yield ProtectedSpan(match.start(), position, cast(Kind, match.lastgroup), match[0])


@cache
def _pattern(is_in_choice: bool) -> regex.Pattern[str]:
    """Compiles a pattern at its first use, since that would slow the start of every command."""
    return regex.compile(_IN_CHOICE if is_in_choice else _KINDS, regex.V1)

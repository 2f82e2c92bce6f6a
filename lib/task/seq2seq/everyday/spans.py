"""Plants in a line what a translation must keep, such as an address, and looks for it in the translation."""

import random
import re
import string
from functools import cache
from typing import NamedTuple

from .variations import final_stop_at, word_spans

# Each {word} is made up, and each {digit} is drawn.
_ADDRESSES = (
    "https://{word}.example.com/{word}?id={digit}",
    "www.{word}.example.org",
    "{word}@example.org",
    "{word}.{word}@mail.example.net",
    "http://example.com/{word}_{digit}.html#{word}",
)
_PLACEHOLDERS = (
    "%s",
    "%d",
    "%{digit}$s",
    "%({word})s",
    "%.{digit}f",
    "{{word}}",
    "{{digit}}",
    "{{{word}}}",
    "${{word}}",
)
_TAGS = (
    ("<b>", "</b>"),
    ("<em>", "</em>"),
    ('<a href="/{word}">', "</a>"),
    ('<span class="{word}">', "</span>"),
    ('<g id="{digit}">', "</g>"),
)
_EMOJI = ("😀", "🎉", "🐕", "❤\ufe0f", "👍🏽", "🇧🇷", "👩\u200d🔬", "👨\u200d👩\u200d👧")
_FIELD = re.compile(r"\{(word|digit)\}")
_WORD_LETTERS = (3, 8)
_NUMBER_DIGITS = (3, 9)
_BASIC_PLANE = 0x10000
_SEPARATOR = r"[.,'’٬\s]?"


class Planted(NamedTuple):
    """A line with some spans in it, which are listed in their order."""

    line: str
    spans: tuple[str, ...]

    def check(self, translation: str) -> tuple[bool, str]:
        """Tells whether the translation has the spans as often as the line, and in order. Also returns it without."""
        pattern = re.compile("|".join(map(_pattern, self.spans)))
        found = pattern.findall(translation)
        wanted = pattern.findall(self.line)
        is_kept = len(found) == len(wanted) if self.spans[0].isdigit() else found == wanted
        return is_kept, pattern.sub("", translation)


def _pattern(span: str) -> str:
    """A number may get separators and another script's digits, since languages differ in those."""
    if not span.isdigit():
        return re.escape(span)
    return rf"(?<!\d){_SEPARATOR.join(_digit_patterns()[int(digit)] for digit in span)}(?!\d)"


@cache
def _digit_patterns() -> list[str]:
    """Returns for each digit a pattern that matches it in every script."""
    digits = [char for char in map(chr, range(_BASIC_PLANE)) if char.isdecimal()]
    return [f"[{''.join(char for char in digits if int(char) == value)}]" for value in range(10)]


def _filled(template: str, rng: random.Random) -> str:
    def draw(field: re.Match[str]) -> str:
        if field[1] == "digit":
            return str(rng.randint(1, 9))
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(*_WORD_LETTERS)))

    return _FIELD.sub(draw, template)


def _plant(line: str, span: str, rng: random.Random) -> Planted:
    """Puts the span first, last before the final stop, or between two words, each as often as the others."""
    end = final_stop_at(line)
    gaps = [at for at in range(end) if line[at] == " "]
    at = rng.choice([0, end, *rng.sample(gaps, min(1, len(gaps)))])
    return Planted(f"{line[:at]} {span}{line[at:]}" if at else f"{span} {line}", (span,))


def with_address(line: str, rng: random.Random) -> Planted:
    """Plants a web or e-mail address."""
    return _plant(line, _filled(rng.choice(_ADDRESSES), rng), rng)


def with_placeholder(line: str, rng: random.Random) -> Planted:
    """Plants a placeholder of printf, or one in braces."""
    return _plant(line, _filled(rng.choice(_PLACEHOLDERS), rng), rng)


def with_emoji(line: str, rng: random.Random) -> Planted:
    """Plants an emoji, which may be several characters."""
    return _plant(line, rng.choice(_EMOJI), rng)


def with_number(line: str, rng: random.Random) -> Planted:
    """Plants a number of three to nine digits."""
    digits = rng.randint(*_NUMBER_DIGITS)
    return _plant(line, str(rng.randrange(10 ** (digits - 1), 10**digits)), rng)


def with_tags(line: str, rng: random.Random) -> Planted:
    """Encloses a word in a pair of tags."""
    template, closing = rng.choice(_TAGS)
    opening = _filled(template, rng)
    start, end = rng.choice(word_spans(line) or [(0, len(line))])
    return Planted(f"{line[:start]}{opening}{line[start:end]}{closing}{line[end:]}", (opening, closing))

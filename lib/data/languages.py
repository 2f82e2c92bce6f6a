"""Recognises languages by their codes and names, in files and in files' names, and compares their codes."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from .text import tidy

_CODE = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE)
_CODE_IN_NAME = r"(?!to[-_])[a-z]{2,3}(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2}))?|[A-Z]{2}"
_PAIR_IN_NAME = re.compile(rf"(?<![a-zA-Z])(?=({_CODE_IN_NAME})(?:[-_]to[-_]|[-_2])({_CODE_IN_NAME})(?![a-zA-Z]))")
# These are language codes too, but never in the name of a file or a column.
_FALSE_FRIENDS = {"src", "tok", "new", "alt", "doc", "sub", "sel", "mul", "und", "nr"}
# These are codes and everyday words. Two of them, as in my_car.csv and no_id.tsv, do not tell a file's languages.
EVERYDAY_WORDS = set(
    "am an as be co he hi id is it mr ms my no or os so to ts "
    "ace arc arm bak ban bar ben bin bug cad car cat dan den din div ext fan fat fin fit gag got hat her hit ice "
    "jam ken kin lab lag lat lin lit mac mad man mar may men mic mid min mon nap non nor pal pan per pro rap "
    "rug rum run sad sam sat see sin sms spa spy str sun ton war was zen".split()
)
_REGIONS_LIKE_PAIRS = {("pt", "br"), ("zh", "tw"), ("de", "ch"), ("fr", "ca"), ("es", "ar")}
_DIFFER_BY_REGION = {"zh", "pt"}  # Translators treat the regions of these as languages of their own.
_NAMING_LOCALES = "en de fr es it pt nl sv da nb fi pl cs hu ro el ru uk tr ar he fa hi th vi id ja ko zh zh_Hant"


class Languages(NamedTuple):
    """The codes of a source and a target language. One that is not known is empty."""

    source: str = ""
    target: str = ""

    def __str__(self) -> str:
        return f"{self.source or '?'} to {self.target or '?'}"

    @property
    def swapped(self) -> Languages:
        """The opposite direction."""
        return Languages(self.target, self.source)

    def completed_by(self, other: Languages) -> Languages:
        """Returns these languages, with those of `other` where one is not known."""
        return Languages(self.source or other.source, self.target or other.target)

    def without_regions(self) -> Languages:
        """Returns en and de for en-US and de-DE, but keeps the regions that tell the two sides apart."""
        general = Languages(*map(without_region, self))
        return self if general.source == general.target else general


def normalized(code: str) -> str:
    """Returns a code as BCP 47 spells it: de-DE for DE_de, and for the locale de_DE.UTF-8."""
    language, *subtags = re.split("[-_]", re.split("[.@]", code.strip())[0])
    return "-".join([language.lower(), *(tag.title() if len(tag) == 4 else tag.upper() for tag in subtags)])


def without_region(code: str) -> str:
    """Returns a normalized code with no more than its script, unless the region matters, as it does in zh-TW."""
    language, *subtags = code.split("-")
    return code if language in _DIFFER_BY_REGION else "-".join([language, *(tag for tag in subtags if len(tag) == 4)])


def parse_language(value: str) -> str:
    """Returns the code for a setting's value, which is any code or the name of a language."""
    if not value or _CODE.fullmatch(value):
        return normalized(value)
    if code := language_of_name(value):
        return code
    raise UsageError(f"{value!r} is no language; give a code such as en, pt-BR or zh-Hant")


def language_of_code(word: str) -> str:
    """Returns the normalized code if `word` is that of a known language, as de, DE-at and deu_Latn are, or else ""."""
    if not _CODE.fullmatch(word):
        return ""
    language, dash, subtags = normalized(word).partition("-")
    if language in _FALSE_FRIENDS or _usual(language) not in _names_in("en"):
        return ""
    return (_usual(language) if len(language) == 3 else language) + dash + subtags


def language_of_name(name: str) -> str:
    """Returns the code of a language that is named in a widespread one, as in German, Deutsch or allemand, or ""."""
    return _codes_by_name().get(tidy(name).casefold(), "")


def english_name(code: str) -> str:
    """Returns German for de, and Portuguese (BR) for pt-BR. A language that CLDR lacks is called by its code."""
    language, _, subtags = code.partition("-")
    name = _names_in("en").get(_usual(language)) or _names_in("en").get(language, language)
    return f"{name} ({subtags})" if subtags else name


def declared_language(value: str) -> str:
    """Returns the code for what a file declares as a language, which may be a name or a code that CLDR lacks."""
    return (language_of_code(value) or language_of_name(value) or normalized(value)) if value else ""


def languages_in_name(path: str, wanted: Sequence[str] = ()) -> Languages:
    """Returns the languages that a name such as news.en-de.csv tells. Everyday words count if they are `wanted`."""
    for words in reversed(_PAIR_IN_NAME.findall(Path(path).name)):
        found = Languages(*map(language_of_code, words))
        is_prose = all(word.lower() in EVERYDAY_WORDS for word in words)
        if is_prose and not any(closeness(code, other) for code, other in product(found, wanted)):
            continue
        if all(found) and found.source != found.target and found not in _REGIONS_LIKE_PAIRS:
            return found
    return Languages()


def languages_of_files(source: str, target: str) -> Languages:
    """Returns the languages of two files whose paths differ by them, as train.en and train.de.gz, or a_en and a_de."""
    for separators in (r"[./]", r"[-_./]"):
        parts = [re.split(separators, path) for path in (source, target)]
        codes = [[language_of_code(part) for part in own if part not in other] for own, other in (parts, parts[::-1])]
        if all(map(any, codes)):
            return Languages(*(next(filter(None, reversed(found))) for found in codes))
    return Languages()


def closeness(first: str, second: str) -> int:
    """Returns 2 for equal codes, 1 if one only says more, as de-AT does beside de, and 0 for any others."""
    first_language, *first_tags = first.split("-")
    second_language, *second_tags = second.split("-")
    if not first or _usual(first_language) != _usual(second_language):
        return 0
    if first_tags == second_tags:
        return 2
    return int(set(first_tags) <= set(second_tags) or set(second_tags) <= set(first_tags))


def direction(found: Languages, wanted: Languages) -> int:
    """Returns 1 if text in the `found` languages serves as it is, -1 if its sides must be swapped, and 0 if neither."""

    def agreement(languages: Languages) -> int:
        scores = [closeness(own, other) for own, other in zip(languages, wanted) if own and other]
        return sum(scores) if all(scores) else -1

    forward = agreement(found)
    if agreement(found.swapped) > max(forward, 0):
        return -1
    return int(forward >= 0)


def best_pairs(codes: Sequence[str], wanted: Languages, hints: Sequence[Languages] = ()) -> list[tuple[int, int]]:
    """Returns the indices of the sources and targets among `codes` that fit equally well. The `hints` break ties."""

    def fit(pair: tuple[int, int], languages: Languages) -> int:
        scores = [closeness(codes[index], code) for index, code in zip(pair, languages) if code]
        return sum(scores) if all(scores) else 0

    sides = [[index for index, code in enumerate(codes) if not want or closeness(code, want)] for want in wanted]
    pairs = [(source, target) for source, target in product(*sides) if source != target]
    for languages in (wanted, *hints):
        best = max((fit(pair, languages) for pair in pairs), default=0)
        pairs = [pair for pair in pairs if fit(pair, languages) == best]
    return pairs


@cache
def _usual(language: str) -> str:
    """Returns de for deu and ger, and he for the outdated iw."""
    from babel.core import get_global

    return "nb" if language in ("no", "nor") else get_global("language_aliases").get(language, language).split("_")[0]


@cache
def _names_in(locale: str) -> dict[str, str]:
    """Returns what CLDR calls each language in a locale, by code."""
    from babel import Locale

    return dict(Locale.parse(locale).languages)


@cache
def _codes_by_name() -> dict[str, str]:
    """Returns the codes by name. Minor languages count only in English, since many are everyday words elsewhere."""
    codes: dict[str, str] = {}
    for locale in reversed(_NAMING_LOCALES.split()):
        names = _names_in(locale).items()
        codes |= {name.casefold(): normalized(code) for code, name in names if locale == "en" or len(code) == 2}
    return codes

"""Reads TMX, in which a translation unit has a segment in each of any number of languages."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from ...errors import UsageError
from ..languages import Languages, best_pairs, languages_in_name, normalized, without_region
from ..xml import Element, local_name, stream_xml
from .entries import EMPTY, OTHER_LANGUAGES, Entry, Request, lacks_languages, listed
from .inline import segment_text

MAX_LANGUAGES = 500
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_normalized = lru_cache(MAX_LANGUAGES)(normalized)
_best_pairs = lru_cache(MAX_LANGUAGES)(best_pairs)


def read_tmx(path: str, request: Request) -> Iterator[Entry]:
    """Yields an entry for each unit. The file is read twice unless the request names both languages."""
    wanted = request.languages if all(request.languages) else _choose_languages(path, request.languages)
    has_pairs = False
    for unit in stream_xml(path, {"tu"}):
        variants = _variants(unit, path)
        codes = tuple(variants)
        pairs = _best_pairs(codes, wanted)
        if len(pairs) > 1:
            raise _ambiguous(f"{path}, line {unit.sourceline},", codes)
        if pairs:
            has_pairs = True
            source, target = (_text(variants[codes[index]]) for index in pairs[0])
            yield Entry(unit.sourceline, source, target, wanted)
        else:
            yield Entry(unit.sourceline, "", "", wanted, OTHER_LANGUAGES if len(codes) > 1 else EMPTY)
    if not has_pairs:
        raise lacks_languages(path, _survey(path)[0], wanted)


def _choose_languages(path: str, wanted: Languages) -> Languages:
    """Completes the `wanted` languages from those that the file has, its srclang and its name."""
    codes, declared_source = _survey(path)
    if not codes:
        raise UsageError(f"{path} has no translation units")
    general = list(dict.fromkeys(map(without_region, codes)))
    choices = general if len(general) > 1 else codes
    pairs = best_pairs(choices, wanted, [Languages(source=declared_source), languages_in_name(path, choices)])
    if not pairs:
        raise lacks_languages(path, codes, wanted)
    if len(pairs) > 1:
        raise _ambiguous(path, codes)
    return wanted.completed_by(Languages(*(choices[index] for index in pairs[0])))


def _survey(path: str) -> tuple[list[str], str]:
    """Returns all languages of the file, and the source language that it declares first."""
    codes: dict[str, None] = {}
    declared_source = ""
    for element in stream_xml(path, {"header", "tu"}):
        if declared_source in ("", "*all*"):
            declared_source = normalized(element.get("srclang", ""))
        codes |= dict.fromkeys(_variants(element, path))
        _refuse_too_many(len(codes), element, path)
    return list(codes), declared_source


def _variants(unit: Element, path: str) -> dict[str, Element]:
    """Returns a unit's first variant in each language. TMX 1.1 has `lang` where later versions have `xml:lang`."""
    variants: dict[str, Element] = {}
    for child in unit:
        if local_name(child) == "tuv":
            code = _normalized(child.get(_XML_LANG) or child.get("lang", ""))
            if not code:
                raise UsageError(f"{path}, line {child.sourceline}, has a tuv without a language; give it an xml:lang")
            variants.setdefault(code, child)
    _refuse_too_many(len(variants), unit, path)
    return variants


def _text(variant: Element) -> str:
    return " ".join(segment_text(child) for child in variant if local_name(child) == "seg")


def _refuse_too_many(count: int, unit: Element, path: str) -> None:
    if count > MAX_LANGUAGES:
        raise UsageError(f"{path} has over {MAX_LANGUAGES} languages by line {unit.sourceline}; export only two")


def _ambiguous(place: str, codes: Sequence[str]) -> UsageError:
    return UsageError(f"{place} has the languages {listed(codes)}; choose with --src-lang and --dst-lang")

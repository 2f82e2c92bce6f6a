"""Reads XLIFF 1.2 and 2, in which a unit has a source, perhaps a target, and the state of its translation."""

from collections.abc import Iterator

from ..languages import Languages, languages_in_name, normalized
from ..xml import Element, local_name, stream_xml
from .entries import FUZZY, NOT_TO_TRANSLATE, Entry, Request
from .inline import segment_text

_UNFINISHED_STATES = ("new", "initial", "needs-")  # The last begins needs-translation, needs-review-l10n and others.
_SUGGESTIONS = {"fuzzy-match", "mt-suggestion", "tm-suggestion", "leveraged-mt"}
_FINISHED_STATES = {"translated", "signed-off", "final"}
_LANGUAGE_ATTRIBUTES = (("source-language", "srcLang"), ("target-language", "trgLang"))


def read_xliff(path: str, request: Request) -> Iterator[Entry]:
    """Yields an entry for each segment. Alternative translations and notes are passed over."""
    named = languages_in_name(path, request.languages)
    for unit in stream_xml(path, {"trans-unit", "unit"}):
        if unit.get("restype") == "x-gettext-domain-header":
            continue
        codes = [normalized(_inherited(unit, *names)) for names in _LANGUAGE_ATTRIBUTES]
        languages = Languages(*codes) if any(codes) else named
        segments = [unit] if local_name(unit) == "trans-unit" else unit.iterfind("{*}segment")
        for segment in segments:
            left_out = _reason_to_leave_out(segment)
            for source, target in _sides(segment):
                yield Entry(segment.sourceline, source, target, languages, left_out)


def _inherited(element: Element, *names: str) -> str:
    """Returns an attribute with one of these names, from the element or its nearest ancestor that has one."""
    return next(
        (node.get(name) for node in (element, *element.iterancestors()) for name in names if node.get(name)), ""
    )


def _reason_to_leave_out(segment: Element) -> str:
    if _inherited(segment, "translate") == "no":
        return NOT_TO_TRANSLATE
    target = segment.find("{*}target")
    if target is None or not segment_text(target).strip() or segment.get("approved") == "yes":
        return ""
    state = target.get("state") or segment.get("state", "")
    is_suggestion = target.get("state-qualifier") in _SUGGESTIONS and state not in _FINISHED_STATES
    return FUZZY if is_suggestion or state.startswith(_UNFINISHED_STATES) else ""


def _sides(segment: Element) -> list[tuple[str, str]]:
    """Returns the source and the target, sentence by sentence where XLIFF 1.2 marks the sentences of both."""
    sentences = _marked_sentences(segment.find("{*}seg-source"))
    target = segment.find("{*}target")
    if sentences and (translations := _marked_sentences(target)):
        return [(sentence, translations.get(key, "")) for key, sentence in sentences.items()]
    return [(_text(segment.find("{*}source")), _text(target))]


def _marked_sentences(side: Element | None) -> dict[str, str]:
    marks = [] if side is None else side.iterfind(".//{*}mrk[@mtype='seg'][@mid]")
    return {mark.get("mid"): segment_text(mark) for mark in marks}


def _text(side: Element | None) -> str:
    return "" if side is None else segment_text(side)

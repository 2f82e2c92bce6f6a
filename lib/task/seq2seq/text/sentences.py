"""Splits text into sentences, in any script.

sentencex knows the abbreviations of each language. It never splits within quotation marks or brackets, so one stray
mark would join many sentences. We therefore hide those marks from it, and decide here which sentence they belong to.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import regex
import sentencex

from .characters import is_unspaced
from .skeleton import BOUNDARY, CLOSING, OPENING, POINT, WORD, filled, skeleton_of
from .spans import find_spans

DEFAULT_LANGUAGE = "en"
_MAX_ABBREVIATION_LETTERS = 3
_MAX_QUOTATION_CHARS = 1000
_WINDOW_CHARS = 2000
_CONTEXT_CHARS = 100

# Amharic is often typed with two word spaces for its stop, and Khmer's and Tibetan's are no terminals to Unicode.
_OTHER_STOP = r"[[\p{Sentence_Terminal}។៕།]--[.!?．]]|(?<=፡)፡|(?<=\p{Ethiopic}:):"
_OTHER_STOPS = regex.compile(_OTHER_STOP, regex.V1)
_HAS_INNER_STOP = regex.compile(r"[\p{Sentence_Terminal}។៕།፡].|::")
_STOP = regex.compile(rf"(?:[.!?．]|{_OTHER_STOP})++", regex.V1)
_QUOTE = r"(?i:\"|&quot;)"
_HIDDEN = regex.compile(rf"{_QUOTE}|[\p{{Quotation_Mark}}\p{{Ps}}\p{{Pe}}`\t{OPENING}{CLOSING}{POINT}]")
_CLOSER = rf"[\p{{Pe}}\p{{Pf}}{CLOSING}{POINT}]"
_TOUCHING = rf"(?:{_QUOTE}|[\p{{Quotation_Mark}}*_]|{_CLOSER}){{1,99}}+(?=\s|$)"
_TRAILER = regex.compile(rf"(?:{_TOUCHING}|{_CLOSER}*+)(?:\s{_CLOSER}++(?=\s|$))*+")
_LONE_QUOTE = regex.compile(rf"\s{_QUOTE}(?=\s|$)")
_QUOTES = regex.compile(_QUOTE)
_NEXT_LETTER = regex.compile(r"(?:&\w{1,9};|[^\p{L}\d]){0,9}+(.?)")
_SHORT_WORD_BEFORE = regex.compile(rf"(?<=(?<!\p{{L}})\p{{L}}{{1,{_MAX_ABBREVIATION_LETTERS}}})")
_CASELESS_LETTER = "字"


def split_sentences(text: str, language: str = "") -> list[str]:
    """Returns the sentences of one line, without the spaces between them or invisible characters outside its spans.

    The `language` is a code such as de or pt-BR. It chooses the abbreviations, which are English ones by default.
    """
    skeleton, spans = skeleton_of(text, find_spans)
    remaining = iter(spans)
    sentences = (skeleton[start:end].strip() for start, end in pairwise([0, *sentence_ends(skeleton, language)]))
    return [filled(sentence, remaining) for sentence in sentences if sentence]


def sentence_ends(skeleton: str, language: str = "") -> list[int]:
    """Returns where each sentence of a skeleton ends. The last one ends with the skeleton."""
    ends = [0]
    for stop in _proposed_stops(skeleton, language) if _HAS_INNER_STOP.search(skeleton) else ():
        if stop.start() < ends[-1]:
            continue
        end = _TRAILER.match(skeleton, stop.end()).end()
        if not _ends_sentence(skeleton, ends[-1], stop, end):
            continue
        # In tokenised text, only counting tells a closing quotation mark from an opening one.
        if (quote := _LONE_QUOTE.match(skeleton, end)) and _is_closing(skeleton, quote):
            end = quote.end()
        if end < len(skeleton):
            ends.append(end)
    return [*ends[1:], len(skeleton)]


def _proposed_stops(skeleton: str, language: str) -> Iterator[regex.Match[str]]:
    """Yields the stops after which sentencex ends a sentence, and those that can be nothing but a sentence's end."""
    view = _HIDDEN.sub(lambda match: " " * len(match[0]), _OTHER_STOPS.sub("。", skeleton))
    view = view.replace(WORD, _CASELESS_LETTER).replace(BOUNDARY, " ")
    code = re.split("[-_]", language.lower())[0] or DEFAULT_LANGUAGE
    ends = set(_library_ends(view.encode(errors="replace").decode(), code))
    for stop in _STOP.finditer(skeleton):
        is_tokenised = stop[0] == "." and skeleton[stop.start() - 1 : stop.start()] == " "
        if stop.end() in ends or is_tokenised or view[stop.end() - 1] == "。":
            yield stop


def _library_ends(text: str, code: str) -> Iterator[int]:
    """Yields where sentencex ends sentences. It gets a window at a time, as some text takes it quadratic time."""
    for start in range(0, len(text), _WINDOW_CHARS):
        offset = max(0, start - _CONTEXT_CHARS)
        for sentence in sentencex.get_sentence_boundaries(code, text[offset : start + _WINDOW_CHARS + _CONTEXT_CHARS]):
            end = offset + sentence["start_index"] + len(sentence["text"].rstrip())
            if start < end <= start + _WINDOW_CHARS:
                yield end


def _ends_sentence(skeleton: str, start: int, stop: regex.Match[str], end: int) -> bool:
    """Tells whether the sentence from `start` ends at `end`, which lies after a `stop` and the marks that trail it."""
    if not stop[0].isascii():
        return skeleton[end : end + 1] not in ("と", "っ")  # These go on with a Japanese sentence after a quotation.
    if not skeleton[end : end + 1].isspace():
        return POINT in skeleton[stop.end() : end] or is_unspaced(_next_letter(skeleton, end))
    if skeleton[end + 1 : end + 2] in (".", ",", ";"):
        return False
    if not _next_letter(skeleton, end).islower():
        return True
    # A small letter follows speech, as in '"Stop!" she said', or an abbreviation, unless the writer uses no capitals.
    if _QUOTES.search(skeleton, stop.end(), end + len(" &quot;")) or len(stop[0]) > 1:
        return False
    is_plain_stop = stop[0] == "." and end == stop.end() and not _SHORT_WORD_BEFORE.match(skeleton, stop.start())
    return is_plain_stop or _next_letter(skeleton, start).islower()


def _next_letter(skeleton: str, position: int) -> str:
    match = _NEXT_LETTER.match(skeleton, position)
    return match[1] if match else ""


def _is_closing(skeleton: str, quote: regex.Match[str]) -> bool:
    """Tells whether an odd number of quotation marks comes shortly before this one, or nothing after it."""
    before = _QUOTES.findall(skeleton, max(0, quote.start() - _MAX_QUOTATION_CHARS), quote.start())
    return len(before) % 2 == 1 or quote.end() == len(skeleton)

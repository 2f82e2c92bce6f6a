"""Rewrites a line as people type it: in capitals, with invisible characters, or with a typo."""

import random
import re
from collections.abc import Callable, Sequence
from itertools import groupby

from ....data.augmentation.spelling import with_typo
from ....data.augmentation.words import is_letter, is_unspaced

_ENTITY = re.compile(r"(&#?\w+;)")  # Tokenised corpora have these, and they are not text to vary.
_WORD_START = re.compile(r"(?<!\S)([^\w\s]*)(\w)")
_SENTENCE_MARKS = ".!?。．！？｡।॥۔؟։።။។"
_FINAL_STOP = re.compile(rf"\s*[{_SENTENCE_MARKS}]+(?:\s*(?:[\"'“”‘’«»)\]）」』]|&quot;))*$")
_MAX_STOP_CHARS = 16  # Searching only a line's end keeps the time linear.
_DIRECTION_MARKS = "\u200e\u200f"
_SOFT_HYPHEN = "\u00ad"
_ZERO_WIDTH_SPACE = "\u200b"
_UNUSUAL_SPACES = "\u00a0\u202f\u2009"
_INVISIBLES_PER_LINE = 2
_MIN_TYPO_LETTERS = 4


def final_stop_at(line: str) -> int:
    """Returns where the line's closing punctuation begins, or its length if it has none."""
    stop = _FINAL_STOP.search(line, max(0, len(line) - _MAX_STOP_CHARS))
    return stop.start() if stop else len(line)


def joined(sentences: Sequence[str]) -> str:
    """Puts sentences on one line, with a space after each that does not end in an unspaced script."""
    return "".join(sentence if is_unspaced(sentence) else f"{sentence} " for sentence in sentences).strip()


def word_spans(line: str) -> list[tuple[int, int]]:
    """Returns where each run of letters starts and ends. In unspaced scripts, a run is often a whole clause."""
    masked = _ENTITY.sub(lambda entity: " " * len(entity[0]), line)
    spans = []
    start = 0
    for is_word, chars in groupby(masked, is_letter):
        end = start + len(list(chars))
        if is_word:
            spans.append((start, end))
        start = end
    return spans


def _outside_entities(line: str, change: Callable[[str], str]) -> str:
    return "".join(part if index % 2 else change(part) for index, part in enumerate(_ENTITY.split(line)))


def in_capitals(line: str, rng: random.Random) -> str:
    """Returns the line ALL IN CAPITALS."""
    return _outside_entities(line, str.upper)


def in_title_case(line: str, rng: random.Random) -> str:
    """Returns the line With A Capital For Each Word."""
    return _WORD_START.sub(lambda start: start[0] if "&" in start[1] else start[1] + start[2].title(), line)


def with_invisibles(line: str, rng: random.Random) -> str:
    """Returns the line with two of these: a direction mark, a soft hyphen, a zero-width space, an unusual space."""
    inner = [at for start, end in word_spans(line) for at in range(start + 1, end) if line[at].isalpha()]
    spaces = [at for at, char in enumerate(line) if char == " "]
    mark_at = rng.choice((0, len(line)))
    edits = [(mark_at, mark_at, rng.choice(_DIRECTION_MARKS))]  # Each is a start, an end and the new text.
    if inner:
        at = rng.choice(inner)
        edits.append((at, at, _ZERO_WIDTH_SPACE if is_unspaced(line[at]) else _SOFT_HYPHEN))
    if spaces:
        at = rng.choice(spaces)
        edits.append((at, at + 1, rng.choice([*_UNUSUAL_SPACES, f" {_ZERO_WIDTH_SPACE}"])))
    for start, end, text in sorted(rng.sample(edits, min(len(edits), _INVISIBLES_PER_LINE)), reverse=True):
        line = line[:start] + text + line[end:]
    return line


def with_one_typo(line: str, rng: random.Random) -> str:
    """Returns the line with a typo in one word, of four letters or more if it has such."""
    spans = [(start, end) for start, end in word_spans(line) if end - start > 1]
    if not spans:
        return line
    start, end = rng.choice([(start, end) for start, end in spans if end - start >= _MIN_TYPO_LETTERS] or spans)
    word = typo = line[start:end]
    letters = "".join(line[start:end] for start, end in spans).lower()
    while typo == word:
        typo = with_typo(word, letters, rng)
    return line[:start] + typo + line[end:]

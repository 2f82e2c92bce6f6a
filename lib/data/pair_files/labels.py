"""Tells what a column's name says: its language, and whether it is the source or the target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..languages import Languages, closeness, language_of_code, language_of_name, normalized
from ..text import tidy

SOURCE = "source"
TARGET = "target"
_ROLES = {
    **dict.fromkeys("source src original input msgid quelle quelltext ausgangstext origen".split(), SOURCE),
    **dict.fromkeys("target tgt trg dst destination output reference msgstr translation translated".split(), TARGET),
    **dict.fromkeys("ziel zieltext übersetzung cible traduction destino traducción".split(), TARGET),
}
_FILLERS = set("text texts sentence sentences segment string phrase term language lang in".split())
# These words make the names of columns that tell neither a language nor a side.
_GENERIC_WORDS = {
    *_ROLES,
    *_FILLERS,
    *"question answer prompt completion response instruction summary before after old new".split(),
    *"correct corrected correction incorrect wrong error noisy clean complex simple simplified word lemma form".split(),
    *"col column unnamed index comment note notes context".split(),
}
_MAX_CHARS = 60
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_SEPARATORS = re.compile(r"[\s_:.*#/-]+|(?<=[a-z])(?=[A-Z][a-z])")
_NUMBERING = {"id", "no"}  # Beside another word, as in source_id, these mean neither Indonesian nor Norwegian.


class Label(NamedTuple):
    """What a name such as "Source text (en)" says about its column."""

    language: str = ""
    role: str = ""
    holds_codes: bool = False  # The column gives the language of each row's source or target, as src_lang does.

    def completed_by(self, other: Label) -> Label:
        """Returns this label, with what `other` adds to it."""
        return Label(self.language or other.language, self.role or other.role, self.holds_codes)


def label_of(name: str, wanted: Languages) -> Label:
    """Returns what a name says, which is nothing if it has other words too, as "German comment" has."""
    name = tidy(name).strip(" #*:")
    if len(name) > _MAX_CHARS:
        return Label()
    if language := _language(name, wanted):
        return Label(language)
    bracketed = [part.strip() for part in _BRACKETS.findall(name)]
    words = [word for word in _SEPARATORS.split(_BRACKETS.sub(" ", name)) if word]
    folded = [word.casefold() for word in words]
    role = next((_ROLES[word] for word in folded if word in _ROLES), "")
    rest = [word for word, key in zip(words, folded) if key not in _ROLES and key not in _FILLERS]
    language = _language("-".join(rest), wanted) or _language(" ".join(rest), wanted)
    if rest and (not language or (len(words) > 1 and language in _NUMBERING - set(wanted))):
        return Label()
    language = _refined(language, bracketed, wanted)
    return Label(language, role, bool(role and not language and {"lang", "language"} & set(folded)))


def header_evidence(labels: Sequence[Label]) -> int:
    """Returns 2 for a row that names two languages or both roles, 1 for one of each, and 0 if it names no two sides.

    So "English, Englisch" is a pair, and "Source language, English" is a note.
    """
    languages = {label.language for label in labels if label.language}
    roles = {label.role for label in labels if label.role and not label.holds_codes}
    if len(languages) > 1 or len(roles) > 1:
        return 2
    return int(bool(languages) and any(label.role in roles and not label.language for label in labels))


def is_second_header(upper: Sequence[Label], lower: Sequence[Label]) -> bool:
    """Tells whether a row names the sides of the header above it once more, as "en, de" does below "Source, Target"."""
    named = [(above, below) for above, below in zip(upper, lower) if any(above) and not above.holds_codes]
    for above, below in named:
        has_other_language = above.language and below.language and not closeness(above.language, below.language)
        if has_other_language or (above.role and below.role not in ("", above.role)):
            return False
    return header_evidence([below for _, below in named]) == 2


def is_generic_header(names: Sequence[str]) -> bool:
    """Tells whether a row is a header although it names no side: "question, answer", "Spalte1, Spalte2" or "0, 1"."""
    filled = [tidy(name) for name in names if name.strip()]
    if len({name.casefold() for name in filled}) < len(filled):  # "Question, Question" is English and French.
        return False
    stems = [name.rstrip("0123456789") for name in filled]
    numbers = [name.removeprefix(stem) for name, stem in zip(filled, stems)]
    first_number = 1 if stems[0] else 0  # Spreadsheets number their columns from 1, and pandas from 0.
    if len(set(stems)) == 1 and numbers == [str(first_number + index) for index in range(len(filled))]:
        return True
    return all(map(_is_generic, stems))


def _is_generic(name: str) -> bool:
    words = {word.casefold() for word in _SEPARATORS.split(name) if len(word) > 1}  # A letter numbers text_a.
    return bool(words) and words <= _GENERIC_WORDS


def _language(word: str, wanted: Languages) -> str:
    """Also knows the codes that the user gave, since CLDR lacks most of the world's languages."""
    if not word:
        return ""
    if normalized(word) in wanted and "." not in word:
        return normalized(word)
    return language_of_code(word) or language_of_name(word)


def _refined(language: str, bracketed: Sequence[str], wanted: Languages) -> str:
    """Adds what stands in brackets: the code in "Source (en)" and "German (de-AT)", or the region in "English (US)"."""
    for part in bracketed:
        code = _language(part, wanted)
        if code and (not language or closeness(code, language)):
            return code
        if language and re.fullmatch("[A-Z]{2}", part):
            return f"{language}-{part}"
    return language

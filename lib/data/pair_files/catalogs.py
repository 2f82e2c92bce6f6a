"""Reads gettext's PO and MO catalogs, in which a message has an English id and its translation."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..languages import Languages, closeness, declared_language, language_of_code
from ..po import Catalog, load_mo, load_po
from .entries import FUZZY, OBSOLETE, Entry, Request

_ARABIC_FORMS = 6  # They are for 0, 1, 2, a few, many and the rest.


def read_po(path: str, request: Request) -> Iterator[Entry]:
    """Yields an entry for each message, and a second one for its plural. Contexts and comments are passed over."""
    catalog = load_po(path)
    languages = _languages(catalog, path, request.languages)
    for message in catalog:
        left_out = OBSOLETE if message.obsolete else FUZZY if message.fuzzy else ""
        for source, target in _sides(message):
            yield Entry(message.linenum, source, target, languages, left_out)


def read_mo(path: str, request: Request) -> Iterator[Entry]:
    """Yields the entries of a compiled catalog, with each message's number in place of its line."""
    catalog = load_mo(path)
    languages = _languages(catalog, path, request.languages)
    for number, message in enumerate(catalog, 1):
        for source, target in _sides(message):
            yield Entry(number, source, target, languages)


def _sides(message: Any) -> list[tuple[str, str]]:
    """Pairs the singular and the plural with the forms that translate them."""
    forms = message.msgstr_plural
    if not forms:
        return [(message.msgid, message.msgstr)]
    if len(forms) == 1:  # The one form has a place for the number, as the English plural has.
        return [(message.msgid_plural, forms.get(0, ""))]
    singular, plural = (1, 3) if len(forms) == _ARABIC_FORMS else (0, 1)
    return [(message.msgid, forms.get(singular, "")), (message.msgid_plural, forms.get(plural, ""))]


def _languages(catalog: Catalog, path: str, wanted: Languages) -> Languages:
    """Takes the languages from the header or the path. Ids are English, unless the header or the user knows better."""
    target = declared_language(catalog.metadata.get("Language", "")) or _language_in_path(Path(path).absolute())
    source = declared_language(catalog.metadata.get("X-Source-Language", ""))
    user_knows = all(wanted) and not any(closeness("en", code) for code in wanted)
    if not (source or user_knows or closeness("en", target)):
        source = "en"
    return Languages(source, target)


def _language_in_path(path: Path) -> str:
    """Finds the language in de/LC_MESSAGES/app.mo, app.de.po or de.po."""
    parts = [path.parent.parent.name] if path.parent.name == "LC_MESSAGES" else path.name.split(".")[-2::-1]
    return next(filter(None, map(language_of_code, parts)), "")

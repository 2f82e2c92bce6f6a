"""Reads a catalog's header, and fills in what a template leaves open and gettext cannot do without."""

import gettext
import re
from typing import NamedTuple

from .pieces import check_language, damaged

MAX_PLURAL_FORMS = 10
_DEFAULT_PLURAL_FORMS = "nplurals=2; plural=(n != 1);"  # gettext itself assumes these.
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*(\d{1,2})\s*;\s*plural\s*=([^;]*);?\s*")
_PROBED_COUNTS = range(2, 1001)
_CHARSET = re.compile(r'("[^"\n]*Content-Type:[^"\n]*?charset=)[\w:.-]+')
_LINE_END = r"\n"  # The header's string is still escaped.


class PluralForms(NamedTuple):
    """What the header says of the language's plural forms."""

    total: int = 2
    form_of_one: int = 0
    is_only_for_one: bool = True  # No higher count takes the same form as 1.


class Header:
    """The header's `string`, with a charset and, if the catalog needs them, plural forms."""

    def __init__(self, string: str, has_plurals: bool, language: str, path: str, line: int) -> None:
        """`language` is the model's, which the header's own must fit. Errors name the `path` and the `line`."""
        self.string = string
        self.plural_forms = PluralForms()
        if self._get("Content-Type").partition("charset=")[2] in ("", "CHARSET"):
            self._set("Content-Type", "text/plain; charset=UTF-8")
        check_language(self._get("Language"), language, path, line)
        if language and not self._get("Language"):
            self._set("Language", language.replace("-", "_"))
        if not has_plurals:
            return
        if not self._get("Plural-Forms") or "INTEGER" in self._get("Plural-Forms"):
            self._set("Plural-Forms", _usual_plural_forms(self._get("Language")))
        try:
            self.plural_forms = _parse_plural_forms(self._get("Plural-Forms"))
        except ValueError, ZeroDivisionError, SyntaxError:
            reason = f"starts a header whose Plural-Forms make no sense; write them like {_DEFAULT_PLURAL_FORMS}"
            raise damaged(path, line, reason) from None

    def lines(self) -> list[str]:
        """Returns the lines of the header's msgstr, without their ends."""
        return ['msgstr ""', *(f'"{row}{_LINE_END}"' for row in self._rows())]

    def _rows(self) -> list[str]:
        return re.findall(r"((?:[^\\]|\\[^n])++)(?:\\n)*+", self.string.lstrip().removeprefix(_LINE_END))

    def _get(self, name: str) -> str:
        return next((row.partition(":")[2].strip() for row in self._rows() if row.startswith(f"{name}:")), "")

    def _set(self, name: str, value: str) -> None:
        rows = self._rows()
        place = next((index for index, row in enumerate(rows) if row.startswith(f"{name}:")), len(rows))
        rows[place : place + 1] = [f"{name}: {value}"]
        self.string = "".join(row + _LINE_END for row in rows)


def encode_catalog(text: str, encoding: str) -> bytes:
    """Returns the catalog in its own encoding if that has every character, and else in UTF-8 with a header to match."""
    try:
        return text.encode(encoding)
    except UnicodeEncodeError:
        return _CHARSET.sub(r"\1UTF-8", text, count=1).encode()


def _usual_plural_forms(language: str) -> str:
    from babel import UnknownLocaleError
    from babel.messages.plurals import get_plural

    try:
        return get_plural(language.replace("-", "_")).plural_forms if language else _DEFAULT_PLURAL_FORMS
    except UnknownLocaleError, ValueError:
        return _DEFAULT_PLURAL_FORMS


def _parse_plural_forms(value: str) -> PluralForms:
    """Raises a `ValueError` for anything but a count and a C expression of `n` whose values lie below it."""
    match = _PLURAL_FORMS.match(value)
    if not match:
        raise ValueError
    total = int(match[1])
    form_of = gettext.c2py(match[2])  # It admits only arithmetic, of a bounded length and depth.
    forms = set(map(form_of, _PROBED_COUNTS))
    if total > MAX_PLURAL_FORMS or not {form_of(1), *forms} <= set(range(total)):
        raise ValueError
    return PluralForms(total, form_of(1), form_of(1) not in forms)

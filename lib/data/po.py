"""Loads gettext catalogs with polib, which keeps their comments, flags and order and can write them back."""

import re
import struct
from typing import Any

import polib

from ..errors import UsageError
from .text import read_decompressed

MAX_CATALOG_BYTES = 64 << 20
type Catalog = Any  # This is polib's `POFile` or `MOFile`, a list of entries. polib ships no types.
_STRING_LINE = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr|msgstr\[\d\])?\s*("(?:[^"\\]|\\.)*+")')
_BARE_COMMENT = re.compile(r"#([,.:](?=\S)|(?=[^\s,.:|~#]))")
_MO_BYTE_ORDERS = {b"\xde\x12\x04\x95": "<", b"\x95\x04\x12\xde": ">"}


class _Lines(str):
    """A catalog's text for polib, which would otherwise also end a line at a form feed, U+0085 or U+2028."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def load_po(path: str, data: bytes | None = None) -> Catalog:
    """Returns a PO catalog, decoded as its header says. Each entry's `linenum` is its first line.

    The catalog is the file `path`, which may be compressed, or else `data`, which messages then call `path`.
    """
    if data is None:
        data = read_decompressed(path, MAX_CATALOG_BYTES)
    encoding = polib.detect_encoding(data)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UsageError(f"{path}, line {line}, is not {encoding}; save it in the charset of its header") from None
    lines = _checked_lines(text, path)
    try:
        catalog = polib.pofile(_Lines("\n".join([*lines, ""])), encoding=encoding)
    except OSError as error:
        found = re.search(r"\(line (\d+)\)", str(error))
        raise _damaged(path, int(found[1]) if found else 1, "it does not belong there") from None
    if catalog and not catalog[0].linenum:  # polib gives the line 0 to an entry that opens the file.
        catalog[0].linenum = next(number for number, line in enumerate(lines, 1) if line)
    return catalog


def load_mo(path: str) -> Catalog:
    """Returns a compiled catalog, decoded as its header says."""
    data = read_decompressed(path, MAX_CATALOG_BYTES)
    try:
        _check_mo_strings(data)
        return polib.mofile(data)
    except OSError, ValueError, LookupError, struct.error:
        raise UsageError(f"{path} is damaged, or is no MO catalog; compile it again, or give its PO file") from None


def _checked_lines(text: str, path: str) -> list[str]:
    """Returns the lines with the spaces that polib needs, and refuses the damage that it would read past."""
    lines = []
    open_entry = 0  # This is the line of a msgid that still waits for its msgstr.
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            comment = _BARE_COMMENT.match(line)
            lines.append(f"{comment[0]} {line[comment.end() :]}" if comment else line)
            continue
        match = _STRING_LINE.fullmatch(line)
        if not match:
            raise _damaged(path, number, "expected a keyword and one string in double quotes")
        keyword, string = match.groups("")
        if open_entry and keyword in ("msgctxt", "msgid"):
            break
        if keyword == "msgid":
            open_entry = number
        elif keyword.startswith("msgstr"):
            open_entry = 0
        lines.append(f"{keyword} {string}")
    if open_entry:
        raise _damaged(path, open_entry, "this msgid has no msgstr")
    return lines


def _check_mo_strings(data: bytes) -> None:
    """Raises a `ValueError` if strings lie past the end, which polib would shorten, or overlap to fill the memory."""
    order = _MO_BYTE_ORDERS[data[:4]]
    count, *tables = struct.unpack_from(f"{order}III", data, 8)
    total = 0
    for table in tables:
        for length, start in struct.iter_unpack(f"{order}II", data[table : table + 8 * count]):
            total += length
            if max(start + length, total) > len(data):
                raise ValueError


def _damaged(path: str, line: int, reason: str) -> UsageError:
    return UsageError(f"{path}, line {line}, is not valid PO ({reason}); mend it, and check it with msgfmt")

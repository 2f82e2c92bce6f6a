"""Reads a gettext catalog as its pieces. An empty translation gets those of its source, and the entry becomes fuzzy.

polib checks the catalog, but would write it back with other line ends, wrapping and comments. So its lines are edited.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from ....data.po import load_po
from .encodings import BYTE_ORDER_MARK, decode
from .pieces import Document, Piece, boundary, damaged
from .po_header import Header, encode_catalog
from .po_messages import accelerator_signs, message_pieces, placeholders_of, split_accelerator

_LINE = re.compile(r"[^\n]*+\n|[^\n]++")
_STRING_LINE = re.compile(r'\s*+(msg[\w\[\]]++)?\s*+"(.*)"\s*+', re.DOTALL)
_FIRST_KEYWORDS = ("msgctxt", "msgid")


@dataclass
class _Field:
    """A keyword with its string, which is still escaped, and the lines that they stand on."""

    strings: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    @property
    def string(self) -> str:
        """The strings of all lines, joined."""
        return "".join(self.strings)


@dataclass
class _Entry:
    """A message with all the lines before it, which include blank ones and obsolete entries."""

    comments: list[str]
    line: int
    fields: dict[str, _Field] = field(default_factory=dict)

    @property
    def is_header(self) -> bool:
        """Whether this is the entry that describes the catalog."""
        return "msgctxt" not in self.fields and not self.fields["msgid"].string

    @property
    def raw(self) -> str:
        """The entry as it stands in the file."""
        return "".join([*self.comments, *(line for part in self.fields.values() for line in part.lines)])


def read_po(data: bytes, path: str, language: str = "") -> Document:
    """Returns the catalog's pieces. The model's `language` gives the plural forms where the header does not."""
    text, encoding = decode(data, path, load_po(path, data).encoding)
    text = text.removeprefix(BYTE_ORDER_MARK)  # gettext refuses a file that has one.
    newline = "\r\n" if "\r\n" in text else "\n"
    entries, rest = _entries(text, path)
    old_header = next((entry for entry in entries if entry.is_header), None)
    has_plurals = any("msgid_plural" in entry.fields for entry in entries)
    header_string = old_header.fields["msgstr"].string if old_header else ""
    header = Header(header_string, has_plurals, language, path, old_header.line if old_header else 1)
    signs = accelerator_signs(entry.fields["msgid"].string for entry in entries)
    pieces = []
    if entries and not old_header:
        pieces.append(boundary(newline.join(['msgid ""', *header.lines(), "", ""])))
    for entry in entries:
        if entry is old_header and header.string != header_string:
            entry.fields["msgstr"].lines = [line + newline for line in header.lines()]
        pieces += _entry_pieces(entry, header, newline, signs)
    return Document([*pieces, boundary(rest)], partial(encode_catalog, encoding=encoding))


def _entries(text: str, path: str) -> tuple[list[_Entry], str]:
    """Returns the entries, and the comments after the last of them."""
    entries: list[_Entry] = []
    comments: list[str] = []
    last_keyword = ""
    for number, line in enumerate(_LINE.findall(text), 1):
        match = _STRING_LINE.fullmatch(line)
        if not match:
            comments.append(line)
            continue
        keyword = match[1]
        if keyword in _FIRST_KEYWORDS and last_keyword != "msgctxt":
            entries.append(_Entry(comments, number))
            comments = []
        if not entries or keyword in entries[-1].fields:
            raise damaged(path, number, "belongs to no msgid; mend it, and check the file with msgfmt")
        last_keyword = keyword or last_keyword
        part = entries[-1].fields.setdefault(last_keyword, _Field())
        part.strings.append(match[2])
        part.lines += [*comments, line]
        comments = []
    for entry in entries:
        _check_keywords(entry, path)
    return entries, "".join(comments)


def _check_keywords(entry: _Entry, path: str) -> None:
    keywords = [keyword for keyword in entry.fields if keyword != "msgctxt"]
    plural = ["msgid", "msgid_plural", *(f"msgstr[{form}]" for form in range(max(1, len(keywords) - 2)))]
    if keywords != ["msgid", "msgstr"] and (keywords != plural or entry.is_header):
        reason = "starts an entry that needs msgid and msgstr, or msgid, msgid_plural, msgstr[0] and so on; mend it"
        raise damaged(path, entry.line, reason)


def _entry_pieces(entry: _Entry, header: Header, newline: str, signs: set[str]) -> Iterator[Piece]:
    """Yields the entry with its source in the place of each empty translation. The `signs` mark accelerators."""
    fields = entry.fields
    first_own = _first_own_comment(entry.comments)
    flags = _flags(entry.comments[first_own:])
    sources = _sources(entry, header, flags)
    missing = [key for key, source in sources.items() if source and not (key in fields and fields[key].string)]
    has_translation = any(part.string for key, part in fields.items() if key.startswith("msgstr"))
    # A finished entry stays as it is, even if it has fewer forms than the header asks for.
    if not missing or (has_translation and not fields.keys() & missing):
        yield boundary(entry.raw)
        return
    own_comments = entry.comments[first_own:]
    yield boundary("".join(entry.comments[:first_own]))
    yield boundary("".join(own_comments if "fuzzy" in flags else _with_fuzzy(own_comments, newline)))
    for keyword in dict.fromkeys([*fields, *sources]):
        if keyword in missing:
            sign, source = split_accelerator(sources[keyword], signs)
            yield boundary(f'{keyword} "{sign}')
            yield from message_pieces(source, flags)
            yield boundary(f'"{newline}')
        elif fields[keyword].string or not keyword.startswith("msgstr"):
            yield boundary("".join(fields[keyword].lines).rstrip("\r\n") + newline)


def _sources(entry: _Entry, header: Header, flags: list[str]) -> dict[str, str]:
    """Returns the string to translate for each msgstr that the entry should have."""
    singular = entry.fields["msgid"].string
    if "msgid_plural" not in entry.fields:
        return {"msgstr": singular}
    plural = entry.fields["msgid_plural"].string or singular
    forms = header.plural_forms
    # In Russian the form for 1 is also that for 21, so "One file" would not do for it.
    fits = forms.is_only_for_one or placeholders_of(singular, flags) == placeholders_of(plural, flags)
    uses_singular = bool(singular) and forms.total > 1 and fits
    return {
        f"msgstr[{form}]": singular if uses_singular and form == forms.form_of_one else plural
        for form in range(forms.total)
    }


def _first_own_comment(comments: list[str]) -> int:
    """Returns the number of lines that belong to obsolete entries."""
    return max((number for number, line in enumerate(comments, 1) if line.lstrip().startswith("#~")), default=0)


def _flags(comments: list[str]) -> list[str]:
    return [flag.strip() for line in comments if _is_flag_line(line) for flag in line.split(",")[1:]]


def _is_flag_line(line: str) -> bool:
    return line.lstrip().startswith("#,")


def _with_fuzzy(comments: list[str], newline: str) -> list[str]:
    """Adds the flag to the last line of flags, or else on a new line before any previous source."""
    comments = comments.copy()
    if flag_lines := [index for index, line in enumerate(comments) if _is_flag_line(line)]:
        comments[flag_lines[-1]] = comments[flag_lines[-1]].replace("#,", "#, fuzzy,", 1)
    else:
        place = next((index for index, line in enumerate(comments) if line.startswith("#|")), len(comments))
        comments.insert(place, f"#, fuzzy{newline}")
    return comments

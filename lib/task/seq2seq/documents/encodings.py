"""Decodes a document as its byte order mark or its own declaration says. Nothing is guessed."""

import codecs

from .pieces import damaged

BYTE_ORDER_MARK = "\ufeff"
# These codecs leave the mark in the text, so it is written back.
_MARKED_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def decode(data: bytes, path: str, declared: str = "") -> tuple[str, str]:
    """Returns a file's text, and Python's name for its encoding: the marked one, the `declared` one, or UTF-8."""
    marked = next((name for mark, name in _MARKED_ENCODINGS.items() if data.startswith(mark)), "")
    encoding = marked or declared or "UTF-8"
    try:
        text = data.decode(encoding)
    except LookupError:
        line = data.count(b"\n", 0, data.find(encoding.encode())) + 1
        raise damaged(path, line, f"names the unknown encoding {encoding}; convert the file to UTF-8") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise damaged(path, line, f"is not {encoding}; convert the file to that encoding") from None
    if "\0" in text:  # A binary file has these, and so has UTF-16 without its mark.
        raise damaged(path, line_at(text, text.index("\0")), "has a NUL byte; save the file as UTF-8 text")
    return text, codecs.lookup(encoding).name


def line_at(text: str, offset: int) -> int:
    """Returns the number of the line that holds the character at `offset`."""
    return text.count("\n", 0, offset) + 1

"""Chooses a document's reader, and translates a whole document from bytes to bytes."""

from typing import TYPE_CHECKING, Literal

from ....data.text import format_suffix
from ....errors import UsageError
from .pieces import Document

if TYPE_CHECKING:
    from .segments import TranslateLines

MAX_DOCUMENT_BYTES = 32 << 20  # A document is held whole, as many small objects.
DocumentFormat = Literal["html", "po", "xliff", "srt"]
_SUFFIXES: dict[str, DocumentFormat] = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".po", ".pot"), "po"),
    **dict.fromkeys((".xliff", ".xlf", ".sdlxliff", ".mqxliff", ".mxliff"), "xliff"),
    ".srt": "srt",
}
_UNSUPPORTED_SUFFIXES = (".tmx", ".docx", ".xlsx", ".pptx", ".odt", ".pdf")  # Read as lines, they would be ruined.


def format_of(path: str) -> DocumentFormat | None:
    """Returns the format that a file's name tells, or None for plain text. Refuses a format that is neither."""
    suffix = format_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise UsageError(f"{path} is a {suffix} file; only plain text, HTML, PO, XLIFF and SRT can be translated")
    return _SUFFIXES.get(suffix)


def read_document(data: bytes, format: DocumentFormat, path: str = "the document", language: str = "") -> Document:
    """Parses a document, or refuses it with its line. Messages call it `path`, and `language` is the target's code."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for a document; split it")
    from . import html, po, srt, xliff  # Their libraries would slow the start of every command.

    match format:
        case "html":
            return html.read_html(data, path)
        case "po":
            return po.read_po(data, path, language)
        case "xliff":
            return xliff.read_xliff(data, path, language)
        case "srt":
            return srt.read_srt(data, path)


def translated_bytes(document: Document, translate: TranslateLines) -> bytes:
    """Returns the translated file. `translate` takes a list of lines, and is called twice at most."""
    from .segments import translate_pieces  # Compiling its patterns would slow the start of plain translating.

    return document.encode(translate_pieces(document.pieces, translate))

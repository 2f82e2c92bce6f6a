"""Tells plain text from files that hold both languages, so that neither is read as the other."""

import codecs
import re
from pathlib import Path

from ...errors import UsageError
from ..languages import Languages
from ..text import format_suffix, is_regular_file, raw_blocks
from .delimited import UTF16_MARKS, read_delimited
from .entries import Request
from .labels import header_evidence, label_of
from .reading import READERS
from .rows import named_header

_TOP_LINES = 200
_NAMES_OF_PLAIN_TEXT = {".txt", ".tab", ".tsv", ".mo"}  # The last was also Moldavian's code.
_SIGNATURES = {
    "XML": re.compile(r"\A\s*<(\?xml\s|!DOCTYPE\s+(tmx|xliff)|tmx[\s>]|xliff[\s>])"),
    "PO": re.compile(r'^msgid ".*\n(".*\n)*msgstr "', re.MULTILINE),
    "MO": re.compile(r"\A.\x12\x04."),
    "JSON Lines": re.compile(r'\A(\s*\{\s*"[^"\n]+"\s*:.*\}\s*\n){2}'),
}


def holds_pairs(path: str, request: Request) -> bool:
    """Tells whether a file that is given alone has a format of its own, rather than being source<TAB>target.

    Text with tabs has one only if it has a header, or is Excel's UTF-16, or if columns are asked for.
    """
    reader = READERS.get(format_suffix(path))
    if reader is not read_delimited:
        return reader is not None
    top = _top(path)
    rows = [line.split("\t") for line in top if line.strip()]
    if request.columns or (rows and len(rows[0]) == 1 and format_suffix(path) == ".csv"):
        return True
    unquoted = [[cell.strip('"\r') for cell in row] for row in rows]
    return _is_utf16(path) or named_header(unquoted, request) is not None


def refuse_as_plain(path: str, remedy: str) -> None:
    """Refuses a file that is given as one language's lines, if its name or its beginning shows another format."""
    top = _top(path)
    suffix = format_suffix(path)
    kind = _signature(top)
    if not kind and top and suffix in READERS and suffix not in _NAMES_OF_PLAIN_TEXT:
        kind = f"a {suffix} file"
    if not kind and suffix == ".tsv" and 2 * sum("\t" in line.strip() for line in top) > len(top):
        kind = "a table"
    if kind:
        raise UsageError(f"{path} is {kind}, not plain text with a sentence on each line; {remedy}")


def refuse_as_pasted(path: str, remedy: str) -> None:
    """Refuses a file that is given as source<TAB>target, if it has another format or its first columns are no sides."""
    top = _top(path)
    rows = [line.rstrip("\r").split("\t") for line in top if line.strip()]
    if _signature(top) or (rows and len(rows[0]) == 1):
        refuse_as_plain(path, remedy)
    if not rows or len(rows[0]) < 3:
        return
    labels = [label_of(name, Languages()) for name in rows[0]]
    starts_with_ids = rows[0][0].strip().lower() == "id" or all(row[0].strip().isdecimal() for row in rows)
    if starts_with_ids or header_evidence(labels) > header_evidence(labels[:2]):
        raise UsageError(f"{path} is a table whose first two columns are not its source and target; {remedy}")


def refuse_same_file(source: str, target: str) -> None:
    """Refuses one file as both sides of a corpus, under whatever names."""
    if is_regular_file(source) and is_regular_file(target) and Path(source).samefile(target):
        raise UsageError(
            f"{source} is given as both the source and the target; give the translations as --train-dst, "
            "or a file that holds both languages as --train"
        )


def _signature(top: list[str]) -> str:
    text = "\n".join([*top, ""])
    return next((kind for kind, signature in _SIGNATURES.items() if signature.search(text)), "")


def _first_lines(path: str) -> list[bytes]:
    """Returns the first lines. A pipe or a missing file has none, and is for its reader to judge."""
    return next(raw_blocks(path), [])[:_TOP_LINES] if is_regular_file(path) else []


def _top(path: str) -> list[str]:
    return [line.removeprefix(codecs.BOM_UTF8).decode(errors="replace") for line in _first_lines(path)]


def _is_utf16(path: str) -> bool:
    return any(line.startswith(UTF16_MARKS) for line in _first_lines(path)[:1])

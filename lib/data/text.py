"""The one text reader: UTF-8, lines ended by LF, composed accents and tidy spaces."""

import bz2
import codecs
import gzip
import lzma
import re
import sys
import unicodedata
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..files import open_input

STANDARD_INPUT = "-"
MAX_LINE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 18
_OPENERS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_EDGES = " \t\r\ufeff"
_SPACES = re.compile("  +")


def tidy(line: str) -> str:
    line = unicodedata.normalize("NFC", line.strip(_EDGES))
    return _SPACES.sub(" ", line) if "  " in line else line


def tidy_lines(lines: Iterable[str]) -> list[str]:
    """For lines that a program hands over."""
    if isinstance(lines, str):
        raise TypeError("give a list of lines, not one string")
    return [tidy(line.replace("\n", " ")) for line in lines]


def decode(block: list[bytes], path: str, first: int, skip_bad: bool = False) -> list[str | None]:
    """The text of lines numbered from `first`. Those that are not UTF-8 are refused, or else None."""
    lines: list[str | None] = []
    for raw in block:
        try:
            lines.append(raw.decode())
        except UnicodeDecodeError:
            if not skip_bad:
                number = first + len(lines)
                raise UsageError(f"{path}, line {number}, is not UTF-8; convert the file to UTF-8") from None
            lines.append(None)
    return lines


def _tidy_block(block: list[bytes], path: str, first: int, skip_bad: bool = False) -> list[str]:
    return [tidy(line or "") for line in decode(block, path, first, skip_bad)]


def raw_blocks(path: str) -> Iterator[list[bytes]]:
    """The file's lines, undecoded, some at a time. From a pipe, a line comes as soon as it is written."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open_input(path))
        if opener := _OPENERS.get(Path(path).suffix.lower()):
            file = stack.enter_context(opener(file))
        read = file.read if opener else file.read1
        count, rest = 0, b""
        try:
            while data := read(_BLOCK_BYTES):
                lines = (rest + data).split(b"\n")
                if len(lines[0]) > MAX_LINE_BYTES:  # No other line can be longer than a block.
                    raise UsageError(f"{path}, line {count + 1}, is over 1 MiB; put one sentence on a line")
                rest = lines.pop()
                if lines:
                    count += len(lines)
                    yield lines
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise UsageError(f"{path} is damaged or cut off after line {count}: {error}") from None
        if not count and b"\r" in rest.strip():
            raise UsageError(f"{path} ends its lines with CR alone; save it with LF or CRLF")
        if rest.removeprefix(codecs.BOM_UTF8):
            yield [rest]


def read_blocks(path: str, skip_bad: bool = False) -> Iterator[list[str]]:
    """Every line of the file, blank ones too, as tidy text."""
    count = 0
    for block in raw_blocks(path):
        yield _tidy_block(block, path, count + 1, skip_bad)
        count += len(block)


def aligned_blocks(paths: Sequence[str]) -> Iterator[tuple[int, list[list[bytes]]]]:
    """The number of a block's first line, and the same undecoded lines of each file."""
    leader = _without_blank_end(raw_blocks(paths[0]))
    followers = [chain.from_iterable(_without_blank_end(raw_blocks(path))) for path in paths[1:]]
    count = 0
    for block in chain(leader, [[]]):
        columns = [block, *(list(islice(lines, len(block) or 1)) for lines in followers)]
        if any(len(column) != len(block) for column in columns):
            rests = [chain.from_iterable(leader), *followers]
            counts = [count + len(column) + sum(1 for _ in rest) for column, rest in zip(columns, rests)]
            raise _misaligned(paths, counts)
        if block:
            yield count + 1, columns
        count += len(block)


def read_aligned(paths: Sequence[str]) -> Iterator[list[list[str]]]:
    """Blocks of the same lines of each file, as tidy text."""
    for first, columns in aligned_blocks(paths):
        yield [_tidy_block(column, path, first) for path, column in zip(paths, columns)]


def read_whole(paths: Sequence[str]) -> list[list[str]]:
    """All lines of each of some small aligned files."""
    blocks = list(read_aligned(paths))
    if not blocks:
        raise UsageError(f"{paths[0]} is empty")
    return [list(chain.from_iterable(column)) for column in zip(*blocks)]


def check_readable(*paths: str) -> None:
    """Refuses missing or misaligned files before any slow work. Pipes can be read only once, and are passed over."""
    for path in paths:
        with suppress(OSError):
            if path == STANDARD_INPUT or Path(path).is_fifo():
                continue
        open_input(path).close()
    if len(paths) > 1 and all(Path(path).is_file() for path in paths):
        deque(aligned_blocks(paths), maxlen=0)


def _misaligned(paths: Sequence[str], counts: list[int]) -> UsageError:
    note = ""
    for path, count in zip(paths, counts):
        if Path(path).is_file():
            _tidy_block(next(raw_blocks(path), [])[:1], path, 1)  # UTF-16 miscounts, and that is the cause to name.
            note = " (blank lines at the end do not count)" if sum(map(len, raw_blocks(path))) > count else note
    other = next(index for index, count in enumerate(counts) if count != counts[0])
    return UsageError(
        f"{paths[other]} has {counts[other]} lines but {paths[0]} has {counts[0]}{note}; "
        "the files must align line by line"
    )


def _without_blank_end(blocks: Iterator[list[bytes]]) -> Iterator[list[bytes]]:
    blanks = 0
    for block in blocks:
        end = len(block)
        while end and not block[end - 1].strip(b" \t\r"):
            end -= 1
        if end:
            for start in range(0, blanks, _BLOCK_BYTES):
                yield [b""] * min(_BLOCK_BYTES, blanks - start)
            yield block[:end]
            blanks = 0
        blanks += len(block) - end

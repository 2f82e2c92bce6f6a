"""Reads all text in one way: as UTF-8, with lines ended by LF, composed accents and tidy spaces."""

import codecs
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import UsageError
from ..files import DAMAGED_ARCHIVE, compression_of, open_input

STANDARD_INPUT = "-"
MAX_LINE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 18
_EDGES = " \t\r\ufeff"
_SPACES = re.compile("  +")
Columns = list[list[bytes]]  # The same undecoded lines of each of some aligned files.


def tidy(line: str) -> str:
    """Returns the line with composed accents (NFC), single spaces, and no blanks or byte order mark at its ends."""
    line = unicodedata.normalize("NFC", line.strip(_EDGES))
    return _SPACES.sub(" ", line) if "  " in line else line


def tidy_lines(lines: Iterable[str]) -> list[str]:
    """Tidies lines that a program hands over. A line break within one becomes a space."""
    if isinstance(lines, str):
        raise TypeError("give a list of lines, not one string")
    return [tidy(line.replace("\n", " ")) for line in lines]


def decode(block: list[bytes], path: str, first: int, skip_bad: bool = False) -> list[str | None]:
    """Returns the text of lines numbered from `first`. One that is not UTF-8 is refused, or with `skip_bad` None."""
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


def format_suffix(path: str) -> str:
    """Returns the suffix that tells a file's format, in lower case: .tmx for both a.TMX and a.tmx.gz."""
    return Path(Path(path).stem if compression_of(path) else path).suffix.lower()


@contextmanager
def open_decompressed(path: str) -> Iterator[BinaryIO]:
    """Yields the file's content as a stream of bytes, and refuses an archive that turns out to be damaged."""
    with ExitStack() as stack:
        file = stack.enter_context(open_input(path))
        if compression := compression_of(path):
            file = stack.enter_context(compression(file, "rb"))
        try:
            yield file
        except DAMAGED_ARCHIVE as error:
            raise UsageError(f"{path} is damaged or cut off: {error}") from None


def read_decompressed(path: str, limit: int) -> bytes:
    """Returns the whole content of a file, and refuses one that has more than `limit` bytes of it."""
    with open_decompressed(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB for such a file; split it")
    return data


def raw_blocks(path: str) -> Iterator[list[bytes]]:
    """Yields the file's lines, undecoded, some at a time. From a pipe, a line comes as soon as it is written."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open_input(path))
        if compression := compression_of(path):
            file = stack.enter_context(compression(file, "rb"))
        read = file.read if compression else file.read1
        count = 0
        rest = b""
        try:
            while data := read(_BLOCK_BYTES):
                lines = (rest + data).split(b"\n")
                if len(lines[0]) > MAX_LINE_BYTES:  # No other line can be longer than a block.
                    raise UsageError(f"{path}, line {count + 1}, is over 1 MiB; put one sentence on a line")
                rest = lines.pop()
                if lines:
                    count += len(lines)
                    yield lines
        except DAMAGED_ARCHIVE as error:
            raise UsageError(f"{path} is damaged or cut off after line {count}: {error}") from None
        if not count and b"\r" in rest.strip():
            raise UsageError(f"{path} ends its lines with CR alone; save it with LF or CRLF")
        if rest.removeprefix(codecs.BOM_UTF8):
            yield [rest]


def read_blocks(path: str, skip_bad: bool = False) -> Iterator[list[str]]:
    """Yields every line of the file, blank ones too, as blocks of tidy text."""
    count = 0
    for block in raw_blocks(path):
        yield _tidy_block(block, path, count + 1, skip_bad)
        count += len(block)


def aligned_blocks(paths: Sequence[str], keep_blank_end: bool = False) -> Iterator[tuple[int, Columns]]:
    """Yields the number of a block's first line, and the same undecoded lines of each file.

    Lines at the end that are blank in every file are left out, unless `keep_blank_end` is set.
    A corpus is known by its lines when a run resumes, so an editor's extra blank line must not change them.
    """
    blocks = _side_by_side(paths)
    count = 0
    for columns in blocks if keep_blank_end else _without_blank_end(blocks):
        yield count + 1, columns
        count += len(columns[0])


def read_aligned(paths: Sequence[str], keep_blank_end: bool = False) -> Iterator[list[list[str]]]:
    """Yields blocks of the same lines of each file, as tidy text."""
    for first, columns in aligned_blocks(paths, keep_blank_end):
        yield [_tidy_block(column, path, first) for path, column in zip(paths, columns)]


def read_whole(paths: Sequence[str]) -> list[list[str]]:
    """Returns all lines of some small aligned files, as [files][lines]."""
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
    if len(paths) > 1 and all(map(is_regular_file, paths)):
        for _ in aligned_blocks(paths):  # Reading to the end is what finds a misalignment.
            pass


def is_regular_file(path: str) -> bool:
    """Tells whether the text can be read more than once, which that of a pipe cannot."""
    return path != STANDARD_INPUT and Path(path).is_file()


def _is_blank(line: bytes) -> bool:
    return not line.strip(b" \t\r")


def _side_by_side(paths: Sequence[str]) -> Iterator[Columns]:
    """Yields the lines that all files have. Any that go past the end of the shortest file must be blank."""
    leader = raw_blocks(paths[0])
    followers = [chain.from_iterable(raw_blocks(path)) for path in paths[1:]]
    count = 0
    for block in chain(leader, [[]]):  # The empty block checks what the followers have left.
        columns = [block, *(list(islice(lines, len(block))) for lines in followers)]
        shared = min(map(len, columns))
        count += shared
        if not block or shared < len(block):
            unread = [chain.from_iterable(leader), *followers]
            _check_surplus(paths, count, [chain(column[shared:], rest) for column, rest in zip(columns, unread)])
        if shared:
            yield [column[:shared] for column in columns]


def _check_surplus(paths: Sequence[str], shared: int, surplus: Sequence[Iterator[bytes]]) -> None:
    """Refuses the files if there is text among the lines that follow the `shared` ones."""
    tallies = [Counter(map(_is_blank, lines)) for lines in surplus]
    if not any(tally[False] for tally in tallies):
        return
    for path in filter(is_regular_file, paths):
        _tidy_block(next(raw_blocks(path), [])[:1], path, 1)  # UTF-16 miscounts, and that is the cause to name.
    shorter = next(index for index, tally in enumerate(tallies) if not tally)
    longer = next(index for index, tally in enumerate(tallies) if tally[False])
    earlier, later = sorted((shorter, longer))
    counts = [shared + tally.total() for tally in tallies]
    raise UsageError(
        f"{paths[later]} has {counts[later]} lines but {paths[earlier]} has {counts[earlier]}; "
        "the files must align line by line"
    )


def _without_blank_end(blocks: Iterator[Columns]) -> Iterator[Columns]:
    """Holds back lines that are blank in every file, until some text follows them."""
    held_back = 0
    for columns in blocks:
        end = len(columns[0])
        while end and all(_is_blank(column[end - 1]) for column in columns):
            end -= 1
        if end:
            for start in range(0, held_back, _BLOCK_BYTES):
                yield [[b""] * min(_BLOCK_BYTES, held_back - start) for _ in columns]
            yield [column[:end] for column in columns]
            held_back = 0
        held_back += len(columns[0]) - end

"""Turns the entries of files in any format into pairs of lines that all run in one direction."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import UsageError
from ..languages import Languages, direction
from ..text import MAX_LINE_BYTES, check_readable, format_suffix, is_regular_file, tidy
from ..xml import root_name
from .catalogs import read_mo, read_po
from .delimited import read_delimited
from .entries import EMPTY, NOT_UTF8, OTHER_LANGUAGES, Entry, Request, lacks_languages
from .records import read_json_lines, read_parquet
from .tmx import read_tmx
from .workbook import read_workbook
from .xliff import read_xliff

Reader = Callable[[str, Request], Iterator[Entry]]
_LINE_BREAK = re.compile("[\n\r\v\f\x85\u2028\u2029]")
_SAMPLE_PAIRS = 500
_CLEAR_MARGIN = 5  # So many more shared words than twice the other count show which way a file runs.
_MAX_KNOWN_DIRECTIONS = 1000


def _read_xml(path: str, request: Request) -> Iterator[Entry]:
    """Goes by the root element, whatever the suffix says."""
    root = root_name(path)
    if root not in ("tmx", "xliff"):
        raise UsageError(f"{path} is XML with the root <{root}>, which is neither TMX nor XLIFF; export it as either")
    return read_tmx(path, request) if root == "tmx" else read_xliff(path, request)


TABLE_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    ".parquet": read_parquet,
}
READERS: dict[str, Reader] = {
    **dict.fromkeys((".tmx", ".xliff", ".xlf", ".sdlxliff", ".mqxliff", ".mxliff", ".xml"), _read_xml),
    **dict.fromkeys((".po", ".pot"), read_po),
    **dict.fromkeys((".mo", ".gmo"), read_mo),
    **TABLE_READERS,
}


class Pair(NamedTuple):
    """Two tidy lines, and where they were found."""

    source: str
    target: str
    file: str  # In a workbook with several sheets this is book.xlsx#Sheet.
    line: int


@dataclass
class PairReader:
    """Reads files one after another. The first that tells its languages fixes them, and later ones are turned."""

    request: Request
    on_left_out: Callable[[Pair, str], object] = lambda pair, reason: None  # It is told of each entry that is no pair.
    languages: Languages = Languages()  # These are the languages that the files have told so far.
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # There is a line for the log about each file.
    _words: tuple[set[str], set[str]] = field(default_factory=lambda: (set(), set()))  # A sample from each side.

    @property
    def wanted(self) -> Languages:
        """The languages that the next entry must have."""
        return self.request.languages.completed_by(self.languages)

    def read(self, *paths: str) -> Iterator[Pair]:
        """Yields the pairs of all files, and refuses them if they have none at all."""
        check_pair_files(*paths)
        is_empty = True
        for path in paths:
            sample: list[Pair] = []
            for pair in self._read_file(path):
                is_empty = False
                if len(sample) < _SAMPLE_PAIRS:
                    sample.append(pair)
                yield pair
            self._refuse_reversed(sample, path)
        if is_empty:
            raise UsageError(f"there are no pairs in {' and '.join(paths)}{_summary(self.left_out)}")

    def _read_file(self, path: str) -> Iterator[Pair]:
        left_out: Counter[str] = Counter()
        directions: dict[Languages, int] = {}
        count = 0
        for entry in READERS[format_suffix(path)](path, self.request._replace(languages=self.wanted)):
            source, target = (tidy(_LINE_BREAK.sub(" ", side)) for side in (entry.source, entry.target))
            reason = entry.left_out or self._fault(source, target, path, entry.line)
            if not reason and entry.languages not in directions:
                directions[entry.languages] = self._direction(entry, path, directions)
            way = directions.get(entry.languages)
            if way is None:  # An entry that is left out settles nothing.
                way = direction(entry.languages, self.wanted)
            if way < 0:
                source, target = target, source
            pair = Pair(source, target, f"{path}#{entry.sheet}" if entry.sheet else path, entry.line)
            if not (reason or way):
                reason = OTHER_LANGUAGES
            if reason:
                left_out[reason] += 1
                self.on_left_out(pair, reason)
            else:
                count += 1
                yield pair
        if directions and not count:
            raise lacks_languages(path, directions, self.wanted)
        self.left_out += left_out
        languages = f", {self.wanted}" if any(self.wanted) else ""
        swapped = ", with the sides swapped" if -1 in directions.values() else ""
        self.notes.append(f"{path} has {count:,} pairs{languages}{swapped}{_summary(left_out)}")

    def _direction(self, entry: Entry, path: str, earlier: dict[Languages, int]) -> int:
        """Returns which way entries in these languages are read, or 0 if the user has chosen other languages."""
        way = direction(entry.languages, self.wanted)
        if way:
            told = entry.languages if way > 0 else entry.languages.swapped
            self.languages = self.languages.completed_by(told.without_regions())
        is_unasked = any(earlier.values()) and direction(entry.languages, self.request.languages)
        if (not way and is_unasked) or len(earlier) >= _MAX_KNOWN_DIRECTIONS:
            raise UsageError(
                f"{path} has pairs from {next(iter(earlier))}, and at line {entry.line} from {entry.languages}; "
                "choose with --src-lang and --dst-lang"
            )
        return way

    def _fault(self, source: str, target: str, path: str, line: int) -> str:
        """Returns the reason to leave a pair out, if any, and refuses one that could not be a line of plain text."""
        if not (source.strip() and target.strip()):
            return EMPTY
        try:
            size = max(len(source.encode()), len(target.encode()))
        except UnicodeEncodeError:
            if self.request.skip_bad_lines:
                return NOT_UTF8
            raise UsageError(f"{path}, line {line}, is not UTF-8; save the file as UTF-8") from None
        if size > MAX_LINE_BYTES:
            raise UsageError(f"{path}, line {line}, has a segment of over 1 MiB; split it into sentences")
        return ""

    def _refuse_reversed(self, sample: list[Pair], path: str) -> None:
        """Refuses a file whose sources have the words of earlier files' targets. Without a header, only they tell."""
        sources = {word for pair in sample for word in pair.source.lower().split()}
        targets = {word for pair in sample for word in pair.target.lower().split()}
        known_sources, known_targets = self._words
        straight = len((sources - targets) & known_sources) + len((targets - sources) & known_targets)
        crossed = len((sources - targets) & known_targets) + len((targets - sources) & known_sources)
        if crossed > 2 * straight + _CLEAR_MARGIN:
            raise UsageError(
                f"by its words, {path} runs the other way round than the files before it; "
                "swap its sides, or name the languages in each file's header"
            )
        known_sources |= sources - targets
        known_targets |= targets - sources


def check_pair_files(*paths: str) -> None:
    """Refuses a file that is missing, of an unknown format, or a pipe."""
    for path in paths:
        check_readable(path)
        if not is_regular_file(path):
            raise UsageError(f"{path} is not a regular file; a file of pairs is read more than once")
        if format_suffix(path) not in READERS:
            raise UsageError(
                f"the name of {path} does not tell a format that holds both languages (.tmx, .xliff, .po, .mo, .csv, "
                ".tsv, .xlsx, .jsonl or .parquet); give plain text as two files, as in --train-src and --train-dst"
            )


def read_pairs(path: str, request: Request) -> tuple[list[list[str]], str]:
    """Returns the pairs of a dev or test set as [columns][lines], and a line about them for the log."""
    reader = PairReader(request)
    pairs = list(reader.read(path))
    return [[pair.source for pair in pairs], [pair.target for pair in pairs]], reader.notes[0]


def _summary(left_out: Counter[str]) -> str:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common())
    return f"; left out: {counts}" if counts else ""

"""Turns a corpus into ids once, on all cores, and maps them from the disk ever after."""

import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..atomic import PARTIAL, removed_on_failure, write_text
from ..console import log, progress_bar
from ..errors import UsageError
from ..files import file_digest, fingerprint, locked, sync, writing
from ..process import usable_cores
from . import text
from .mapping import mapped
from .ragged import Array, Ragged
from .shuffle import scramble
from .text_field import TextField
from .voc import UNK, Voc

_VERSION = 4  # This is part of each folder's name, so raising it makes every corpus be encoded anew.
_BLOCKS_PER_WORKER = 2
Block = tuple[int, text.Columns]  # The number of the first line, and the same undecoded lines of each file.


class Encoded(NamedTuple):
    """A block of examples as ids, with the hashes of their text."""

    sides: list[Ragged]
    checksums: Array  # [examples]
    hashes: Array  # [examples, columns]
    counts: Counter[str]


@dataclass(frozen=True, eq=False)
class Places:
    """Where in the user's files each example was found, for text that was taken out of another format."""

    files: Sequence[str]
    rows: Array  # [examples, 2]: the index of the file, and the line there.

    @property
    def name(self) -> str:
        """What messages call all of these files."""
        if len(self.files) > 2:
            return f"{self.files[0]} and {len(self.files) - 1} more"
        return " and ".join(self.files)


@dataclass(frozen=True)
class TextCorpus:
    """A corpus as text: a file for each column, or one file with a tab between the columns (a *pasted* file).

    Each of the `text_fields` makes one side of the examples.
    """

    paths: Sequence[str]
    text_fields: Sequence[TextField]
    skip_bad_lines: bool = False
    places: Places | None = None

    @property
    def name(self) -> str:
        """What messages call the corpus, which is by the user's own files."""
        return self.places.name if self.places else " and ".join(self.paths)

    @property
    def width(self) -> int:
        """The number of columns that are read."""
        return 1 + max(text_field.column for text_field in self.text_fields)

    def path_of(self, text_field: TextField) -> str:
        """Returns the user's file that holds the text of this side."""
        return self.name if self.places else self.paths[min(text_field.column, len(self.paths) - 1)]

    def check_files(self) -> None:
        """Refuses a file that is missing, or that cannot be read twice."""
        for path in self.paths:
            text.check_readable(path)
            if not Path(path).is_file():
                raise UsageError(f"{path} is not a regular file; a corpus is read more than once")

    def place_of(self, index: int) -> tuple[str, int]:
        """Returns the user's file that holds the example with this index, and its line there, counted from 1."""
        if not self.places:
            return self.paths[0], index + 1
        file, line = self.places.rows[index].tolist()
        return self.places.files[file], line

    def blocks(self) -> Iterator[tuple[Block, int]]:
        """Yields undecoded blocks, each with the number of columns that a pasted line must have."""
        columns = 0
        for first, raw in text.aligned_blocks(self.paths):
            if not columns:  # The first line with text decides.
                columns = next((line.count(b"\t") + 1 for line in raw[0] if line.strip()), 0)
            yield (first, raw), columns

    def lines(self, block: Block, columns: int) -> tuple[list[list[str]], int]:
        """Returns the tidy lines of each column, and how many examples were skipped, and so left empty."""
        first, raw = block
        files = [text.decode(lines, path, first, self.skip_bad_lines) for path, lines in zip(self.paths, raw)]
        skipped = sum(None in example for example in zip(*files))
        if len(self.paths) < self.width:
            rows = [self._cells(line or "", number, columns) for number, line in enumerate(files[0], first)]
            files = [[row[column] for row in rows] for column in range(self.width)]
        return [[text.tidy(line or "") for line in lines] for lines in files], skipped

    def _cells(self, line: str, number: int, columns: int) -> list[str]:
        """Splits a pasted line at its tabs, and refuses it if it has the wrong number of columns."""
        if not text.tidy(line):
            return [""] * self.width
        cells = line.split("\t")
        if len(cells) != max(columns, self.width):
            raise UsageError(
                f"{self.paths[0]}, line {number}, has {len(cells)} tab-separated columns "
                f"instead of {max(columns, self.width)}; each line must be source<TAB>target"
            )
        return cells

    def encode(self, block: Block, columns: int) -> Encoded:
        """Returns a block's ids, with its counts of skipped examples, of bytes and of each side's unknown tokens."""
        first_line, _ = block
        lines, skipped = self.lines(block, columns)
        sides = [self._side(text_field, lines[text_field.column], first_line) for text_field in self.text_fields]
        counts = Counter(skipped=skipped, bytes=sum(len(line) + 1 for column in lines for line in column))
        for index, (side, text_field) in enumerate(zip(sides, self.text_fields)):
            unknown_in_tags = text_field.tag.count(UNK) * np.count_nonzero(side.lengths > 1)
            counts[f"unknown{index}"] = int(np.sum(side.ids == UNK) - unknown_in_tags)
        return Encoded(sides, _checksums(lines), text_hashes(lines), counts)

    def _side(self, text_field: TextField, lines: list[str], first_line: int) -> Ragged:
        try:
            return text_field.encode(lines, self.path_of(text_field), first_line)
        except UsageError:
            for index, line in enumerate(lines if self.places else [], first_line - 1):
                text_field.encode([line], *self.place_of(index))  # This fails again, and names the user's own line.
            raise


@dataclass(frozen=True)
class Corpus:
    """Every line of a corpus as ids, mapped from the cache."""

    source: TextCorpus
    folder: Path
    sides: tuple[Ragged, ...]
    checksums: Array  # [examples]: these identify the corpus and choose its dev split, so they must never change.
    hashes: Array  # [examples, columns]: unlike checksums, these are equal only where the text is.
    facts: dict[str, Any]  # These are the totals of `Encoded.counts`, and a description of the `content`.

    def __len__(self) -> int:
        return len(self.hashes)


def text_hashes(columns: Sequence[Sequence[str]]) -> Array:
    """Returns a 64-bit hash of each line, as [examples, columns]."""
    digests = (hashlib.blake2s(line.encode(), digest_size=8).digest() for example in zip(*columns) for line in example)
    return np.frombuffer(b"".join(digests), np.uint64).reshape(-1, len(columns))


def example_hashes(hashes: Array) -> Array:
    """Combines the columns of `hashes` [examples, columns] into one hash for each example."""
    combined = np.zeros(len(hashes), np.uint64)
    for column in hashes.T:
        combined = scramble(combined ^ column)
    return combined


def _checksums(columns: Sequence[Sequence[str]]) -> Array:
    """Returns a hash [examples] that combines the CRC-32 of each column's line."""
    checksums = [np.fromiter((zlib.crc32(line.encode()) for line in lines), np.uint64) for lines in columns]
    return example_hashes(np.stack(checksums, axis=1))


def open_corpus(source: TextCorpus, cache_dir: str = "") -> Corpus:
    """Returns the corpus from the cache, which is first filled if the files or vocabularies are new to it."""
    source.check_files()
    with ThreadPoolExecutor() as pool:
        digests = list(pool.map(file_digest, source.paths))
    key = fingerprint([_VERSION, digests, [text_field.key for text_field in source.text_fields], source.skip_bad_lines])
    folder = cache_folder(cache_dir) / key
    facts = cached(folder, lambda target: _fill(target, source))
    sides = tuple(
        Ragged(mapped(folder / f"ids{index}", _id_type(text_field.voc)), mapped(folder / f"bounds{index}", np.int64))
        for index, text_field in enumerate(source.text_fields)
    )
    hashes = mapped(folder / "hashes", np.uint64).reshape(-1, source.width)
    return Corpus(source, folder, sides, mapped(folder / "checksums", np.uint64), hashes, facts)


def cached(folder: Path, fill: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """Has one process `fill` the folder, whole or not at all, and returns the facts that `fill` gave."""
    if not _is_whole(folder):
        with locked(folder.with_suffix(".lock")), writing(folder):
            if not _is_whole(folder):
                partial = folder.with_suffix(PARTIAL)
                for stale in (partial, folder):
                    shutil.rmtree(stale, ignore_errors=True)
                partial.mkdir()
                with removed_on_failure(partial):
                    facts = fill(partial)
                    sizes = {path.name: path.stat().st_size for path in partial.iterdir()}
                    write_text(partial / "facts.json", json.dumps({"facts": facts, "sizes": sizes}))
                    partial.rename(folder)
    return json.loads((folder / "facts.json").read_bytes())["facts"]


def _is_whole(folder: Path) -> bool:
    """Tells whether each file is there at its full size, as clusters purge old files from scratch space one by one."""
    try:
        sizes = json.loads((folder / "facts.json").read_bytes())["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except OSError, ValueError:
        return False


def cache_folder(cache_dir: str) -> Path:
    """Returns the folder that the user has named, or else the default one. Only they can read one that is new."""
    folder = Path(cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tickmt")
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # The ids give the text away.
    return folder


def _id_type(voc: Voc) -> type:
    return np.uint16 if len(voc) <= 1 << 16 else np.int32


def _fill(folder: Path, source: TextCorpus) -> dict[str, Any]:
    """Encodes the corpus into `folder`, with the two arrays of a `Ragged` for each side, and returns its facts."""
    counts: Counter[str] = Counter()
    content_checksum = 0
    with ExitStack() as stack:
        blocks = _encode_all(source, stack)
        names = [f"{kind}{index}" for kind in ("ids", "bounds") for index in range(len(source.text_fields))]
        files = {name: stack.enter_context((folder / name).open("wb")) for name in [*names, "checksums", "hashes"]}
        bar = stack.enter_context(progress_bar())
        task = bar.add_task("", total=None)
        for index in range(len(source.text_fields)):
            files[f"bounds{index}"].write(np.int64(0).tobytes())
        for sides, checksums, hashes, block_counts in blocks:
            for index, (side, text_field) in enumerate(zip(sides, source.text_fields)):
                files[f"ids{index}"].write(side.ids.astype(_id_type(text_field.voc)).tobytes())
                files[f"bounds{index}"].write((side.bounds[1:] + counts[f"ids{index}"]).tobytes())
                counts[f"ids{index}"] += len(side.ids)
            files["hashes"].write(hashes.tobytes())
            files["checksums"].write(checksums.tobytes())
            content_checksum = zlib.crc32(checksums.tobytes(), content_checksum)
            counts.update(block_counts, lines=len(hashes))
            bar.update(task, description=f"encoding: {counts['lines']:,} lines")
        for file in files.values():
            sync(file)
    if not counts["lines"]:
        raise UsageError(f"{source.paths[0]} is empty")
    log.info("Encoded %s lines of %s", f"{counts['lines']:,}", source.name)
    return {**counts, "content": f"{counts['lines']} lines, checksum {content_checksum:08x}"}


def _encode_all(source: TextCorpus, stack: ExitStack) -> Iterator[Encoded]:
    """Returns the encoded blocks in order. Workers are forked at once, before the caller starts any thread."""
    blocks = source.blocks()
    workers = len(usable_cores())
    head = list(islice(blocks, _BLOCKS_PER_WORKER * workers))
    may_have_children = not multiprocessing.current_process().daemon  # The workers of a `Pool` may not.
    if workers == 1 or len(head) < 2 or not may_have_children:
        return (source.encode(*block) for block in chain(head, blocks))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (source,))
    stack.callback(pool.shutdown, cancel_futures=True)
    pending: deque[Future[Encoded]] = deque(pool.submit(_encode_in_worker, *block) for block in head)

    def results() -> Iterator[Encoded]:
        while pending:
            pending.extend(pool.submit(_encode_in_worker, *block) for block in islice(blocks, 1))
            yield pending.popleft().result()

    return results()


_worker_source: TextCorpus


def _start_worker(source: TextCorpus) -> None:
    """Sets up a forked worker, which leaves interruptions to its parent and ends when that does."""
    global _worker_source
    _worker_source = source
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def follow_parent() -> None:  # An orphan would hold the cache's lock for ever.
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _encode_in_worker(block: Block, columns: int) -> Encoded:
    return _worker_source.encode(block, columns)

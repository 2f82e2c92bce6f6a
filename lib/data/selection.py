"""Chooses the examples of a corpus that are trained on, and those held out as a dev set."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..console import log
from ..errors import UsageError
from ..files import fingerprint, sync
from .cache import Corpus, cached, example_hashes, text_hashes
from .cleaning import verdict
from .cleaning.duplicates import find_repeats
from .lengths import LengthCounts
from .mapping import mapped
from .ragged import Array

_VERSION = 2  # This is part of each folder's name, so raising it makes every selection be made anew.
_NOT_UTF8 = "not UTF-8"
_MAX_SUMMARY_CHARS = 80
_CHUNK_LINES = 1 << 18
_SAMPLE_SIZE = 1000
_LOW_COVERAGE = 0.9
_MAX_HELD_OUT_LENGTH = 1000
_EXAMPLES_PER_HELD_OUT = 20  # A dev set takes a twentieth of the distinct examples at most.


@dataclass(frozen=True)
class Filters:
    """The rules that keep examples out of training. Their fingerprint names the selection's folder in the cache."""

    max_lengths: Sequence[int]  # There is one for each column, and EOS is not counted.
    batch_len: int | None = None
    max_ratio: float = 0
    drop_duplicates: bool = False
    clean: bool = False
    hold_out: int = 0  # The most examples to split off as a dev set.
    source_columns: Sequence[int] = (0,)  # No line of a split-off dev set's sources is trained on as a source.
    held_out_elsewhere: Sequence[Sequence[str]] = field(default_factory=list)  # The columns of another corpus's split.


class DroppedLine(NamedTuple):
    """A line that is not trained on."""

    number: int  # This is its index in the corpus, from 0.
    reason: str
    text: list[str]  # [columns]


@dataclass(frozen=True)
class Selection:
    """The lines of a corpus that passed the filters, the dev set that was split off, and statistics of the former."""

    corpus: Corpus
    folder: Path  # It lies in the cache.
    kept: Array  # [examples]: line indices, ascending.
    held_out: list[list[str]]  # [columns][examples]: the dev set's text.
    held_out_checksums: list[int]
    kept_sample: list[int]  # The lowest checksums of the kept examples.
    dropped: dict[str, int]  # This counts the lines that were left out, by reason.
    typical_lengths: list[int]  # [sides]: 99% of the sentences are no longer.
    length_ratios: list[list[list[float]]]  # [source side][target side]: the least and the most that are usual.

    @cached_property
    def tokens(self) -> list[int]:
        """The number of tokens on each side of the kept examples, with EOS."""
        totals = np.zeros(len(self.corpus.sides), np.int64)
        for lengths in self._kept_lengths():
            totals += lengths.sum(1, dtype=np.int64)
        return [int(total) for total in totals]

    @property
    def target_tokens(self) -> int:
        """The number of those on the last side."""
        return self.tokens[-1]

    @property
    def summary(self) -> str:
        """The number of kept lines, and a checksum that tells which they are."""
        return f"{len(self.kept):,} (crc {zlib.crc32(self.kept.data):08x})"

    @cached_property
    def longest(self) -> int:
        """The most tokens on any side of a kept example, with EOS."""
        return max(int(lengths.max()) for lengths in self._kept_lengths())

    def _kept_lengths(self) -> Iterator[Array]:
        for start in range(0, len(self.kept), _CHUNK_LINES):
            yield np.stack([side.lengths_of(self.kept[start : start + _CHUNK_LINES]) for side in self.corpus.sides])

    def count_among(self, columns: Sequence[Sequence[str]]) -> int:
        """Returns how many of the examples with this text, as [columns][examples], are trained on too."""
        hashes = example_hashes(text_hashes(columns))
        found = np.zeros(len(hashes), bool)
        for start in range(0, len(self.kept), _CHUNK_LINES):
            chunk = np.sort(example_hashes(self.corpus.hashes[self.kept[start : start + _CHUNK_LINES]]))
            found |= chunk[np.searchsorted(chunk, hashes) % len(chunk)] == hashes
        return int(found.sum())

    def dropped_lines(self) -> Iterator[DroppedLine]:
        """Yields the lines that `dropped` counts, in order, with their text from the files."""
        codes = mapped(self.folder / "reasons", np.uint8)
        reasons = list(self.dropped)
        for index, text, is_skipped in _read(self.corpus, np.flatnonzero(codes)):
            yield DroppedLine(index, _NOT_UTF8 if is_skipped else reasons[codes[index]], text)


def select(corpus: Corpus, filters: Filters) -> Selection:
    """Returns the lines that pass the filters, from the cache if they are there, and logs what was left out."""
    junk = verdict.find_faults(corpus) if filters.clean else None
    folder = corpus.folder / fingerprint([_VERSION, filters.clean and verdict.VERSION, asdict(filters)])
    facts = cached(folder, lambda target: _fill(target, corpus, filters, junk))
    selection = Selection(corpus, folder, mapped(folder / "kept", np.int64), **facts)
    _report(selection)
    _warn_of_low_coverage(corpus)
    return selection


def _report(selection: Selection) -> None:
    """Logs the counts by reason, and refuses a selection that is empty."""
    source = selection.corpus.source
    noun = "pair" if source.width > 1 else "line"
    counts = [f"{count:,} {reason}" for reason, count in selection.dropped.items() if count > 0]
    if not len(selection.kept):
        raise UsageError(f"no {noun} of {source.place_of(0)[0]} is left to train on: {', '.join(counts)}")
    head = f"Training on {len(selection.kept):,} {noun}s"
    summary = f"{head}; left out: {', '.join(counts)}" if counts else head
    if len(summary) <= _MAX_SUMMARY_CHARS:
        log.info("%s", summary)
        return
    log.info("%s; left out:", head)
    for count in counts:
        log.info("  %s", count)


def _warn_of_low_coverage(corpus: Corpus) -> None:
    for index, side in enumerate(corpus.sides):
        tokens_without_eos = len(side.ids) - len(side)
        coverage = 1 - corpus.facts[f"unknown{index}"] / max(1, tokens_without_eos)
        if coverage < _LOW_COVERAGE:
            path = corpus.source.path_of(corpus.source.text_fields[index])
            log.warning("THE VOCABULARY COVERS ONLY %.1f%% OF THE TOKENS in %s", 100 * coverage, path)


def lowest_checksums(*samples: Sequence[int]) -> list[int]:
    """Merges samples of the lowest checksums.

    A dev split takes the lowest ones too, so such a sample tells if another corpus's split would have known examples.
    """
    return sorted({checksum for sample in samples for checksum in sample})[:_SAMPLE_SIZE]


def _chunks(corpus: Corpus) -> Iterator[tuple[Array, Array]]:
    """Yields the corpus in chunks: line indices [lines], and the lengths without EOS as [sides, lines]."""
    for start in range(0, len(corpus), _CHUNK_LINES):
        index = np.arange(start, min(start + _CHUNK_LINES, len(corpus)))
        yield index, np.stack([side.lengths_of(index) - 1 for side in corpus.sides])


def _faults(lengths: Array, corpus: Corpus, filters: Filters) -> dict[str, Array]:
    """Returns for each reason to drop a line a mask [lines] of those that it applies to."""
    limits = np.array([filters.max_lengths[text_field.column] for text_field in corpus.source.text_fields])
    shortest = lengths.min(axis=0)
    longest = lengths.max(axis=0)
    return {
        "with an empty side": shortest == 0,
        "over max-srclen or max-dstlen": (lengths > limits[:, None]).any(axis=0),
        "over batch-len": longest >= (filters.batch_len or np.inf),
        "over max-length-ratio": longest / np.maximum(shortest, 1) > (filters.max_ratio or np.inf),
    }


def _hold_out(corpus: Corpus, count: int, junk: Array | None) -> Array:
    """Returns the indices of at most `count` lines for a dev set, none of which cleaning found to be `junk` [lines].

    They have the lowest checksums, which is a sample that moves with neither the seed nor the run's filters.
    """
    chosen = np.zeros(0, np.int64)
    distinct = 0
    for index, lengths in _chunks(corpus):
        is_eligible = ((lengths > 0) & (lengths <= _MAX_HELD_OUT_LENGTH)).all(axis=0)
        if junk is not None:
            is_eligible &= junk[index] == verdict.Fault.NONE
        pool = np.concatenate([chosen, index[is_eligible]])
        firsts = np.unique(corpus.checksums[pool], return_index=True)[1]
        distinct += len(firsts) - len(chosen)
        chosen = pool[firsts[:count]]
    return np.sort(chosen[: distinct // _EXAMPLES_PER_HELD_OUT])


def _read(corpus: Corpus, chosen: Array) -> Iterator[tuple[int, list[str], bool]]:
    """Reads the `chosen` lines, which ascend, from the files again.

    It yields each one's index, its text in each column, and whether it was skipped for not being UTF-8.
    """
    if not len(chosen):
        return
    for (first, raw), columns in corpus.source.blocks():
        start = first - 1  # Lines are numbered from 1, but indexed from 0.
        low, high = np.searchsorted(chosen, [start, start + len(raw[0])])
        for index in chosen[low:high].tolist():
            lines, skipped = corpus.source.lines((index + 1, [[file[index - start]] for file in raw]), columns)
            yield index, [line for (line,) in lines], bool(skipped)


def _text_of(corpus: Corpus, chosen: Array) -> list[list[str]]:
    """Returns the text of the `chosen` lines as [columns][lines]."""
    texts = [text for _, text, _ in _read(corpus, chosen)]
    return [[text[column] for text in texts] for column in range(corpus.source.width)]


def _shares_a_source(hashes: Array, dev_hashes: Array, filters: Filters) -> Array:
    """Tells for each example whether the dev set has its source. Both arrays are [examples, columns]."""
    return np.any([np.isin(hashes[:, column], dev_hashes[:, column]) for column in filters.source_columns], axis=0)


def _count_reasons(faults: dict[str, Array], dropped: Counter[str]) -> Array:
    """Counts each line under the first of its `faults`, and returns that reason's place in `dropped`, or else 0."""
    dropped.update(dict.fromkeys(faults, 0))
    places = [list(dropped).index(reason) for reason in faults]
    codes = np.select(list(faults.values()), places, 0).astype(np.uint8)
    dropped.update({reason: int(np.count_nonzero(codes == place)) for reason, place in zip(faults, places)})
    return codes


def _fill(folder: Path, corpus: Corpus, filters: Filters, junk: Array | None) -> dict[str, Any]:
    """Writes the kept lines' indices into `folder`, and returns the other fields of the `Selection`.

    It also writes a byte for each line: 0 if that is kept, or else the place of its reason in `dropped`.
    """
    chosen = _hold_out(corpus, filters.hold_out, junk) if filters.hold_out else np.zeros(0, np.int64)
    dev_hashes = text_hashes(filters.held_out_elsewhere) if filters.held_out_elsewhere else corpus.hashes[chosen]
    is_repeat = find_repeats(corpus) if filters.drop_duplicates else None
    skipped = corpus.facts["skipped"]  # They are stored as empty.
    dropped = Counter({_NOT_UTF8: skipped, "with an empty side": -skipped})
    counts = LengthCounts(len(corpus.sides))
    kept_sample: list[int] = []
    with (folder / "kept").open("wb") as file, (folder / "reasons").open("wb") as reasons_file:
        for index, lengths in _chunks(corpus):
            faults = _faults(lengths, corpus, filters)
            if junk is not None:
                faults |= {reason: junk[index] == fault for fault, reason in verdict.REASONS.items()}
            faults["for the dev set"] = _shares_a_source(corpus.hashes[index], dev_hashes, filters)
            if is_repeat is not None:
                faults[verdict.REASONS[verdict.Fault.DUPLICATE]] = is_repeat[index]
            codes = _count_reasons(faults, dropped)
            keep = codes == 0
            reasons_file.write(codes.tobytes())
            file.write(index[keep].tobytes())
            counts.add(lengths[:, keep])
            kept_sample = lowest_checksums(kept_sample, np.sort(corpus.checksums[index[keep]])[:_SAMPLE_SIZE].tolist())
        sync(file)
        sync(reasons_file)
    return {
        "held_out": _text_of(corpus, chosen),
        "held_out_checksums": corpus.checksums[chosen].tolist(),
        "kept_sample": kept_sample,
        "dropped": dict(dropped),
        "typical_lengths": counts.typical_lengths(),
        "length_ratios": counts.usual_ratios(),
    }

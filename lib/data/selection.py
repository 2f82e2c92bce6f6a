"""Chooses the examples of a corpus that are trained on, and those held out as a dev set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..console import log
from ..errors import UsageError
from ..files import fingerprint, sync
from .cache import Corpus, cached, example_hashes, text_hashes
from .lengths import LengthCounts
from .mapping import mapped
from .ragged import Array

_CHUNK = 1 << 18
_LOW_COVERAGE = 0.9
_MAX_HELD_OUT_LENGTH = 1000


@dataclass(frozen=True)
class Filters:
    max_lengths: Sequence[int]  # For each column, EOS not counted.
    batch_len: int | None = None
    max_ratio: float = 0
    drop_duplicates: bool = False
    hold_out: int = 0  # The most examples to split off as a dev set.
    source_columns: Sequence[int] = (0,)  # No line of a split-off dev set's sources is trained on as a source.
    held_out_elsewhere: Sequence[Sequence[str]] = field(default_factory=list)  # The columns of another corpus's split.


@dataclass(frozen=True)
class Selection:
    corpus: Corpus
    folder: Path  # In the cache.
    kept: Array  # Line indices, ascending.
    held_out: list[list[str]]  # The text of each column.
    dropped: dict[str, int]
    typical_lengths: list[int]  # Of each side: 99% of the sentences are no longer.
    length_ratios: list[list[list[float]]]  # [source side][target side]: the least and the most that are usual.

    def count_among(self, columns: Sequence[Sequence[str]]) -> int:
        """How many of these examples are trained on too."""
        hashes = example_hashes(text_hashes(columns))
        found = np.zeros(len(hashes), bool)
        for start in range(0, len(self.kept), _CHUNK):
            chunk = np.sort(example_hashes(self.corpus.hashes[self.kept[start : start + _CHUNK]]))
            found |= chunk[np.searchsorted(chunk, hashes) % len(chunk)] == hashes
        return int(found.sum())


def select(corpus: Corpus, filters: Filters) -> Selection:
    folder = corpus.folder / fingerprint(asdict(filters))
    facts = cached(folder, lambda target: _fill(target, corpus, filters))
    selection = Selection(corpus, folder, mapped(folder / "kept", np.int64), **facts)
    source, noun = corpus.source, "pair" if corpus.source.width > 1 else "line"
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in selection.dropped.items() if count > 0)
    if not len(selection.kept):
        raise UsageError(f"no {noun} of {source.paths[0]} is left to train on: {dropped}")
    log.info("Training on %s %ss%s", f"{len(selection.kept):,}", noun, f"; left out: {dropped}" if dropped else "")
    for index, side in enumerate(corpus.sides):
        coverage = 1 - corpus.facts[f"unknown{index}"] / max(1, len(side.ids) - len(side))
        if coverage < _LOW_COVERAGE:
            path = source.path_of(source.text_fields[index])
            log.warning("THE VOCABULARY COVERS ONLY %.1f%% OF THE TOKENS in %s", 100 * coverage, path)
    return selection


def _chunks(corpus: Corpus) -> Iterator[tuple[Array, Array]]:
    """Line indices, and the sides' lengths without EOS as [sides, lines]."""
    for start in range(0, len(corpus), _CHUNK):
        index = np.arange(start, min(start + _CHUNK, len(corpus)))
        yield index, np.stack([side.lengths_of(index) - 1 for side in corpus.sides])


def _faults(lengths: Array, corpus: Corpus, filters: Filters) -> dict[str, Array]:
    limits = np.array([filters.max_lengths[text_field.column] for text_field in corpus.source.text_fields])
    shortest, longest = lengths.min(axis=0), lengths.max(axis=0)
    return {
        "with an empty side": shortest == 0,
        "over max-srclen or max-dstlen": (lengths > limits[:, None]).any(axis=0),
        "over batch-len": longest >= (filters.batch_len or np.inf),
        "over max-length-ratio": longest / np.maximum(shortest, 1) > (filters.max_ratio or np.inf),
    }


def _hold_out(corpus: Corpus, count: int) -> Array:
    """The examples with the lowest checksums: a sample that moves with neither the seed nor the run's filters."""
    chosen, distinct = np.zeros(0, np.int64), 0
    for index, lengths in _chunks(corpus):
        pool = np.concatenate([chosen, index[((lengths > 0) & (lengths <= _MAX_HELD_OUT_LENGTH)).all(axis=0)]])
        firsts = np.unique(corpus.checksums[pool], return_index=True)[1]
        distinct += len(firsts) - len(chosen)
        chosen = pool[firsts[:count]]
    return np.sort(chosen[: distinct // 20])


def _text_of(corpus: Corpus, chosen: Array) -> list[list[str]]:
    texts: list[list[str]] = [[] for _ in range(corpus.source.width)]
    for (first, raw), columns in corpus.source.blocks() if len(chosen) else ():
        rows = chosen[(chosen >= first - 1) & (chosen < first - 1 + len(raw[0]))] - (first - 1)
        lines, _ = corpus.source.lines((first, [[file[row] for row in rows] for file in raw]), columns)
        for text, found in zip(texts, lines):
            text += found
    return texts


def _shares_a_source(hashes: Array, dev_hashes: Array, filters: Filters) -> Array:
    """Tells for each example whether the dev set has its source. Both arrays are [examples, columns]."""
    return np.any([np.isin(hashes[:, column], dev_hashes[:, column]) for column in filters.source_columns], axis=0)


def _fill(folder: Path, corpus: Corpus, filters: Filters) -> dict[str, Any]:
    chosen = _hold_out(corpus, filters.hold_out) if filters.hold_out else np.zeros(0, np.int64)
    dev_hashes = text_hashes(filters.held_out_elsewhere) if filters.held_out_elsewhere else corpus.hashes[chosen]
    if filters.drop_duplicates:
        is_repeat = np.ones(len(corpus), bool)
        is_repeat[np.unique(example_hashes(corpus.hashes), return_index=True)[1]] = False
    skipped = corpus.facts["skipped"]  # They are stored as empty.
    dropped = Counter({"not UTF-8": skipped, "with an empty side": -skipped})
    counts = LengthCounts(len(corpus.sides))
    with (folder / "kept").open("wb") as file:
        for index, lengths in _chunks(corpus):
            faults = _faults(lengths, corpus, filters)
            faults["for the dev set"] = _shares_a_source(corpus.hashes[index], dev_hashes, filters)
            if filters.drop_duplicates:
                faults["duplicates"] = is_repeat[index]
            keep = np.ones(len(index), bool)
            for reason, applies in faults.items():
                dropped[reason] += int(np.sum(keep & applies))
                keep &= ~applies
            file.write(index[keep].tobytes())
            counts.add(lengths[:, keep])
        sync(file)
    return {
        "held_out": _text_of(corpus, chosen),
        "dropped": dict(dropped),
        "typical_lengths": counts.typical_lengths(),
        "length_ratios": counts.usual_ratios(),
    }

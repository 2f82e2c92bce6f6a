"""Chooses the examples of a corpus that are trained on, and those held out as a dev set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..console import log
from ..errors import UsageError
from ..files import fingerprint, sync
from .cache import Corpus, cached, mapped, text_hashes
from .ragged import Array

_CHUNK = 1 << 18
_LOW_COVERAGE = 0.9
_MAX_HELD_OUT_LENGTH = 1000


@dataclass(frozen=True)
class Filters:
    max_lengths: Sequence[int]  # For each side, EOS not counted.
    batch_len: int | None = None
    max_ratio: float = 0
    drop_duplicates: bool = False
    hold_out: int = 0


@dataclass(frozen=True)
class Selection:
    corpus: Corpus
    kept: Array  # Line indices, ascending.
    held_out: list[list[str]]  # The text of each side.
    dropped: dict[str, int]
    typical_length: int  # Of the first side: 99% of the sentences are no longer.

    def count_among(self, sides: Sequence[Sequence[str]]) -> int:
        """How many of these examples are trained on too."""
        hashes = text_hashes(sides)
        found = np.zeros(len(hashes), bool)
        for start in range(0, len(self.kept), _CHUNK):
            chunk = np.sort(self.corpus.hashes[self.kept[start : start + _CHUNK]])
            found |= chunk[np.searchsorted(chunk, hashes) % len(chunk)] == hashes
        return int(found.sum())


def select(corpus: Corpus, filters: Filters) -> Selection:
    folder = corpus.folder / fingerprint(asdict(filters))
    facts = cached(folder, lambda target: _fill(target, corpus, filters))
    selection = Selection(corpus, mapped(folder / "kept", np.int64), **facts)
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in selection.dropped.items() if count > 0)
    if not len(selection.kept):
        raise UsageError(f"no pair of {corpus.source.paths[0]} is left to train on: {dropped}")
    log.info("Training on %s pairs%s", f"{len(selection.kept):,}", f"; left out: {dropped}" if dropped else "")
    for index, side in enumerate(corpus.sides):
        coverage = 1 - corpus.facts[f"unknown{index}"] / max(1, len(side.ids) - len(side))
        if coverage < _LOW_COVERAGE:
            path = corpus.source.paths[min(index, len(corpus.source.paths) - 1)]
            log.warning("THE VOCABULARY COVERS ONLY %.1f%% OF THE TOKENS in %s", 100 * coverage, path)
    return selection


def _chunks(corpus: Corpus) -> Iterator[tuple[Array, Array]]:
    """Line indices, and the sides' lengths without EOS as [sides, lines]."""
    for start in range(0, len(corpus), _CHUNK):
        index = np.arange(start, min(start + _CHUNK, len(corpus)))
        yield index, np.stack([side.lengths_of(index) - 1 for side in corpus.sides])


def _faults(lengths: Array, filters: Filters) -> dict[str, Array]:
    shortest, longest = lengths.min(axis=0), lengths.max(axis=0)
    return {
        "with an empty side": shortest == 0,
        "over max-srclen or max-dstlen": (lengths > np.array(filters.max_lengths)[:, None]).any(axis=0),
        "over batch-len": longest >= (filters.batch_len or np.inf),
        "over max-length-ratio": longest / np.maximum(shortest, 1) > (filters.max_ratio or np.inf),
    }


def _hold_out(corpus: Corpus, count: int) -> Array:
    """The examples with the lowest hashes: a sample that moves with neither the seed nor the run's filters."""
    chosen, distinct = np.zeros(0, np.int64), 0
    for index, lengths in _chunks(corpus):
        pool = np.concatenate([chosen, index[((lengths > 0) & (lengths <= _MAX_HELD_OUT_LENGTH)).all(axis=0)]])
        firsts = np.unique(corpus.hashes[pool], return_index=True)[1]
        distinct += len(firsts) - len(chosen)
        chosen = pool[firsts[:count]]
    return np.sort(chosen[: distinct // 20])


def _text_of(corpus: Corpus, chosen: Array) -> list[list[str]]:
    sides: list[list[str]] = [[] for _ in corpus.sides]
    for (first, raw), columns in corpus.source.blocks() if len(chosen) else ():
        rows = chosen[(chosen >= first - 1) & (chosen < first - 1 + len(raw[0]))] - (first - 1)
        lines, _ = corpus.source.sides((first, [[file[row] for row in rows] for file in raw]), columns)
        for side, found in zip(sides, lines):
            side += found
    return sides


def _fill(folder: Path, corpus: Corpus, filters: Filters) -> dict[str, Any]:
    chosen = _hold_out(corpus, filters.hold_out) if filters.hold_out else np.zeros(0, np.int64)
    if filters.drop_duplicates:
        is_repeat = np.ones(len(corpus), bool)
        is_repeat[np.unique(corpus.hashes, return_index=True)[1]] = False
    skipped = corpus.facts["skipped"]  # They are stored as empty.
    dropped = Counter({"not UTF-8": skipped, "with an empty side": -skipped})
    histogram: Counter[int] = Counter()
    with (folder / "kept").open("wb") as file:
        for index, lengths in _chunks(corpus):
            faults = _faults(lengths, filters)
            faults["for the dev set"] = np.isin(corpus.hashes[index], corpus.hashes[chosen])
            if filters.drop_duplicates:
                faults["duplicates"] = is_repeat[index]
            keep = np.ones(len(index), bool)
            for reason, applies in faults.items():
                dropped[reason] += int(np.sum(keep & applies))
                keep &= ~applies
            file.write(index[keep].tobytes())
            histogram.update(dict(enumerate(np.bincount(lengths[0, keep]).tolist())))
        sync(file)
    typical = np.searchsorted(np.cumsum(list(histogram.values())), 0.99 * histogram.total())
    return {"held_out": _text_of(corpus, chosen), "dropped": dict(dropped), "typical_length": int(typical)}

"""Applies all the cleaning rules to a corpus, once, and keeps their verdict in the cache."""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from ...console import log
from ...errors import UsageError
from ...files import sync
from ...process import usable_cores
from ..cache import Corpus, cached
from ..mapping import mapped
from ..ragged import Array
from ..shuffle import permute
from .columns import Column, chunks_of, columns_of
from .copies import CopyRule
from .duplicates import find_repeats, repeats_are_counts
from .misaligned import AlignmentRule
from .ratios import RatioRule
from .scripts import ScriptRule
from .slips import Slip, SlipFinder

VERSION = 1  # This is part of the cache's names. A rule that changes would change the pairs of a resumed run.
_SAMPLE_LINES = 60_000
_SAMPLE_TOKENS = 2_000_000
_SAMPLE_SEED = 0
_MAX_THREADS = 16


class Fault(IntEnum):
    """What is wrong with a line. Of several faults, the first counts."""

    NONE = 0
    DUPLICATE = 1
    COPY = 2
    SCRIPT = 3
    RATIO = 4
    MISALIGNED = 5


REASONS = {
    Fault.DUPLICATE: "duplicates",
    Fault.COPY: "untranslated copies",
    Fault.SCRIPT: "in the wrong script",
    Fault.RATIO: "with an absurd length ratio",
    Fault.MISALIGNED: "misaligned",
}


def find_faults(corpus: Corpus) -> Array:
    """Returns the `Fault` of each line, which depends on no other filter, and refuses a corpus whose sides slip."""
    folder = corpus.folder / f"cleaning-{VERSION}"
    facts = cached(folder, lambda target: _fill(target, corpus))
    if facts["slip"]:
        raise _slip_error(corpus, Slip(*facts["slip"]))
    for note in facts["notes"]:
        log.info("%s", note)
    return mapped(folder / "faults", np.uint8)


def _slip_error(corpus: Corpus, slip: Slip) -> UsageError:
    path, line = corpus.source.place_of(slip.start)
    distance = "1 line" if abs(slip.offset) == 1 else f"{abs(slip.offset)} lines"
    return UsageError(
        f"{path}: the sides slip apart at about line {line}; for {slip.end - slip.start:,} pairs, each translation is "
        f"{distance} {'below' if slip.offset > 0 else 'above'} its source. Look for a missing or an extra line there, "
        "or give --clean false to train on the corpus as it is"
    )


def _fill(folder: Path, corpus: Corpus) -> dict[str, Any]:
    judge = _Judge(corpus)
    with ThreadPoolExecutor(min(len(usable_cores()), _MAX_THREADS)) as pool:
        slip = judge.run(pool)
    with (folder / "faults").open("wb") as file:
        file.write(judge.faults.tobytes())
        sync(file)
    return {"slip": slip, "notes": judge.notes}


class _Judge:
    """Fills in the `faults` [lines], and `notes` for the user on the rules that did not apply."""

    def __init__(self, corpus: Corpus) -> None:
        self._columns = columns_of(corpus)
        self._is_repeat = find_repeats(corpus)
        self._is_judged = np.zeros(len(corpus), bool)
        for index in chunks_of(self._columns):
            self._is_judged[index] = np.all([column.lengths(index) > 0 for column in self._columns], axis=0)
        self.faults = np.zeros(len(corpus), np.uint8)
        self.notes: list[str] = []

    def run(self, pool: Executor) -> Slip | None:
        """Applies the rules, and returns a slip if there is one. A language model's text has no pairs to judge."""
        sample = _sample(self._columns, self._is_judged & ~self._is_repeat)
        if not len(sample):
            return None
        self._mark_duplicates(sample)
        if len(self._columns) == 1:
            self._mark_scripts(sample)
            return None
        rules = _PairRules(self._columns, sample)

        def mark(index: Array) -> None:
            index = index[self._is_judged[index]]
            self.faults[index] = rules.faults(index)

        list(pool.map(mark, chunks_of(self._columns)))
        return self._mark_misaligned(sample, rules.ratio, pool)

    def _mark_duplicates(self, sample: Array) -> None:
        is_duplicate = self._is_repeat & self._is_judged
        if repeats_are_counts(self._columns, sample, is_duplicate.sum() / self._is_judged.sum()):
            self.notes.append("Cleaning keeps duplicates, since the corpus is a list of words with many repeats")
        else:
            self.faults[is_duplicate] = Fault.DUPLICATE
            self._is_judged &= ~is_duplicate

    def _mark_scripts(self, sample: Array) -> None:
        (column,) = self._columns
        rule = ScriptRule(column.voc, column.take(sample))
        for chunk in chunks_of(self._columns):
            index = chunk[self._is_judged[chunk]]
            self.faults[index[rule.applies(column.take(index))]] = Fault.SCRIPT

    def _mark_misaligned(self, sample: Array, ratio_rule: RatioRule, pool: Executor) -> Slip | None:
        """Pairs with another fault are scored too, since a slip gives many of them absurd ratios."""
        source, target = self._columns
        is_scored = self._is_judged & (source.hashes != target.hashes)
        slips = SlipFinder(source, target, is_scored & ~self._is_repeat)
        sample = sample[is_scored[sample]]
        rule = AlignmentRule(source, target, sample[self.faults[sample] == Fault.NONE], pool)
        if not rule.is_reliable:
            self.notes.append("Cleaning could not learn which words translate each other, so misaligned pairs stay")
            return slips.by_lengths(ratio_rule) or slips.by_retraining(sample, pool)
        scores = np.zeros(len(self.faults), np.int16)

        def score(index: Array) -> None:
            index = index[is_scored[index]]
            scores[index] = rule.scores(index, index)
            index = index[self.faults[index] == Fault.NONE]
            self.faults[rule.misaligned(index, scores[index])] = Fault.MISALIGNED

        list(pool.map(score, chunks_of(self._columns)))
        return slips.by_scores(rule, scores) or slips.by_lengths(ratio_rule)


class _PairRules:
    """The rules that need no aligner."""

    def __init__(self, columns: Sequence[Column], sample: Array) -> None:
        self._source, self._target = columns
        different = sample[self._source.hashes[sample] != self._target.hashes[sample]]
        typical = different if len(different) else sample  # Copies would bring the sources' script and lengths in.
        self._copy = CopyRule(self._source, self._target, different)
        self._source_script = ScriptRule(self._source.voc, self._source.take(typical))
        self._target_script = ScriptRule(self._target.voc, self._target.take(typical))
        self.ratio = RatioRule(self._source.lengths(typical), self._target.lengths(typical))

    def faults(self, index: Array) -> Array:
        """Returns the `Fault` of each pair at `index` [chosen], none of which has an empty side."""
        sources = self._source.take(index)
        targets = self._target.take(index)
        is_identical = self._source.hashes[index] == self._target.hashes[index]
        is_foreign = np.stack([self._source_script.applies(sources), self._target_script.applies(targets)])
        found = {
            Fault.COPY: self._copy.applies(sources, targets, is_identical),
            # A name that is rightly copied keeps its script and its length.
            Fault.SCRIPT: np.where(is_identical, is_foreign.all(axis=0), is_foreign.any(axis=0)),
            Fault.RATIO: self.ratio.applies(sources.lengths, targets.lengths) & ~is_identical,
        }
        return np.select(list(found.values()), list(found), Fault.NONE)


def _sample(columns: Sequence[Column], is_eligible: Array) -> Array:
    """Returns the indices of some eligible lines, in a random order that is the same for each run."""
    eligible = np.flatnonzero(is_eligible)
    sample = eligible[permute(np.arange(min(len(eligible), _SAMPLE_LINES)), len(eligible), _SAMPLE_SEED)]
    tokens = np.cumsum(np.max([column.lengths(sample) for column in columns], axis=0))
    return sample[: 1 + np.searchsorted(tokens, _SAMPLE_TOKENS)]

"""Finds pairs that are not translations of each other, by setting their scores against those of random pairs."""

from concurrent.futures import Executor

import numpy as np

from ..aligner import affordable
from ..ragged import Array
from .columns import Column
from .scorer import SCORE_BIT, Scorer

_FOLDS = 2
_TRAINING_CELLS = 6_000_000  # Each fold has so many.
_TRAINING_LENGTH_SHARE = 0.8  # If not all pairs are affordable, the longest stay out, as they teach least.
_MEASURED_PAIRS = 10_000
_MIN_PAIRS = 100
_GOOD_QUANTILE = 0.95  # A good score beats this share of random pairs.
_MIN_GOOD_SHARE = 0.4  # With fewer good pairs, a bad score may only show how little the aligner knows.
_MAX_CUT_QUANTILE = 0.99
_MAX_CUT = -SCORE_BIT // 64  # Not knowing a pair is no reason to drop it.
_MIN_CHARACTERS = 25  # A word or a term may have a right translation that the aligner has never seen.
_NO_CUT = int(np.iinfo(np.int16).min)
_COST_OF_A_LOSS = 2  # Dropping a translation is taken to be so much worse than keeping a misaligned pair.


class AlignmentRule:
    """Scores pairs, and knows below which score most are misaligned.

    An aligner learns the wrong pairs of its sample by heart. So there is one for each half of the corpus, which has
    learnt from the other half.
    """

    def __init__(self, source: Column, target: Column, sample: Array, pool: Executor, shift: int = 0) -> None:
        """Learns from the sources at `sample` [pairs], in random order, and the targets `shift` lines below them."""
        self._source = source
        self._target = target
        folds = self._folds(sample)
        self._scorers = list(pool.map(lambda fold: self._train(sample[folds != fold], shift), range(_FOLDS)))
        measured = sample[:_MEASURED_PAIRS]
        real, random = pool.map(self.scores, [measured] * 2, [measured + shift, np.roll(measured, 1) + shift])
        self.good_score = 0
        self.is_reliable = False
        self._cut = _NO_CUT
        if len(measured) >= _MIN_PAIRS:
            self.good_score = int(np.quantile(random, _GOOD_QUANTILE, method="lower")) + 1
            self.is_reliable = bool(np.mean(real >= self.good_score) >= _MIN_GOOD_SHARE)
        is_sentence = self._is_sentence(measured, measured + shift)
        if self.is_reliable and is_sentence.sum() >= _MIN_PAIRS:
            self._cut = _best_cut(real[is_sentence], random[is_sentence])

    def misaligned(self, index: Array, scores: Array) -> Array:
        """Returns those of the pairs at `index` that are misaligned by their `scores`."""
        suspects = index[scores < self._cut]
        return suspects[self._is_sentence(suspects, suspects)]

    def scores(self, source_index: Array, target_index: Array) -> Array:
        """Returns the scores of these sources with these targets. All three are [pairs]."""
        scores = np.zeros(len(source_index), np.int16)
        folds = self._folds(source_index)
        for fold, scorer in enumerate(self._scorers):
            own = folds == fold
            scores[own] = scorer.scores(self._source.take(source_index[own]), self._target.take(target_index[own]))
        return scores

    def _is_sentence(self, source_index: Array, target_index: Array) -> Array:
        longer = np.maximum(self._source.characters(source_index), self._target.characters(target_index))
        return longer >= _MIN_CHARACTERS

    def _folds(self, index: Array) -> Array:
        return self._source.hashes[index] % _FOLDS

    def _train(self, index: Array, shift: int) -> Scorer:
        source_lengths = self._source.lengths(index)
        target_lengths = self._target.lengths(index + shift)
        cells = source_lengths * target_lengths
        if cells.sum() > _TRAINING_CELLS:
            is_short = cells <= np.quantile(cells, _TRAINING_LENGTH_SHARE, method="lower")
            index = index[is_short][: affordable(source_lengths[is_short], target_lengths[is_short], _TRAINING_CELLS)]
        sizes = (len(self._source.voc), len(self._target.voc))
        return Scorer(self._source.take(index), self._target.take(index + shift), *sizes)


def _best_cut(real: Array, random: Array) -> int:
    """Returns the score below which dropping pays most, given the scores of `real` and of `random` pairs.

    Misaligned pairs score as random ones do, and few translations fall into the lower half of those scores. So the
    real pairs down there tell the share of misaligned ones. In a clean corpus it is 0, and nothing is dropped.
    """
    random = np.sort(random)
    cuts = np.minimum(random[: int(_MAX_CUT_QUANTILE * len(random))], _MAX_CUT)
    dropped = np.searchsorted(np.sort(real), cuts) / len(real)
    random_dropped = np.searchsorted(random, cuts) / len(random)
    middle = len(random) // 2
    if not dropped[middle] or not random_dropped[middle]:
        return _NO_CUT
    rightly_dropped = np.minimum(dropped, random_dropped * dropped[middle] / random_dropped[middle])
    gains = rightly_dropped - _COST_OF_A_LOSS * (dropped - rightly_dropped)
    return int(cuts[np.argmax(gains)])

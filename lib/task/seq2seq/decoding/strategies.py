"""How the search extends its hypotheses: by the likeliest tokens, by random ones, or towards a glossary's terms.

A chooser proposes some tokens for each hypothesis, and then selects a beam from all of a sentence's proposals.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ....data.ragged import Array
from ....data.voc import EOS, UNK
from ....layers import kernels
from ....layers.views import LiveHypotheses
from ..hp import SamplingSettings

NEVER = -1e30
ABSENT = -1  # Pads prefixes and terms.


class Guide(NamedTuple):
    """What steers each sentence. An id past the vocabulary's end is _UNK_ to the model, and is returned as given."""

    keys: Any  # [sentences]: seeds for sampling.
    prefix: Any  # [sentences, length]: the ids that the translation starts with.
    terms: Any  # [sentences, terms, length]: the runs of ids that it must hold.


class Prediction:
    """What the model expects after each live hypothesis. Arguments and results are [sentences, beam, ...]."""

    def __init__(self, logits: tf.Tensor, live: LiveHypotheses, is_free: tf.Tensor | None) -> None:
        """Nothing is barred for a sentence that is not yet free of its prefix."""
        self.logits, self.live, self.is_free, self.size = logits, live, is_free, logits.shape[1]
        self._log_total = tf.gather(kernels.log_sum_exp(logits), live.rows)

    def bar(self, tokens: Array, after: tf.Tensor) -> None:
        """Rules the marked tokens out after the marked hypotheses."""
        rows, logits = self.live.pick(after if self.is_free is None else after & self.is_free), self.logits
        self.logits = tf.cond(
            tf.reduce_any(rows), lambda: tf.where(rows[:, None] & tokens, NEVER, logits), lambda: logits
        )

    def likeliest(self, count: int) -> tf.Tensor:
        return tf.gather(kernels.largest(self.logits, min(count, self.size)), self.live.rows)

    def log_probs(self, ids: tf.Tensor) -> tf.Tensor:
        places = self.live.rows[:, :, None] * self.size + tf.where(ids < self.size, ids, UNK)
        return tf.gather(tf.reshape(self.logits, [-1]), places) - self._log_total


class BeamStrategy:
    """Beam search. The `state` of a hypothesis is for the choosers that need one."""

    def __init__(self, beam: int) -> None:
        self.beam, self.starts, self.prunes = beam, 1, True

    def first_state(self, guide: Any) -> Any:
        return ()

    def propose(
        self, prediction: Prediction, may_end: tf.Tensor, state: Any, guide: Any, position: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Ids [sentences, beam, proposals], and which of them are void."""
        ids = prediction.likeliest(self.beam + 1)  # One to spare, as EOS may be forbidden.
        return ids, (ids == EOS) & ~may_end[:, :, None]

    def select(self, totals: tf.Tensor, ids: tf.Tensor, state: Any, guide: Any) -> tuple[tf.Tensor, Any]:
        """Places in `totals` [sentences, beam x proposals], and the states there."""
        return tf.math.top_k(totals, self.beam).indices, ()

    def is_satisfied(self, state: Any, guide: Any) -> Any:
        return True


class SamplingStrategy(BeamStrategy):
    """Each hypothesis is a sample of its own. Its draws depend on the sentence's key, not on the batch."""

    def __init__(self, sampling: SamplingSettings) -> None:
        self.sampling, self.beam, self.starts, self.prunes = sampling, sampling.n_best, sampling.n_best, False

    def propose(
        self, prediction: Prediction, may_end: tf.Tensor, state: Any, guide: Any, position: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        v, size = self.sampling, prediction.size
        prediction.bar(np.arange(size) == EOS, ~may_end)
        logits, order = prediction.logits, None
        if v.top_k or v.top_p < 1:
            logits, order = tf.math.top_k(logits, min(v.top_k or size, size))
        shares = tf.nn.softmax(logits / v.temperature)
        if v.top_p < 1:
            shares = tf.where(tf.cumsum(shares, 1, exclusive=True) < v.top_p, shares, 0.0)
        keys = kernels.spread_keys(guide.keys[:, None], position * self.beam + tf.range(self.beam))
        bits = tf.bitwise.right_shift(kernels.random_bits(prediction.live.pick(keys), v.seed), 8)
        sums = tf.cumsum(shares, 1)
        drawn = tf.searchsorted(sums, (tf.cast(bits, tf.float32)[:, None] + 1) / 2.0**24 * sums[:, -1:])
        ids = tf.gather(drawn if order is None else tf.gather(order, drawn, batch_dims=1), prediction.live.rows)
        return ids, tf.zeros_like(ids, tf.bool)

    def select(self, totals: tf.Tensor, ids: tf.Tensor, state: Any, guide: Any) -> tuple[tf.Tensor, Any]:
        return tf.zeros_like(totals, tf.int32) + tf.range(self.beam), ()


class _Progress(NamedTuple):
    matched: Any  # [sentences, beam, terms]: how many tokens of each term the hypothesis has, or ends in.
    has_just_matched: Any  # [sentences, beam]: its last token completed a term.


class GlossaryStrategy(BeamStrategy):
    """Beam search in which a translation may end only once it holds all its terms.

    Hypotheses fall into banks by how many of the terms' tokens they have, and the banks take turns to fill
    the beam, the fullest first. So one hypothesis gains a token at nearly every step, and a translation is
    always found, while others wait for a better place (Post and Vilar's dynamic beam allocation).
    """

    def __init__(self, beam: int, word_parts: Array) -> None:
        """`word_parts` marks the tokens that would make a term's last word into another."""
        super().__init__(beam)
        self.word_parts = word_parts

    def first_state(self, guide: Guide) -> _Progress:
        count, terms = tf.shape(guide.terms)[0], tf.shape(guide.terms)[1]
        return _Progress(tf.zeros([count, self.beam, terms], tf.int32), tf.zeros([count, self.beam], tf.bool))

    def propose(
        self, prediction: Prediction, may_end: tf.Tensor, state: _Progress, guide: Guide, position: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        prediction.bar(self.word_parts, state.has_just_matched)
        likeliest, _ = super().propose(prediction, may_end, state, guide, position)
        ids = tf.concat([likeliest, _next_of_terms(state.matched, guide)], 2)
        place = tf.range(tf.shape(ids)[2])
        is_repeat = tf.reduce_any((ids[..., None] == ids[:, :, None]) & (place[:, None] > place), 3)
        may_end &= self.is_satisfied(state, guide)
        return tf.maximum(ids, 0), (ids == ABSENT) | is_repeat | (ids == EOS) & ~may_end[:, :, None]

    def select(self, totals: tf.Tensor, ids: tf.Tensor, state: _Progress, guide: Guide) -> tuple[tf.Tensor, _Progress]:
        lengths, width = _term_lengths(guide), tf.shape(ids)[1] // self.beam
        before, wanted = (tf.repeat(x, width, 1) for x in (state.matched, _next_of_terms(state.matched, guide)))
        restarts = tf.cast(ids[:, :, None] == guide.terms[:, None, :, 0], tf.int32)
        matched = tf.where(before == lengths, before, tf.where(ids[:, :, None] == wanted, before + 1, restarts))
        is_whole = matched == lengths
        banks = tf.reduce_sum(tf.where(is_whole, matched, 0), 2) + tf.reduce_max(tf.where(is_whole, 0, matched), 2)

        totals, order = tf.math.top_k(totals, tf.shape(totals)[1])
        banks, count = tf.gather(banks, order, batch_dims=1), tf.reduce_max(banks) + 1
        turns = tf.gather(tf.cumsum(tf.one_hot(banks, count), 1), banks, batch_dims=2)
        priority = tf.where(tf.range(tf.shape(order)[1]) == 0, 0.0, tf.cast(banks / count, tf.float32) - turns)
        best = tf.math.top_k(tf.where(totals > NEVER, priority, NEVER), self.beam).indices
        chosen = tf.gather(order, best, batch_dims=1)
        progress = matched, tf.reduce_any(is_whole & (before < lengths), 2)
        return chosen, _Progress(*(tf.gather(x, chosen, batch_dims=1) for x in progress))

    def is_satisfied(self, state: _Progress, guide: Guide) -> tf.Tensor:
        return tf.reduce_all(state.matched == _term_lengths(guide), 2)


def _term_lengths(guide: Guide) -> tf.Tensor:
    """[sentences, 1, terms]"""
    return tf.reduce_sum(tf.cast(guide.terms != ABSENT, tf.int32), 2)[:, None]


def _next_of_terms(matched: tf.Tensor, guide: Guide) -> tf.Tensor:
    """The token that would advance each term, or ABSENT after its end."""
    is_next = matched[..., None] == tf.range(tf.shape(guide.terms)[2])
    return tf.reduce_max(tf.where(is_next, guide.terms[:, None], ABSENT), 3)

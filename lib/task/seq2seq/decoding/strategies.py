"""How the search extends its hypotheses: by the likeliest tokens, by random ones, or towards a glossary's terms.

A search strategy proposes some candidate tokens for each hypothesis, and then selects a beam from all of a
sentence's candidates.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ....data.ragged import Array
from ....data.voc import EOS, UNK
from ....layers import kernels
from ....layers.views import LiveHypotheses
from ..hp import SamplingSettings
from .drawing import draw

IMPOSSIBLE = -1e30  # This stands for the logarithm of zero, in logits, log-probabilities and scores.
ABSENT = -1  # This id pads prefixes and terms.
_UNIFORM_BITS = 24  # A float32 holds so many of a hash's 32 random bits exactly.


class Guide(NamedTuple):
    """What steers each sentence. An id past the vocabulary's end is _UNK_ to the model, and is returned as given."""

    seeds: Any  # [sentences]: the seeds for sampling.
    prefix: Any  # [sentences, length]: the ids that the translation starts with.
    terms: Any  # [sentences, terms, length]: the runs of ids that it must hold.


class Prediction:
    """The model's distribution over the next token of each live hypothesis."""

    def __init__(self, logits: tf.Tensor, live: LiveHypotheses, is_past_prefix: tf.Tensor | None) -> None:
        """`logits` are [live hypotheses, vocabulary]. Bans hold only where `is_past_prefix` [sentences, 1]."""
        self.logits = logits
        self.live = live
        self.voc_size = logits.shape[1]
        self._is_past_prefix = is_past_prefix
        self._log_normalizer = tf.gather(kernels.log_sum_exp(logits), live.rows)

    def ban(self, tokens: Array, after: tf.Tensor) -> None:
        """Rules out the marked `tokens` [vocabulary] `after` the marked hypotheses [sentences, beam].

        The other tokens keep their log-probabilities.
        """
        if self._is_past_prefix is not None:
            after &= self._is_past_prefix
        rows = self.live.pick(after)
        logits = self.logits
        self.logits = tf.cond(
            tf.reduce_any(rows), lambda: tf.where(rows[:, None] & tokens, IMPOSSIBLE, logits), lambda: logits
        )

    def likeliest(self, count: int) -> tf.Tensor:
        """Returns the likeliest ids [sentences, beam, count], or all ids if the vocabulary has fewer."""
        return tf.gather(kernels.top_k_indices(self.logits, min(count, self.voc_size)), self.live.rows)

    def log_probs(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the log-probabilities of `ids` [sentences, beam, candidates], in the same shape."""
        places = self.live.rows[:, :, None] * self.voc_size + tf.where(ids < self.voc_size, ids, UNK)
        return tf.gather(tf.reshape(self.logits, [-1]), places) - self._log_normalizer


class BeamStrategy:
    """Plain beam search keeps the likeliest extensions. It is also the base of the other strategies.

    A `state` is a nest of tensors [sentences, beam, ...] that a strategy keeps for its hypotheses; this one needs none.
    """

    def __init__(self, beam_size: int) -> None:
        self.beam_size = beam_size
        self.first_hypotheses = 1  # So many are live at the start; more would only repeat each other.
        self.prunes = True  # The search drops the hypotheses that trail by `beam_spread`.

    def first_state(self, guide: Any) -> Any:
        """Returns the state of the empty hypotheses."""
        return ()

    def propose(
        self, prediction: Prediction, may_end: tf.Tensor, state: Any, guide: Any, position: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns candidate ids [sentences, beam, candidates], and a mask of the void ones in the same shape.

        `may_end` [sentences, beam] marks the hypotheses that EOS may follow.
        """
        ids = prediction.likeliest(self.beam_size + 1)  # One is to spare, as EOS may be forbidden.
        return ids, (ids == EOS) & ~may_end[:, :, None]

    def select(self, totals: tf.Tensor, ids: tf.Tensor, state: Any, guide: Any) -> tuple[tf.Tensor, Any]:
        """Returns the places [sentences, beam] of the candidates that form the next beam, and their state.

        `ids` and `totals`, the extended hypotheses' log-probabilities, are [sentences, beam x candidates].
        """
        return tf.math.top_k(totals, self.beam_size).indices, ()

    def is_satisfied(self, state: Any, guide: Any) -> Any:
        """Returns whether each hypothesis [sentences, beam] meets its constraints, or just True if there are none."""
        return True


class SamplingStrategy(BeamStrategy):
    """Each hypothesis is a sample of its own. Its draws depend on the sentence's seed, not on the batch."""

    def __init__(self, sampling: SamplingSettings) -> None:
        super().__init__(sampling.n_best)
        self.sampling = sampling
        self.first_hypotheses = sampling.n_best
        self.prunes = False

    def propose(
        self, prediction: Prediction, may_end: tf.Tensor, state: Any, guide: Any, position: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws one id for each hypothesis [sentences, beam, 1], under the temperature, top-k and top-p."""
        sampling = self.sampling
        voc_size = prediction.voc_size
        prediction.ban(np.arange(voc_size) == EOS, ~may_end)
        logits = prediction.logits
        sorted_ids = None
        if sampling.top_k or sampling.top_p < 1:
            logits, sorted_ids = tf.math.top_k(logits, min(sampling.top_k or voc_size, voc_size))
        probs = tf.nn.softmax(logits / sampling.temperature)
        if sampling.top_p < 1:
            probs = tf.where(tf.cumsum(probs, 1, exclusive=True) < sampling.top_p, probs, 0.0)
        drawn = draw(probs, self._uniform(prediction.live, guide, position))
        if sorted_ids is not None:
            drawn = tf.gather(sorted_ids, drawn, batch_dims=1)
        ids = tf.gather(drawn, prediction.live.rows)
        return ids, tf.zeros_like(ids, tf.bool)

    def _uniform(self, live: LiveHypotheses, guide: Guide, position: tf.Tensor) -> tf.Tensor:
        """Returns numbers in (0, 1] [live hypotheses, 1], as a hash of the seeds, the position and the hypothesis."""
        keys = kernels.spread_keys(guide.seeds[:, None], position * self.beam_size + tf.range(self.beam_size))
        bits = tf.bitwise.right_shift(kernels.random_bits(live.pick(keys), self.sampling.seed), 32 - _UNIFORM_BITS)
        return (tf.cast(bits, tf.float32)[:, None] + 1) / 2.0**_UNIFORM_BITS

    def select(self, totals: tf.Tensor, ids: tf.Tensor, state: Any, guide: Any) -> tuple[tf.Tensor, Any]:
        """Continues each hypothesis with its only candidate, so that samples never compete."""
        return tf.zeros_like(totals, tf.int32) + tf.range(self.beam_size), ()


class _TermProgress(NamedTuple):
    """How far each hypothesis has come with its sentence's terms."""

    matched: Any  # [sentences, beam, terms]: how many tokens of each term the hypothesis has, or ends in.
    has_just_matched: Any  # [sentences, beam]: its last token completed a term.


class GlossaryStrategy(BeamStrategy):
    """Beam search in which a translation may end only once it holds all its terms.

    Hypotheses fall into banks by how many of the terms' tokens they have, and the banks take turns to fill
    the beam, the fullest first. So one hypothesis gains a token at nearly every step, and a translation is
    always found, while others wait for a better place (Post and Vilar's dynamic beam allocation).
    """

    def __init__(self, beam_size: int, continues_word: Array) -> None:
        """`continues_word` [vocabulary] marks the tokens that would make a term's last word into another."""
        super().__init__(beam_size)
        self.continues_word = continues_word

    def first_state(self, guide: Guide) -> _TermProgress:
        """Returns the progress of hypotheses that have matched nothing."""
        shape = [tf.shape(guide.terms)[0], self.beam_size]
        return _TermProgress(tf.zeros([*shape, tf.shape(guide.terms)[1]], tf.int32), tf.zeros(shape, tf.bool))

    def propose(
        self, prediction: Prediction, may_end: tf.Tensor, state: _TermProgress, guide: Guide, position: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Proposes the likeliest tokens, and the next token of each unfinished term."""
        prediction.ban(self.continues_word, state.has_just_matched)
        likeliest, _ = super().propose(prediction, may_end, state, guide, position)
        ids = tf.concat([likeliest, _next_term_tokens(state.matched, guide)], 2)
        place = tf.range(tf.shape(ids)[2])
        is_repeat = tf.reduce_any((ids[..., None] == ids[:, :, None]) & (place[:, None] > place), 3)
        may_end &= self.is_satisfied(state, guide)
        ends_too_early = (ids == EOS) & ~may_end[:, :, None]
        return tf.maximum(ids, 0), (ids == ABSENT) | is_repeat | ends_too_early

    def select(
        self, totals: tf.Tensor, ids: tf.Tensor, state: _TermProgress, guide: Guide
    ) -> tuple[tf.Tensor, _TermProgress]:
        """Works out each candidate's progress and bank, and lets the banks fill the beam."""
        lengths = _term_lengths(guide)
        candidates = tf.shape(ids)[1] // self.beam_size
        before = tf.repeat(state.matched, candidates, 1)
        wanted = tf.repeat(_next_term_tokens(state.matched, guide), candidates, 1)
        # A token that breaks a match off may still be the first of a new one.
        restarted = tf.cast(ids[:, :, None] == guide.terms[:, None, :, 0], tf.int32)
        advanced = tf.where(ids[:, :, None] == wanted, before + 1, restarted)
        matched = tf.where(before == lengths, before, advanced)
        is_whole = matched == lengths
        # A bank counts the tokens of all whole terms, and of the longest partial match.
        banks = tf.reduce_sum(tf.where(is_whole, matched, 0), 2) + tf.reduce_max(tf.where(is_whole, 0, matched), 2)
        chosen = self._fill_beam(totals, banks)
        has_just_matched = tf.reduce_any(is_whole & (before < lengths), 2)
        return chosen, _TermProgress(*(tf.gather(x, chosen, batch_dims=1) for x in (matched, has_just_matched)))

    def _fill_beam(self, totals: tf.Tensor, banks: tf.Tensor) -> tf.Tensor:
        """Returns places [sentences, beam] in `totals` and `banks` [sentences, beam x candidates].

        The likeliest candidate of all comes first. Then comes each bank's best, then each one's second, and so on.
        """
        bank_count = tf.reduce_max(banks) + 1
        totals, order = tf.math.top_k(totals, tf.shape(totals)[1])
        banks = tf.gather(banks, order, batch_dims=1)
        rank_in_bank = tf.gather(tf.cumsum(tf.one_hot(banks, bank_count), 1), banks, batch_dims=2)
        fullness = tf.cast(banks / bank_count, tf.float32)  # It is below 1, so it only orders equal ranks.
        priority = tf.where(tf.range(tf.shape(order)[1]) == 0, 0.0, fullness - rank_in_bank)
        best = tf.math.top_k(tf.where(totals > IMPOSSIBLE, priority, IMPOSSIBLE), self.beam_size).indices
        return tf.gather(order, best, batch_dims=1)

    def is_satisfied(self, state: _TermProgress, guide: Guide) -> tf.Tensor:
        """Returns whether each hypothesis [sentences, beam] holds all its terms."""
        return tf.reduce_all(state.matched == _term_lengths(guide), 2)


def _term_lengths(guide: Guide) -> tf.Tensor:
    """Returns the number of tokens in each term, as [sentences, 1, terms]."""
    return tf.reduce_sum(tf.cast(guide.terms != ABSENT, tf.int32), 2)[:, None]


def _next_term_tokens(matched: tf.Tensor, guide: Guide) -> tf.Tensor:
    """Returns the id [sentences, beam, terms] that would advance each term, or ABSENT after its end."""
    is_next = matched[..., None] == tf.range(tf.shape(guide.terms)[2])
    return tf.reduce_max(tf.where(is_next, guide.terms[:, None], ABSENT), 3)

"""Batched beam search with cached keys and values, as one graph.

Each step keeps the extensions that a search strategy selects. One that ends in EOS may join the sentence's n-best
list, and hypotheses that trail that list by `beam_spread` are dropped. A dropped hypothesis costs
nothing further, and a sentence leaves the batch when it has none. The encoder's tokens and the decoder's rows
are padded to the size of a bucket, where memory would grow with each new shape of a matrix product.

The compiled form, for GPUs, keeps every shape fixed instead: dropped hypotheses and finished sentences idle.
The code calls that `fixed_shapes`.
"""

from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ....data.ragged import Array
from ....data.voc import EOS, UNK
from ....layers.mode import Mode
from ....layers.padding import needs_buckets, pad_to_bucket
from ....layers.views import LiveHypotheses
from ..hp import SearchSettings
from ..models.ensemble import Ensemble
from ..models.transformer import Transformer
from .search_state import (
    HISTORY_FIELDS,
    Beam,
    Found,
    Loop,
    NBest,
    Sentences,
    is_searched,
    merge,
    shape_invariants,
    shapes_without,
    take,
    with_shapes_of,
)
from .source_layout import source_sides
from .strategies import ABSENT, IMPOSSIBLE, BeamStrategy, Guide, Prediction

_MIN_COVERAGE = 1e-9  # This keeps the logarithm in the coverage penalty finite.


class SearchResult(NamedTuple):
    """The translations of a batch, one in each row: `n_best` for each sentence, the best first."""

    ids: Any  # [rows, length], padded with EOS.
    focus: Any  # [rows, length]: the source position, after any tag, that each token attended to most.
    token_log_probs: Any  # [rows, length]
    length: Any  # [rows], with EOS unless the limit cut it off; 0 where there are too few translations.
    log_prob: Any  # [rows]
    score: Any  # [rows]: the log-probability after the length and coverage penalties.
    is_cut: Any  # [rows]: the limit cut this translation off, or stopped a hypothesis that was ahead of it.


class BeamSearch:
    """The search for one model and one strategy, as three TensorFlow functions that return a `SearchResult`.

    Each takes ids [sentences, source length, `fields`], and spans [sentences, 2]: where each sentence's words start,
    after any tag, and where it ends, after EOS. `function` takes any shape, `guided` also takes a `Guide`, and
    XLA compiles `compiled` for each shape that it meets.
    """

    def __init__(
        self,
        model: Transformer | Ensemble,
        settings: SearchSettings,
        blank: Array,
        precision: str,
        strategy: BeamStrategy | None = None,
        n_best: int = 1,
        fields: int = 1,
        frozen: Mode | None = None,
    ) -> None:
        """`blank` [vocabulary] marks the ids that show no text. A translation needs at least one other.

        `fields` counts the ids of a source token: one for the word, and one for each factor. A `frozen` mode holds
        the weights, read and cast already. Without one, each call does that anew.
        """
        self.model = model
        self.settings = settings
        self.blank = blank
        self.precision = precision
        self.strategy = strategy or BeamStrategy(settings.beam_size)
        self.n_best = n_best
        self._frozen = frozen
        self._pads_to_buckets = needs_buckets(model.weights, precision)
        signature = [tf.TensorSpec([None, None, fields], tf.int32), tf.TensorSpec([None, 2], tf.int32)]
        guide_signature = Guide(*(tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 2, 3)))
        self.function = self._for_any_shape(signature)
        self.guided = self._for_any_shape([*signature, guide_signature])
        self._graphs: dict[bool, Any] = {}
        self.compiled = tf.function(partial(self._search, fixed_shapes=True), jit_compile=True, autograph=False)

    def traced(self, is_guided: bool) -> Any:
        """Returns `guided` or `function` as a graph. The first call traces it, which lanes must not do at once."""
        if is_guided not in self._graphs:  # TensorFlow's own look-up takes longer than a step of a small model.
            self._graphs[is_guided] = (self.guided if is_guided else self.function).get_concrete_function()
        return self._graphs[is_guided]

    def _for_any_shape(self, signature: list[Any]) -> Any:
        return tf.function(lambda *inputs: self._search(*inputs), input_signature=signature, autograph=False)

    def _search(self, source: tf.Tensor, spans: tf.Tensor, guide: Any = (), fixed_shapes: bool = False) -> SearchResult:
        """Encodes the sources, and searches until no hypothesis is live."""
        mode = self._frozen or Mode(self.model.weights.values(), self.precision, decoding=True)
        tag_lengths, lengths = tf.unstack(spans, axis=1)
        count, source_length = (source.shape if fixed_shapes else tf.unstack(tf.shape(source)))[:2]
        if fixed_shapes:
            max_length = self.settings.length_limits(source_length)[1]
            sides = source_sides(source, lengths, fixed_shapes=True)
            cache, past = self.model.start(sides, self.strategy.beam_size, mode, max_length)
            sentences = self._sentences(count, source_length, tag_lengths, lengths, guide, cache)
        else:
            sides = source_sides(source, lengths, pads_to_buckets=self._pads_to_buckets)
            cache, past = self.model.start(sides, self.strategy.first_hypotheses, mode)
            past = take(past, self._with_spare_rows(tf.range(count * self.strategy.first_hypotheses)))
            sentences = self._sentences(count, source_length, tag_lengths, lengths, guide, cache)
            max_length = tf.maximum(tf.reduce_max(sentences.max_length), 0)
        capacity = max_length + 1  # A translation that reaches the limit has one more step for its EOS.
        first = Loop(
            position=tf.constant(0),
            beam=self._first_beam(count, source_length, capacity if fixed_shapes else 0, guide),
            past=past,
            found=Found(self._empty_n_best(count, capacity), stopped_score=tf.fill([count], IMPOSSIBLE)),
        )
        if fixed_shapes:
            found = self._take_steps(first, sentences, mode, until=0, fixed_shapes=True).found
        else:
            found = self._search_in_stages(first, sentences, mode)
        return self._result(found, tag_lengths, capacity)

    def _search_in_stages(self, first: Loop, sentences: Sentences, mode: Mode) -> Found:
        """Searches until a quarter of the sentences have finished, removes those, and so on until none is left.

        Moving the sources' keys and values costs more than a few idle sentences do.
        """

        def stage(loop: Loop, sentences: Sentences, all_found: Found) -> tuple[Loop, Sentences, Found]:
            loop = self._take_steps(loop, sentences, mode, until=3 * tf.size(sentences.index) // 4)
            all_found = tf.nest.map_structure(
                lambda x, new: tf.tensor_scatter_nd_update(x, sentences.index[:, None], new), all_found, loop.found
            )
            staying = tf.reshape(tf.where(is_searched(loop.beam)), [-1])
            beam, found, sentences = take((loop.beam, loop.found, sentences), staying)
            return loop._replace(beam=beam, found=found), sentences, all_found

        shapes = shape_invariants(first)
        _, _, all_found = tf.while_loop(
            lambda loop, sentences, all_found: tf.size(sentences.index) > 0,
            stage,
            (first, sentences, first.found),
            (shapes, shapes_without(sentences, 0), shapes.found),
            parallel_iterations=1,
        )
        return all_found

    def _take_steps(
        self, first: Loop, sentences: Sentences, mode: Mode, until: Any, fixed_shapes: bool = False
    ) -> Loop:
        """Takes steps while more than `until` sentences have a live hypothesis."""
        (last,) = tf.while_loop(
            lambda loop: tf.reduce_sum(tf.cast(is_searched(loop.beam), tf.int32)) > until,
            lambda loop: (self._step(loop, sentences, mode, fixed_shapes),),
            (first,),
            None if fixed_shapes else (shape_invariants(first),),
            parallel_iterations=1,
        )
        return last

    def _sentences(
        self, count: Any, source_length: Any, tag_lengths: tf.Tensor, lengths: tf.Tensor, guide: Any, cache: Any
    ) -> Sentences:
        """Works out the source masks and the length limits, from `tag_lengths` and `lengths` [sentences]."""

        def first_tokens(counts: tf.Tensor) -> tf.Tensor:
            return tf.sequence_mask(counts[:, None], source_length, tf.float32)

        is_word = first_tokens(lengths - 1) - first_tokens(tag_lengths)
        min_length, max_length = self.settings.length_limits(lengths[:, None])
        if guide:  # The limit leaves room for the prefix, and for a false start on every term.
            prefix_tokens = tf.reduce_sum(tf.cast(guide.prefix != ABSENT, tf.int32), 1)
            term_tokens = tf.reduce_sum(tf.cast(guide.terms != ABSENT, tf.int32), [1, 2])
            max_length += (prefix_tokens + 2 * term_tokens)[:, None]
        return Sentences(tf.range(count), is_word, first_tokens(lengths), min_length, max_length, guide, cache)

    def _first_beam(self, count: Any, source_length: Any, history_length: Any, guide: Any) -> Beam:
        """Returns a beam of empty hypotheses, of which only the strategy's `first_hypotheses` are live."""
        beam_size = self.strategy.beam_size
        log_probs = [0.0 if place < self.strategy.first_hypotheses else IMPOSSIBLE for place in range(beam_size)]
        return Beam(
            history=tf.zeros([count, beam_size, history_length, HISTORY_FIELDS], tf.int32),
            last_ids=tf.zeros([count, beam_size], tf.int32),
            log_prob=tf.tile([log_probs], [count, 1]),
            shows_text=tf.zeros([count, beam_size], tf.bool),
            coverage=tf.zeros([count, beam_size, source_length]) if self.settings.attn_beta else (),
            state=self.strategy.first_state(guide),
        )

    def _empty_n_best(self, count: Any, capacity: Any) -> NBest:
        shape = [count, self.n_best]
        unfilled = tf.fill(shape, IMPOSSIBLE)
        history = tf.zeros([*shape, capacity, HISTORY_FIELDS], tf.int32)
        return NBest(history, length=tf.zeros(shape, tf.int32), log_prob=unfilled, score=unfilled)

    def _result(self, found: Found, tag_lengths: tf.Tensor, capacity: Any) -> SearchResult:
        """Unpacks the final n-best lists into a row for each translation."""
        n_best = found.n_best
        length, log_prob, score = (tf.reshape(x, [-1]) for x in (n_best.length, n_best.log_prob, n_best.score))
        ids, focus, log_prob_bits = tf.unstack(tf.reshape(n_best.history, [-1, capacity, HISTORY_FIELDS]), axis=2)
        ids = tf.where(tf.sequence_mask(length, capacity), ids, EOS)
        row_tag_lengths = tf.reshape(tf.tile(tag_lengths[:, None], [1, self.n_best]), [-1, 1])
        focus = tf.maximum(focus - row_tag_lengths, 0)
        lacks_eos = tf.gather(ids, tf.maximum(length - 1, 0), batch_dims=1) != EOS
        is_cut = lacks_eos | tf.reshape(found.stopped_score[:, None] > n_best.score, [-1])
        return SearchResult(ids, focus, tf.bitcast(log_prob_bits, tf.float32), length, log_prob, score, is_cut)

    def _with_spare_rows(self, rows: tf.Tensor) -> tf.Tensor:
        """Pads `rows` to a bucket's size by repeating the last. No hypothesis points at these, so none is read."""
        return pad_to_bucket(rows) if self._pads_to_buckets else rows

    def _step(self, loop: Loop, sentences: Sentences, mode: Mode, fixed_shapes: bool) -> Loop:
        """Extends every hypothesis by a token, and drops those that have finished or fallen behind."""
        if fixed_shapes:
            live = LiveHypotheses.all(loop.beam.last_ids)
        else:
            live = LiveHypotheses.of(loop.beam.log_prob > IMPOSSIBLE)
            live = live._replace(cells=self._with_spare_rows(live.cells))
        logits, past, attention = self.model.step(
            loop.beam.last_ids, loop.position, sentences.cache, loop.past, live, mode
        )
        beam, parents = self._extend(loop, sentences, live, logits, attention, fixed_shapes)
        found, goes_on = self._finish_and_prune(loop, sentences, beam)
        beam = beam._replace(log_prob=tf.where(goes_on, beam.log_prob, IMPOSSIBLE))

        parent_rows = tf.gather(live.rows, parents, batch_dims=1)
        if fixed_shapes:  # The model appended a position, so the first one, which is still unused, makes way.
            past = tf.nest.map_structure(lambda x: x[:, :, 1:], past)
            past = take(past, tf.reshape(parent_rows, [-1]))
        else:
            past = take(past, self._with_spare_rows(tf.gather_nd(parent_rows, tf.where(goes_on))))
        return Loop(loop.position + 1, beam, past, found)

    def _finish_and_prune(self, loop: Loop, sentences: Sentences, beam: Beam) -> tuple[Found, tf.Tensor]:
        """Enters the finished hypotheses of the extended `beam` in the n-best lists, and decides which go on.

        Returns the loop's new `found`, and whether each hypothesis goes on [sentences, beam].
        """
        length = loop.position + 1
        score = self._score(beam, sentences, length)
        has_eos = beam.last_ids == EOS
        must_end = (length >= sentences.max_length) & (loop.found.n_best.score[:, -1:] <= IMPOSSIBLE)
        is_finished = has_eos | (must_end & self.strategy.is_satisfied(beam.state, sentences.guide))
        n_best = merge(loop.found.n_best, beam, tf.where(is_finished, score, IMPOSSIBLE), length)

        is_past_limit = loop.position >= sentences.max_length
        stopped = tf.reduce_max(tf.where(~has_eos & is_past_limit, score, IMPOSSIBLE), 1)
        stopped_score = tf.maximum(loop.found.stopped_score, stopped)

        # As in the original, a translation that the limit cut off has one more step in which to end.
        is_over = has_eos if self.n_best == 1 else is_finished
        goes_on = ~is_over & ~is_past_limit & (beam.log_prob > IMPOSSIBLE)
        if self.strategy.prunes:
            spread = self.settings.beam_spread
            goes_on &= score >= n_best.score[:, -1:] - spread
            goes_on &= beam.log_prob >= n_best.log_prob[:, -1:] - spread
        return Found(n_best, stopped_score), goes_on

    def _propose(
        self, loop: Loop, sentences: Sentences, live: LiveHypotheses, logits: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns each hypothesis's candidate ids, their log-probabilities, and which of them are void.

        All three are [sentences, beam, candidates]. Within a prefix, its next token is the only valid candidate.
        """
        guide = sentences.guide
        length = loop.position + 1
        forced = None
        if guide:  # The padding gives ABSENT after the end of the longest prefix.
            forced = tf.pad(guide.prefix[:, loop.position : length], [[0, 0], [0, 1]], constant_values=ABSENT)[:, :1]
        prediction = Prediction(logits, live, None if forced is None else forced == ABSENT)
        prediction.ban(self.blank, ~loop.beam.shows_text & (length >= sentences.max_length))
        may_end = loop.beam.shows_text & (length >= sentences.min_length)
        ids, is_void = self.strategy.propose(prediction, may_end, loop.beam.state, guide, loop.position)
        if forced is not None:
            is_forced = (forced != ABSENT)[:, :, None]
            is_void = tf.where(is_forced, tf.range(tf.shape(ids)[2]) > 0, is_void)
            ids = tf.where(is_forced, forced[:, :, None], ids)
        return ids, prediction.log_probs(ids), is_void

    def _extend(
        self,
        loop: Loop,
        sentences: Sentences,
        live: LiveHypotheses,
        logits: tf.Tensor,
        attention: tf.Tensor,
        fixed_shapes: bool,
    ) -> tuple[Beam, tf.Tensor]:
        """Returns the beam of the chosen extensions, and the hypothesis that each one continues [sentences, beam].

        `logits` are [live hypotheses, vocabulary], and `attention` is [sentences, beam, source length].
        """
        old = loop.beam
        ids, log_probs, is_void = self._propose(loop, sentences, live, logits)
        candidates = tf.shape(ids)[2]
        totals = tf.where(is_void, IMPOSSIBLE, old.log_prob[:, :, None] + log_probs)
        flat_shape = [-1, self.strategy.beam_size * candidates]
        totals, ids, log_probs = (tf.reshape(x, flat_shape) for x in (totals, ids, log_probs))
        chosen, state = self.strategy.select(totals, ids, old.state, sentences.guide)
        totals, ids, log_probs = take((totals, ids, log_probs), chosen, batch_dims=1)
        parents = chosen // candidates
        history, shows_text, coverage, attention = take(
            (old.history, old.shows_text, old.coverage, attention), parents, batch_dims=1
        )
        focus = tf.argmax(attention * sentences.is_word, 2, tf.int32)
        token = tf.stack([ids, focus, tf.bitcast(log_probs, tf.int32)], 2)[:, :, None]
        if fixed_shapes:
            history = tf.where(tf.range(history.shape[2])[:, None] == loop.position, token, history)
        else:
            history = tf.concat([history, token], 2)
        last_ids = tf.where(ids < logits.shape[1], ids, UNK)
        new = Beam(
            history=history,
            last_ids=last_ids,
            log_prob=totals,
            shows_text=shows_text | tf.gather(~self.blank, last_ids),
            coverage=coverage + attention if self.settings.attn_beta else (),
            state=state,
        )
        return with_shapes_of(new, old), parents

    def _score(self, beam: Beam, sentences: Sentences, length: tf.Tensor) -> tf.Tensor:
        """Returns the scores [sentences, beam] by which finished translations are ranked.

            score = log_prob / norm ** len_alpha + attn_beta * sum over the source of log(min(coverage, 1))

        The norm is the length itself, or else 1 + length / 6.
        """
        settings = self.settings
        length = tf.cast(length, tf.float32)
        norm = length if settings.len_norm == "length" else 1 + length / 6
        score = beam.log_prob / norm**settings.len_alpha
        if settings.attn_beta:
            log_coverage = tf.math.log(tf.clip_by_value(beam.coverage, _MIN_COVERAGE, 1))
            score += settings.attn_beta * tf.reduce_sum(log_coverage * sentences.is_real, 2)
        return tf.where(beam.log_prob > IMPOSSIBLE, score, IMPOSSIBLE)

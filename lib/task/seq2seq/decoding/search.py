"""Batched beam search with cached keys and values, as one graph.

Each step keeps the extensions that a chooser selects. One that ends in EOS may join the sentence's best
translations, and hypotheses that trail those by `beam_spread` are dropped. A dropped hypothesis costs
nothing further, and a sentence leaves the batch when it has none. The encoder's tokens and the decoder's rows
are padded to the size of a bucket, where memory would grow with each new shape of a matrix product.

The compiled form, for GPUs, keeps every shape fixed instead: dropped hypotheses and finished sentences idle.
"""

from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ....data.packing import Side
from ....data.ragged import Array
from ....data.voc import EOS, UNK
from ....layers.mode import Mode
from ....layers.padding import needs_buckets, pad_to_bucket
from ....layers.views import LiveHypotheses
from ..hp import SearchSettings
from ..models.ensemble import Ensemble
from ..models.transformer import Transformer
from .strategies import ABSENT, NEVER, BeamStrategy, Guide, Prediction


class SearchResult(NamedTuple):
    """A row for each translation: `n_best` for each sentence, the best first."""

    ids: Any  # [rows, length], padded with EOS.
    focus: Any  # [rows, length]: the source position, after any tag, that each token attended to most.
    token_log_probs: Any  # [rows, length]
    length: Any  # [rows], with EOS unless the limit cut it off; 0 where there are too few translations.
    log_prob: Any  # [rows]
    score: Any  # [rows]: after the penalties.
    is_cut: Any  # [rows]: the limit cut this translation off, or stopped a hypothesis that was ahead of it.


class _Hypotheses(NamedTuple):
    """All are [sentences, beam, ...]."""

    trail: Any  # [..., length, 3]: each token's id, focus and log-probability's bits, to be moved as one.
    last: Any  # The id that the model reads next.
    log_prob: Any
    shows_text: Any
    coverage: Any  # The attention that each source token has had, if that is penalised.
    state: Any  # The chooser's.


class _Best(NamedTuple):
    """All are [sentences, n_best, ...], for the whole batch."""

    trail: Any
    length: Any
    log_prob: Any
    score: Any


class _Sentences(NamedTuple):
    """All are [sentences, ...], for those still being searched."""

    index: Any
    is_word: Any  # [sentences, 1, source length]: 1 between any tag and EOS.
    is_real: Any  # The same with both.
    least: Any  # [sentences, 1]: the fewest tokens in a translation.
    most: Any
    guide: Any
    cache: Any


class BeamSearch:
    def __init__(
        self,
        model: Transformer | Ensemble,
        settings: SearchSettings,
        blank: Array,
        precision: str,
        strategy: BeamStrategy | None = None,
        n_best: int = 1,
        fields: int = 1,
    ) -> None:
        """`blank` marks the ids that show nothing. A translation needs at least one other.

        Each function takes ids [sentences, length, `fields`], and spans [sentences, 2]: where each one's words start,
        after any tag, and where it ends, after EOS. `guided` also takes a `Guide`. XLA compiles `compiled`.
        """
        self.model, self.settings, self.blank, self.precision = model, settings, blank, precision
        self.strategy, self.n_best = strategy or BeamStrategy(settings.beam_size), n_best
        self._is_padded = needs_buckets(model.weights, precision)
        plain = [tf.TensorSpec([None, None, fields], tf.int32), tf.TensorSpec([None, 2], tf.int32)]
        guide = Guide(*(tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 2, 3)))
        self.function, self.guided = (
            tf.function(lambda *inputs: self._search(*inputs), input_signature=signature, autograph=False)
            for signature in (plain, [*plain, guide])
        )
        self.compiled = tf.function(partial(self._search, is_fixed=True), jit_compile=True, autograph=False)

    def _search(self, source: tf.Tensor, spans: tf.Tensor, guide: Any = (), is_fixed: bool = False) -> SearchResult:
        mode = Mode(self.model.weights.values(), self.precision, decoding=True)
        count, width = (source.shape if is_fixed else tf.unstack(tf.shape(source)))[:2]
        beam, starts, (firsts, lengths) = self.strategy.beam, self.strategy.starts, tf.unstack(spans, axis=1)
        if is_fixed:
            room = 1 + self.settings.length_limits(source.shape[1])[1]
            cache, past = self.model.start(_one_to_a_row(source, lengths, True), beam, mode, room - 1)
        else:
            sources = _one_to_a_row(source, lengths, False, self._is_padded)
            cache, past = self.model.start(sources, starts, mode)
            past = _take(past, self._with_spare_rows(tf.range(count * starts)))
        is_tag, is_text, is_real = (
            tf.sequence_mask(n[:, None], width, tf.float32) for n in (firsts, lengths - 1, lengths)
        )
        is_word = is_text - is_tag
        sentences = _Sentences(tf.range(count), is_word, is_real, *self._limits(lengths[:, None], guide), guide, cache)
        room = room if is_fixed else tf.maximum(tf.reduce_max(sentences.most), 0) + 1
        live = _Hypotheses(
            trail=tf.zeros([count, beam, room if is_fixed else 0, 3], tf.int32),
            last=tf.zeros([count, beam], tf.int32),
            log_prob=tf.tile([[0.0] * starts + [NEVER] * (beam - starts)], [count, 1]),
            shows_text=tf.zeros([count, beam], tf.bool),
            coverage=tf.zeros([count, beam, width]) if self.settings.attn_beta else (),
            state=self.strategy.first_state(guide),
        )
        shape = [count, self.n_best]
        best = _Best(tf.zeros([*shape, room, 3], tf.int32), tf.zeros(shape, tf.int32), *[tf.fill(shape, NEVER)] * 2)
        state = (tf.constant(0), sentences, live, past, best, tf.fill([count], NEVER))
        growing = (_free(live, 0, 2), _free(past, 0, 2), _free(best, 0, 2))
        shapes = (tf.TensorShape([]), _free(sentences, 0), *growing, tf.TensorShape([None]))
        *_, best, stopped_score = tf.while_loop(
            lambda position, sentences, live, *rest: tf.reduce_any(live.log_prob > NEVER),
            partial(self._step, mode=mode, is_fixed=is_fixed),
            state,
            None if is_fixed else shapes,
            parallel_iterations=1,
        )
        length, log_prob, score = (tf.reshape(x, [-1]) for x in best[1:])
        ids, focus, bits = tf.unstack(tf.reshape(best.trail, [-1, room, 3]), axis=2)
        ids = tf.where(tf.sequence_mask(length, room), ids, EOS)
        focus = tf.maximum(focus - tf.reshape(tf.tile(firsts[:, None], [1, self.n_best]), [-1, 1]), 0)
        lacks_eos = tf.gather(ids, tf.maximum(length - 1, 0), batch_dims=1) != EOS
        is_cut = lacks_eos | tf.reshape(stopped_score[:, None] > best.score, [-1])
        return SearchResult(ids, focus, tf.bitcast(bits, tf.float32), length, log_prob, score, is_cut)

    def _with_spare_rows(self, rows: tf.Tensor) -> tf.Tensor:
        """Spare rows repeat the last one. No hypothesis points at them, so nothing reads their results."""
        return pad_to_bucket(rows) if self._is_padded else rows

    def _limits(self, lengths: tf.Tensor, guide: Any) -> tuple[tf.Tensor, tf.Tensor]:
        least, most = self.settings.length_limits(lengths)
        if guide:  # Room for the prefix, and for a false start on every term.
            prefix, terms = (tf.cast(ids != ABSENT, tf.int32) for ids in (guide.prefix, guide.terms))
            most += (tf.reduce_sum(prefix, 1) + 2 * tf.reduce_sum(terms, [1, 2]))[:, None]
        return least, most

    def _step(
        self,
        position: tf.Tensor,
        sentences: _Sentences,
        old: _Hypotheses,
        past: Any,
        best: _Best,
        stopped_score: tf.Tensor,
        mode: Mode,
        is_fixed: bool,
    ) -> Any:
        """Extends every hypothesis by a token. `stopped_score` [sentences] is the best that the limit has stopped."""
        length = position + 1
        if is_fixed:
            live = LiveHypotheses.all(old.last)
        else:
            live = LiveHypotheses.of(old.log_prob > NEVER)
            live = live._replace(cells=self._with_spare_rows(live.cells))
        logits, past, attention = self.model.step(old.last, position, sentences.cache, past, live, mode)
        new, parents = self._extend(position, sentences, old, live, logits, attention, is_fixed)

        score, own = self._score(new, sentences, length), _take(best, sentences.index)
        has_ended = new.last == EOS
        must_end = (length >= sentences.most) & (own.score[:, -1:] <= NEVER)
        is_done = has_ended | must_end & self.strategy.is_satisfied(new.state, sentences.guide)
        own = _merge(own, new, tf.where(is_done, score, NEVER), length)
        best = _Best(*(tf.tensor_scatter_nd_update(x, sentences.index[:, None], y) for x, y in zip(best, own)))

        # As in the original, a translation that the limit cut off has one more step in which to end.
        goes_on = ~(has_ended if self.n_best == 1 else is_done) & (position < sentences.most) & (new.log_prob > NEVER)
        stopped = tf.reduce_max(tf.where(~has_ended & (position >= sentences.most), score, NEVER), 1)
        stopped_score = tf.tensor_scatter_nd_max(stopped_score, sentences.index[:, None], stopped)
        if self.strategy.prunes:
            spread = self.settings.beam_spread
            goes_on &= (score >= own.score[:, -1:] - spread) & (new.log_prob >= own.log_prob[:, -1:] - spread)
        new = new._replace(log_prob=tf.where(goes_on, new.log_prob, NEVER))
        rows = tf.gather(live.rows, parents, batch_dims=1)
        if is_fixed:
            past = tf.nest.map_structure(lambda x: x[:, :, 1:], past)
            return length, sentences, new, _take(past, tf.reshape(rows, [-1])), best, stopped_score
        past = _take(past, self._with_spare_rows(tf.gather_nd(rows, tf.where(goes_on))))

        # Moving the sources' memories costs more than a few idle sentences do.
        staying, both = tf.reshape(tf.where(tf.reduce_any(goes_on, 1)), [-1]), (sentences, new)
        is_sparse = 4 * tf.size(staying) <= 3 * tf.size(sentences.index)
        return length, *tf.cond(is_sparse, lambda: _take(both, staying), lambda: both), past, best, stopped_score

    def _extend(
        self,
        position: tf.Tensor,
        sentences: _Sentences,
        old: _Hypotheses,
        live: LiveHypotheses,
        logits: tf.Tensor,
        attention: tf.Tensor,
        is_fixed: bool,
    ) -> tuple[_Hypotheses, tf.Tensor]:
        """The chosen extensions, and which hypothesis each one continues."""
        guide, length, forced = sentences.guide, position + 1, None
        if guide:
            forced = tf.pad(guide.prefix[:, position:length], [[0, 0], [0, 1]], constant_values=ABSENT)[:, :1]
        prediction = Prediction(logits, live, None if forced is None else forced == ABSENT)
        prediction.bar(self.blank, ~old.shows_text & (length >= sentences.most))
        may_end = old.shows_text & (length >= sentences.least)
        ids, is_void = self.strategy.propose(prediction, may_end, old.state, guide, position)
        width = tf.shape(ids)[2]
        if forced is not None:
            is_forced = (forced != ABSENT)[:, :, None]
            ids, is_void = (
                tf.where(is_forced, forced[:, :, None], ids),
                tf.where(is_forced, tf.range(width) > 0, is_void),
            )

        log_probs = prediction.log_probs(ids)
        totals = tf.where(is_void, NEVER, old.log_prob[:, :, None] + log_probs)
        totals, ids, log_probs = (tf.reshape(x, [-1, self.strategy.beam * width]) for x in (totals, ids, log_probs))
        chosen, state = self.strategy.select(totals, ids, old.state, guide)
        totals, ids, log_probs = _take((totals, ids, log_probs), chosen, batch_dims=1)
        parents = chosen // width
        trail, shows_text, coverage, attention = _take(
            (old.trail, old.shows_text, old.coverage, attention), parents, batch_dims=1
        )
        focus = tf.argmax(attention * sentences.is_word, 2, tf.int32)
        token = tf.stack([ids, focus, tf.bitcast(log_probs, tf.int32)], 2)[:, :, None]
        if is_fixed:
            trail = tf.where(tf.range(trail.shape[2])[:, None] == position, token, trail)
        else:
            trail = tf.concat([trail, token], 2)
        last = tf.where(ids < prediction.size, ids, UNK)
        new = _Hypotheses(
            trail=trail,
            last=last,
            log_prob=totals,
            shows_text=shows_text | tf.gather(~self.blank, last),
            coverage=coverage + attention if self.settings.attn_beta else (),
            state=state,
        )
        return _like(new, old), parents

    def _score(self, new: _Hypotheses, sentences: _Sentences, length: tf.Tensor) -> tf.Tensor:
        s, length = self.settings, tf.cast(length, tf.float32)
        score = new.log_prob / (length if s.len_norm == "length" else 1 + length / 6) ** s.len_alpha
        if s.attn_beta:
            shortfall = tf.math.log(tf.clip_by_value(new.coverage, 1e-9, 1))
            score += s.attn_beta * tf.reduce_sum(shortfall * sentences.is_real, 2)
        return tf.where(new.log_prob > NEVER, score, NEVER)


def _merge(best: _Best, new: _Hypotheses, scores: tf.Tensor, length: tf.Tensor) -> _Best:
    """On a tie, the translation that was found first stays."""
    trail = tf.pad(new.trail, [[0, 0], [0, 0], [0, tf.shape(best.trail)[2] - tf.shape(new.trail)[2]], [0, 0]])
    rivals = _Best(trail, tf.fill(tf.shape(scores), length), new.log_prob, scores)
    pool = _Best(*(tf.concat(pair, 1) for pair in zip(best, rivals)))
    return _take(pool, tf.math.top_k(pool.score, best.score.shape[1]).indices, batch_dims=1)


def _take(tensors: Any, index: tf.Tensor, batch_dims: int = 0) -> Any:
    return tf.nest.map_structure(lambda x: tf.gather(x, index, batch_dims=batch_dims), tensors)


def _like(tensors: Any, models: Any) -> Any:
    """Restores the static shapes that a loop must keep."""
    return tf.nest.map_structure(tf.ensure_shape, tensors, tf.nest.map_structure(lambda x: x.shape, models))


def _free(tensors: Any, *axes: int) -> Any:
    def shape(x: tf.Tensor) -> tf.TensorShape:
        return tf.TensorShape([None if axis in axes else size for axis, size in enumerate(x.shape)])

    return tf.nest.map_structure(shape, tensors)


def _one_to_a_row(ids: tf.Tensor, lengths: tf.Tensor, is_fixed: bool, is_padded: bool = False) -> list[Side]:
    """A side for each field. With fixed shapes the empty cells are tokens too, which nothing reads."""
    width = tf.shape(ids)[1]
    is_real = tf.sequence_mask(lengths, width)
    rows, cells = LiveHypotheses.all(is_real) if is_fixed else LiveHypotheses.of(is_real)
    columns = [tf.pad(x, [[0, 1]]) for x in (cells % width, cells // width + 1, 0 * cells, cells)]
    tokens = tf.pad(tf.gather(tf.reshape(ids, [-1, ids.shape[2]]), cells), [[0, 1], [0, 0]])
    if is_padded:  # The last token is the one for padding, so its copies are padding too.
        tokens, columns = _take((tokens, columns), pad_to_bucket(tf.range(tf.size(cells) + 1)))
    grid = tf.where(is_real, rows, tf.size(cells))
    return [Side._make([field, *columns, grid]) for field in tf.unstack(tokens, axis=1)]

"""Batched beam search with cached keys and values, as one graph.

Each step keeps the extensions with the highest log-probability. One that ends in EOS may become the
sentence's best translation, and hypotheses that trail the best by `beam_spread` are dropped. A sentence
leaves the batch when none remain.
"""

from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ...data.packing import Side
from ...data.ragged import Array
from ...data.voc import EOS
from ...layers.attention import Memory
from ...layers.mode import Mode
from .hp import SearchSettings
from .models.transformer import SourceCache, Transformer

_NEVER = -1e30


class Found(NamedTuple):
    """The best translation of each sentence."""

    ids: Any  # [sentences, length], padded with EOS.
    focus: Any  # [sentences, length]: the source position that each token attended to most.
    log_prob: Any  # [sentences]
    score: Any  # [sentences]: after the penalties.


class _Hypotheses(NamedTuple):
    """All are [sentences, beam, ...]."""

    ids: Any
    focus: Any
    log_prob: Any
    coverage: Any  # The attention that each source token has had.
    shows_text: Any


class _Sentences(NamedTuple):
    """All are [sentences, ...], for those still being searched."""

    index: Any
    length: Any
    cache: SourceCache


class BeamSearch:
    def __init__(self, model: Transformer, settings: SearchSettings, blank: Array, precision: str) -> None:
        """`blank` marks the ids that show nothing. A translation needs at least one other."""
        self.model, self.settings, self.blank, self.precision = model, settings, blank, precision
        signature = [tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)]
        self.function = tf.function(self._search, input_signature=signature, autograph=False)

    def _search(self, source: tf.Tensor, lengths: tf.Tensor) -> Found:
        """`source` [sentences, length] holds `lengths` ids in each row, the last of which is EOS."""
        mode, beam, count = (
            Mode(self.model.weights.values(), self.precision),
            self.settings.beam_size,
            tf.size(lengths),
        )
        cache, past = self.model.start(_one_to_a_row(source, lengths), beam, mode)
        none, room = tf.zeros([count, beam, 0], tf.int32), tf.reduce_max(self._max_length(lengths)) + 1
        live = _Hypotheses(
            ids=none,
            focus=none,
            log_prob=tf.tile([[0.0] + [_NEVER] * (beam - 1)], [count, 1]),
            coverage=tf.zeros([count, beam, tf.shape(source)[1]]),
            shows_text=tf.zeros([count, beam], tf.bool),
        )
        found = Found(*[tf.fill([count, room], EOS)] * 2, *[tf.fill([count], _NEVER)] * 2)
        state = (_Sentences(tf.range(count), lengths, cache), live, past, found)
        shapes = (
            tf.nest.map_structure(lambda x: _free(x, 0), state[0]),
            tf.nest.map_structure(lambda x: _free(x, 0, 2), live),
            tf.nest.map_structure(lambda x: _free(x, 0, 2), past),
            tf.nest.map_structure(lambda x: _free(x, 0, 1), found),
        )
        return tf.while_loop(
            lambda sentences, *_: tf.size(sentences.index) > 0,
            partial(self._step, mode=mode),
            state,
            shapes,
            parallel_iterations=1,
        )[-1]

    def _step(self, sentences: _Sentences, live: _Hypotheses, past: list[Memory], found: Found, mode: Mode) -> Any:
        s, beam = self.settings, self.settings.beam_size
        position = tf.shape(live.ids)[2]
        last = tf.ensure_shape(tf.pad(live.ids, [[0, 0], [0, 0], [1, 0]])[:, :, -1], [None, beam])
        logits, past, attention = self.model.step(last, position, sentences.cache, past, mode)
        live, parents = self._extend(sentences, live, logits, attention)

        score = self._score(live, sentences.length)
        has_ended, limit = live.ids[:, :, -1] == EOS, self._max_length(sentences.length)[:, None]
        must_end = (position + 1 >= limit) & (tf.gather(found.score, sentences.index)[:, None] <= _NEVER)
        found = _keep_best(found, sentences.index, live, tf.where(has_ended | must_end, score, _NEVER))

        best_score, best_log_prob = (tf.gather(x, sentences.index)[:, None] for x in (found.score, found.log_prob))
        is_close = (score >= best_score - s.beam_spread) & (live.log_prob >= best_log_prob - s.beam_spread)
        goes_on = ~has_ended & is_close & (position < limit) & (live.log_prob > _NEVER)
        live = live._replace(log_prob=tf.where(goes_on, live.log_prob, _NEVER))

        rows = tf.cast(tf.where(tf.reduce_any(goes_on, 1))[:, 0], tf.int32)
        past = _take(past, tf.reshape(rows[:, None] * beam + tf.gather(parents, rows), [-1]))
        staying = tf.cond(tf.size(rows) < tf.size(sentences.index), lambda: _take(sentences, rows), lambda: sentences)
        return staying, _take(live, rows), past, found

    def _extend(
        self, sentences: _Sentences, live: _Hypotheses, logits: tf.Tensor, attention: tf.Tensor
    ) -> tuple[_Hypotheses, tf.Tensor]:
        """The likeliest extensions, and which hypothesis each one continues."""
        beam, length = self.settings.beam_size, tf.shape(live.ids)[2] + 1
        width = min(beam + 1, logits.shape[1])  # One to spare, as EOS may be forbidden.
        log_probs, ids = (tf.reshape(x, [-1, beam, width]) for x in tf.math.top_k(tf.nn.log_softmax(logits), width))
        least = self.settings.min_len
        may_end = live.shows_text & (length >= (sentences.length[:, None] // 4 - 1 if least is None else least))
        is_last = (length >= self._max_length(sentences.length))[:, None] & ~live.shows_text
        is_barred = (ids == EOS) & ~may_end[:, :, None] | tf.gather(self.blank, ids) & is_last[:, :, None]
        totals = tf.where(is_barred, _NEVER, live.log_prob[:, :, None] + log_probs)
        log_prob, chosen = tf.math.top_k(tf.reshape(totals, [-1, beam * width]), beam)
        parents, ids = chosen // width, tf.gather(tf.reshape(ids, [-1, beam * width]), chosen, batch_dims=1)
        live, attention = _take((live, attention), parents, batch_dims=1)
        words = tf.sequence_mask(sentences.length - 1, tf.shape(attention)[2], tf.float32)[:, None]
        focus = tf.argmax(attention * words, 2, tf.int32)
        extended = _Hypotheses(
            ids=tf.concat([live.ids, ids[:, :, None]], 2),
            focus=tf.concat([live.focus, focus[:, :, None]], 2),
            log_prob=log_prob,
            coverage=live.coverage + attention,
            shows_text=live.shows_text | ~tf.gather(self.blank, ids),
        )
        return extended, parents

    def _score(self, live: _Hypotheses, source_lengths: tf.Tensor) -> tf.Tensor:
        s, length = self.settings, tf.cast(tf.shape(live.ids)[2], tf.float32)
        score = live.log_prob / (length if s.len_norm == "length" else 1 + length / 6) ** s.len_alpha
        if s.attn_beta:
            is_real = tf.sequence_mask(source_lengths, tf.shape(live.coverage)[2], tf.float32)[:, None]
            score += s.attn_beta * tf.reduce_sum(tf.math.log(tf.clip_by_value(live.coverage, 1e-9, 1)) * is_real, 2)
        return tf.where(live.log_prob > _NEVER, score, _NEVER)

    def _max_length(self, source_lengths: tf.Tensor) -> tf.Tensor:
        most = self.settings.max_len
        return 2 * source_lengths + 3 if most is None else tf.fill(tf.shape(source_lengths), most)


def _keep_best(found: Found, index: tf.Tensor, live: _Hypotheses, scores: tf.Tensor) -> Found:
    best = tf.argmax(scores, 1, tf.int32)
    new = _take(Found(live.ids, live.focus, live.log_prob, scores), best, batch_dims=1)
    padding = [[0, 0], [0, tf.shape(found.ids)[1] - tf.shape(new.ids)[1]]]
    new = new._replace(ids=tf.pad(new.ids, padding, constant_values=EOS), focus=tf.pad(new.focus, padding))
    rows = tf.where(new.score > tf.gather(found.score, index))[:, 0]
    places = tf.gather(index, rows)[:, None]
    return Found(*(tf.tensor_scatter_nd_update(old, places, x) for old, x in zip(found, _take(new, rows))))


def _take(tensors: Any, index: tf.Tensor, batch_dims: int = 0) -> Any:
    return tf.nest.map_structure(lambda x: tf.gather(x, index, batch_dims=batch_dims), tensors)


def _free(x: tf.Tensor, *axes: int) -> tf.TensorShape:
    return tf.TensorShape([None if axis in axes else size for axis, size in enumerate(x.shape)])


def _one_to_a_row(ids: tf.Tensor, lengths: tf.Tensor) -> Side:
    is_real = tf.sequence_mask(lengths, tf.shape(ids)[1])
    flat = tf.reshape(tf.cast(is_real, tf.int32), [-1])
    cells = tf.cast(tf.where(flat > 0)[:, 0], tf.int32)
    grid = tf.where(is_real, tf.reshape(tf.cumsum(flat) - 1, tf.shape(ids)), tf.size(cells))
    columns = tf.gather(tf.reshape(ids, [-1]), cells), cells % tf.shape(ids)[1], cells // tf.shape(ids)[1] + 1
    return Side._make([*(tf.pad(column, [[0, 1]]) for column in (*columns, 0 * cells, cells)), grid])

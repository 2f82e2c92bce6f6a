"""The tensors that a search carries from step to step, and the ways to reorder them and to keep their shapes."""

from typing import Any, NamedTuple

import tensorflow as tf

from .strategies import IMPOSSIBLE

HISTORY_FIELDS = 3  # A token's history holds its id, its focus and the bits of its log-probability.


class Beam(NamedTuple):
    """The hypotheses of the sentences that are still being searched."""

    history: Any  # [sentences, beam, length, HISTORY_FIELDS]: one tensor, so that one gather reorders it all.
    last_ids: Any  # [sentences, beam]: the id that the model reads next.
    log_prob: Any  # [sentences, beam]: IMPOSSIBLE marks a place that holds no live hypothesis.
    shows_text: Any  # [sentences, beam]: the hypothesis has a token that is not blank.
    coverage: Any  # [sentences, beam, source length]: the attention received so far, or () if that is not penalised.
    state: Any  # The search strategy keeps its own state here.


class NBest(NamedTuple):
    """The best finished translations of each sentence, the best first."""

    history: Any  # [sentences, n_best, max length, HISTORY_FIELDS]
    length: Any  # [sentences, n_best]
    log_prob: Any  # [sentences, n_best]
    score: Any  # [sentences, n_best]: IMPOSSIBLE marks a place that is not filled yet.


class Sentences(NamedTuple):
    """What stays the same from step to step, for each sentence that is still being searched."""

    index: Any  # [sentences]: the place in the whole batch.
    is_word: Any  # [sentences, 1, source length]: 1.0 between any tag and EOS.
    is_real: Any  # [sentences, 1, source length]: 1.0 for the words, the tag and EOS.
    min_length: Any  # [sentences, 1]: the fewest tokens in a translation.
    max_length: Any  # [sentences, 1]: the most tokens in a translation.
    guide: Any  # This is a `Guide`, or () in a search without one.
    cache: Any  # This is what the model keeps of the encoded sources.


class Found(NamedTuple):
    """What the search has found so far for each sentence."""

    n_best: NBest
    stopped_score: Any  # [sentences]: the best score of a hypothesis that the length limit stopped.


class Loop(NamedTuple):
    """What one step of the search hands to the next."""

    position: Any  # This scalar counts the tokens that each hypothesis has.
    beam: Beam
    past: Any  # These are the decoder's self-attention keys and values, with a row for each live hypothesis.
    found: Found


def merge(n_best: NBest, beam: Beam, scores: tf.Tensor, length: tf.Tensor) -> NBest:
    """Returns the best of `n_best` and of the `beam`, by its `scores`. On a tie, the one found first stays."""
    missing_positions = tf.shape(n_best.history)[2] - tf.shape(beam.history)[2]
    history = tf.pad(beam.history, [[0, 0], [0, 0], [0, missing_positions], [0, 0]])
    rivals = NBest(history, tf.fill(tf.shape(scores), length), beam.log_prob, scores)
    pool = NBest(*(tf.concat(pair, 1) for pair in zip(n_best, rivals)))
    return take(pool, tf.math.top_k(pool.score, n_best.score.shape[1]).indices, batch_dims=1)


def is_searched(beam: Beam) -> tf.Tensor:
    """Returns whether each sentence [sentences] still has a live hypothesis."""
    return tf.reduce_any(beam.log_prob > IMPOSSIBLE, 1)


def take(tensors: Any, index: tf.Tensor, batch_dims: int = 0) -> Any:
    """Gathers the same `index` from each of a nest of tensors."""
    return tf.nest.map_structure(lambda x: tf.gather(x, index, batch_dims=batch_dims), tensors)


def with_shapes_of(tensors: Any, templates: Any) -> Any:
    """Gives a nest of tensors the static shapes of `templates`, which a loop must keep."""
    return tf.nest.map_structure(lambda x, template: tf.ensure_shape(x, template.shape), tensors, templates)


def shape_invariants(loop: Loop) -> Loop:
    """Returns the shapes that hold at every step: the rows (axis 0) get fewer, and the lengths (axis 2) grow."""
    return Loop(
        position=tf.TensorShape([]),
        beam=shapes_without(loop.beam, 0, 2),
        past=shapes_without(loop.past, 0, 2),
        found=shapes_without(loop.found, 0, 2),
    )


def shapes_without(tensors: Any, *axes: int) -> Any:
    """Returns the static shapes of a nest of tensors, with the sizes of `axes` left unknown."""

    def shape(x: tf.Tensor) -> tf.TensorShape:
        return tf.TensorShape([None if axis in axes else size for axis, size in enumerate(x.shape)])

    return tf.nest.map_structure(shape, tensors)

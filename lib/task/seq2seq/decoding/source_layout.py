"""Lays the sources of a search out for the encoder inside the graph, as `data.packing` does outside it."""

import tensorflow as tf

from ....data.packing import Side
from ....layers.padding import pad_to_bucket
from ....layers.views import LiveHypotheses
from .search_state import take


def source_sides(
    ids: tf.Tensor, lengths: tf.Tensor, fixed_shapes: bool = False, pads_to_buckets: bool = False
) -> list[Side]:
    """Lays `ids` [sentences, length, fields] out for the encoder: a side for each field, with a sentence in each row.

    With fixed shapes the empty cells are tokens too, which nothing reads.
    """
    width = tf.shape(ids)[1]
    is_real = tf.sequence_mask(lengths, width)
    # Tokens map to the cells of their grid just as live hypotheses map to the places of their beam.
    token_of_cell, cells = LiveHypotheses.all(is_real) if fixed_shapes else LiveHypotheses.of(is_real)
    positions = cells % width
    examples = cells // width + 1
    dropout_keys = 0 * cells
    # A side ends in one token for padding, at which the empty cells point.
    columns = [tf.pad(x, [[0, 1]]) for x in (positions, examples, dropout_keys, cells)]
    tokens = tf.pad(tf.gather(tf.reshape(ids, [-1, ids.shape[2]]), cells), [[0, 1], [0, 0]])
    if pads_to_buckets:  # The last token is the one for padding, so its copies are padding too.
        tokens, columns = take((tokens, columns), pad_to_bucket(tf.range(tf.size(cells) + 1)))
    grid = tf.where(is_real, token_of_cell, tf.size(cells))
    return [Side._make([field, *columns, grid, *Side._field_defaults.values()]) for field in tf.unstack(tokens, axis=1)]

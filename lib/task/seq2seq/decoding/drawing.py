"""Draws tokens from their probabilities, by inverting the cumulative distribution."""

import tensorflow as tf

_BLOCK_SIZE = 128


def draw(probs: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """Returns the place [rows, 1] at which each row of `probs` [rows, size] reaches that share of its sum.

    The shares, `uniform` [rows, 1], lie in (0, 1]. A cumulative sum over a vocabulary takes longer than the output
    layer does, so this first finds a block of tokens by the blocks' sums, and then the token within it.
    """
    size = probs.shape[1]
    padded = tf.pad(probs, [[0, 0], [0, -size % _BLOCK_SIZE]])
    blocks = tf.reshape(padded, [-1, padded.shape[1] // _BLOCK_SIZE, _BLOCK_SIZE])
    block_ends = tf.cumsum(tf.reduce_sum(blocks, 2), 1)
    wanted = uniform * block_ends[:, -1:]
    block = tf.searchsorted(block_ends, wanted)
    block_start = tf.gather(tf.pad(block_ends, [[0, 0], [1, 0]]), block, batch_dims=1)
    token_ends = tf.cumsum(tf.gather(blocks, block[:, 0], batch_dims=1), 1)
    # The two sums over a block may round differently, which must not lead past its last possible token.
    remainder = tf.minimum(wanted - block_start, token_ends[:, -1:])
    return block * _BLOCK_SIZE + tf.searchsorted(token_ends, remainder)

"""Muon's costly part: Newton-Schulz iterations, which push a matrix's singular values towards 1."""

import math

import tensorflow as tf

# The coefficients (a, b, c) of each step. Keller Jordan tuned these for five steps on a matrix with a norm of 1.
_PLAIN_STEPS = ((3.4445, -4.7750, 2.0315),) * 5
# Each of these is the quintic that keeps the range left by the one before closest to 1 (Amsel et al., 2025).
# Together they bring singular values from 0.03 to 1 within 0.05 of 1.
_QUICK_STEPS = ((7.237, -19.620, 13.787), (2.896, -2.092, 0.438), (2.041, -1.393, 0.369))
_ROUNDING_MARGIN = 1.02  # Those quintics are steep just past 1, where bfloat16's rounding must not take a value.
_MIN_ROW_SUM = 1e-20  # This keeps a row of zeros from being divided by zero.


def orthogonalise(matrices: list[tf.Tensor], dtype: tf.DType, lanes: int, is_quick: bool) -> tf.Tensor:
    """Returns `matrices` of one shape and a norm of 1, made nearly orthogonal, as [matrices, rows, columns].

    They are stacked so that they share their matrix products, which are computed in `dtype`. Each of the `lanes` gets
    a stack of its own.
    """
    size = math.ceil(len(matrices) / lanes)
    stacks = [tf.cast(tf.stack(matrices[start : start + size]), dtype) for start in range(0, len(matrices), size)]
    return tf.concat([_newton_schulz(stack, is_quick) for stack in stacks], 0)


def _newton_schulz(x: tf.Tensor, is_quick: bool) -> tf.Tensor:
    """Iterates X = (a I + b A + c A^2) X with A = X X^T, for each matrix of `x` [matrices, rows, columns].

    Each step maps a singular value s to a s + b s^3 + c s^5. A tall X is multiplied from the right instead, with the
    smaller A = X^T X.
    """
    is_tall = x.shape[1] > x.shape[2]
    for step, (a, b, c) in enumerate(_QUICK_STEPS if is_quick else _PLAIN_STEPS):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        if is_quick and step == 0:
            x, gram = _preconditioned(x, gram, is_tall)
        polynomial = b * gram + c * (gram @ gram)
        polynomial = tf.linalg.set_diag(polynomial, tf.linalg.diag_part(polynomial) + a)
        x = x @ polynomial if is_tall else polynomial @ x
    return x


def _preconditioned(x: tf.Tensor, gram: tf.Tensor, is_tall: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Divides each row of X by the root of its row's absolute sum in A, and returns the new X and A.

    No singular value is then above 1, and most are much nearer to it than before (Boissin et al., 2025).
    """
    sums = tf.reduce_sum(tf.abs(tf.cast(gram, tf.float32)), 2)
    scales = tf.cast(tf.math.rsqrt(_ROUNDING_MARGIN * sums + _MIN_ROW_SUM), x.dtype)
    by_row = scales[:, :, None]
    by_column = scales[:, None, :]
    return x * (by_column if is_tall else by_row), gram * by_row * by_column

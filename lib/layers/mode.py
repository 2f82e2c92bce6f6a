"""How one pass through a model is computed."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from . import kernels


class Mode:
    """The precision, whether dropout is on, whether formulas run as compiled kernels, and whether this is a search.

    It reads and casts each weight once, so a loop over decoding steps does not do that again and again.
    """

    def __init__(
        self,
        weights: Iterable[tf.Variable],
        precision: str,
        training: bool = False,
        fuse: bool = False,
        decoding: bool = False,
    ) -> None:
        self.dtype, self.training, self.fuse, self.decoding = tf.as_dtype(precision), training, fuse, decoding
        self._exact = {weight.ref(): tf.convert_to_tensor(weight) for weight in weights}
        self._cast = {key: tf.cast(value, self.dtype) for key, value in self._exact.items()}

    def exact(self, weight: tf.Variable) -> tf.Tensor:
        return self._exact[weight.ref()]

    def cast(self, weight: tf.Variable) -> tf.Tensor:
        return self._cast[weight.ref()]

    def run(self, formula: kernels.Formula, *inputs: tf.Tensor, constants: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """Gradients flow to `inputs` only."""
        if self.fuse:
            return kernels.fused(formula, list(inputs), list(constants))
        return formula(*inputs, *constants)

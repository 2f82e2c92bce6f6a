"""The mode of a pass through a model says how that pass is computed."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from . import kernels


class Mode:
    """Every layer gets the mode of its pass, and reads its weights through it.

    `training` turns dropout on, `fuse` runs formulas as compiled kernels, as training on a CPU does, and `decoding`
    marks a search. A mode reads and casts each weight once, so a loop over decoding steps does not do that again.
    """

    def __init__(
        self,
        weights: Iterable[tf.Variable],
        precision: str,
        training: bool = False,
        fuse: bool = False,
        decoding: bool = False,
    ) -> None:
        self.dtype = tf.as_dtype(precision)
        self.training = training
        self.fuse = fuse
        self.decoding = decoding
        self._exact = {weight.ref(): tf.convert_to_tensor(weight) for weight in weights}
        self._cast = {ref: tf.cast(value, self.dtype) for ref, value in self._exact.items()}

    def exact(self, weight: tf.Variable) -> tf.Tensor:
        """Returns the weight's value in float32. Training takes its gradients with respect to this tensor."""
        return self._exact[weight.ref()]

    def cast(self, weight: tf.Variable) -> tf.Tensor:
        """Returns the weight's value in `dtype`, the precision of the activations."""
        return self._cast[weight.ref()]

    def run(self, formula: kernels.Formula, *inputs: tf.Tensor, constants: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """Returns `formula(*inputs, *constants)`, shaped like the first input. Gradients flow to `inputs` only."""
        if self.fuse:
            return kernels.fused(formula, list(inputs), list(constants))
        return formula(*inputs, *constants)

"""The compiled training step: gradients, their sum over batches and ranks, and the update.

Gradients and update are two functions because Horovod's operations cannot be compiled by XLA.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, SupportsFloat

import tensorflow as tf

from ..data.packing import Side
from ..distributed.reducers import Reducer, Tensors
from ..errors import UsageError
from ..hardware import Hardware
from ..layers import kernels
from ..layers.mode import Mode
from ..layers.weights import assign, values_of
from .optimizers import Optimizer
from .problem import SIDE_SPEC, Problem

Sums = tuple[Tensors, Tensors]  # Gradients and counters.
_SCALE_GROWTH = 2 ** (1 / 1000)  # The float16 loss scale doubles over this many sound updates.


@dataclass(frozen=True)
class _Pending:
    """A result that may still be on its way from the device."""

    copy: Future[Any]
    place: int

    def __float__(self) -> float:
        return float(self.copy.result()[self.place])


class Step:
    def __init__(
        self, problem: Problem, optimizer: Optimizer, hardware: Hardware, reducer: Reducer, averages: bool
    ) -> None:
        self.problem, self.optimizer, self.hardware, self.reducer = problem, optimizer, hardware, reducer
        if hardware.compile == "kernels":
            kernels.tune_xla_for_small_kernels()
        self.weights = problem.weights
        self.average = {name: tf.Variable(w, trainable=False) for name, w in self.weights.items() if averages}
        self.loss_scale = tf.Variable(16.0, trainable=False)
        self.state = {
            "loss_scale": self.loss_scale,
            **{f"optimizer/{name}": variable for name, variable in optimizer.state.items()},
            **{f"problem/{name}": variable for name, variable in problem.state.items()},
            **{f"average/{name}": variable for name, variable in self.average.items()},
        }
        self._lanes = ThreadPoolExecutor(hardware.lanes)
        self._compiled = self._compile(self._gradients).get_concrete_function((SIDE_SPEC,) * problem.sides)
        self._add = self._compile(lambda parts: tf.nest.map_structure(lambda *terms: tf.add_n(terms), *parts))
        self._apply = self._compile(self._update)

    def __call__(
        self, batches: Sequence[Sequence[tuple[Side, ...]]], rate: float, average_rate: float
    ) -> dict[str, SupportsFloat]:
        """One update from this rank's batches, each in its lanes' parts. Its results are read later."""
        rates = tf.constant(rate), tf.constant(average_rate)  # A copy to a GPU waits for the work queued there.
        sums: list[Sums] = []
        for parts in batches:
            sums += self._lanes.map(self.gradients, parts) if len(parts) > 1 else [self.gradients(parts[0])]
            sums = [self._add(sums)] if len(sums) > 1 else sums
        if not sums:
            sums = [tf.nest.map_structure(lambda x: tf.zeros(x.shape), self._compiled.structured_outputs)]
        results = self._apply(self.reducer.sum(*sums.pop()), *rates)
        # A copy from a GPU waits for all work queued before it, so it must begin before the next update does.
        copy = self._lanes.submit(results.numpy)
        return {name: _Pending(copy, index) for index, name in enumerate(self._result_names)}

    def gradients(self, sides: tuple[Side, ...]) -> Sums:
        return self._compiled(tf.nest.map_structure(tf.constant, sides))

    @contextmanager
    def using(self, values: dict[str, Any] | None = None) -> Iterator[None]:
        """Lends the model other weights: these, or else the moving average where there is one."""
        values = values or self.average
        raw = values_of(self.weights) if values else {}
        assign(self.weights if values else {}, values)
        try:
            yield
        finally:
            assign(self.weights if values else {}, raw)

    def _compile(self, function: Callable[..., Any]) -> Any:
        return tf.function(function, jit_compile=self.hardware.compile == "step", autograph=False)

    def _kernel(self, formula: kernels.Formula) -> kernels.Formula:
        return kernels.compiled(formula) if self.hardware.compile == "kernels" else formula

    def _gradients(self, sides: tuple[Side, ...]) -> Sums:
        hardware, is_scaled = self.hardware, self.hardware.precision == "float16"
        mode = Mode(self.weights.values(), hardware.precision, training=True, fuse=hardware.compile == "kernels")
        counters = self.problem.loss(sides, mode)
        trained = self.optimizer.weights
        scale = tf.convert_to_tensor(self.loss_scale) if is_scaled else None
        slopes = tf.gradients(counters["loss"], [mode.exact(weight) for weight in trained.values()], scale)
        if unused := [name for name, slope in zip(trained, slopes) if slope is None]:
            raise UsageError(f"the loss does not depend on {unused[0]}; list it under the optimizer option frozen")
        gradients = {
            name: tf.ensure_shape(tf.convert_to_tensor(slope), trained[name].shape)
            for name, slope in zip(trained, slopes)
        }
        return {name: slope / scale for name, slope in gradients.items()} if is_scaled else gradients, counters

    def _update(self, sums: Sums, rate: tf.Tensor, average_rate: tf.Tensor) -> tf.Tensor:
        (gradients, counters), options = sums, self.optimizer.options
        factor = 1 / self.problem.divisor(counters["tokens"])
        norm = tf.linalg.global_norm(list(gradients.values())) * factor
        is_sound = tf.math.is_finite(norm) & tf.math.is_finite(counters["loss"])
        if options.clip_global_norm:
            factor *= tf.minimum(1.0, options.clip_global_norm / norm)

        def clipped(gradient: tf.Tensor) -> tf.Tensor:
            gradient *= factor
            gradient = tf.clip_by_norm(gradient, options.clip_norm) if options.clip_norm else gradient
            limit = options.clip_value
            return tf.clip_by_value(gradient, -limit, limit) if limit else gradient

        def apply() -> None:
            dtype = tf.bfloat16 if self.hardware.precision == "bfloat16" else tf.float32
            self.optimizer.apply(tf.nest.map_structure(clipped, gradients), rate, self._kernel, dtype)
            for name, average in self.average.items():
                average.assign_add(average_rate * (self.weights[name] - average), read_value=False)

        if self.hardware.compile == "step":  # A branch would make the host wait for the GPU.
            changed = [*self.optimizer.weights.values(), *self.optimizer.state.values(), *self.average.values()]
            before = list(map(tf.identity, changed))
            apply()
            for variable, old in zip(changed, before):
                variable.assign(tf.where(is_sound, variable, old), read_value=False)
        else:
            tf.cond(is_sound, apply, lambda: None)
        if self.hardware.precision == "float16":
            self.loss_scale.assign(self.loss_scale * tf.where(is_sound, _SCALE_GROWTH, 0.5))
        means = {name: total / counters["tokens"] for name, total in counters.items() if name != "tokens"}
        results = means | {"GradientNorm": norm, "skipped": tf.cast(~is_sound, tf.float32)}
        self._result_names = list(results)
        return tf.stack(list(results.values()))

"""The compiled training step of one rank: gradients, their sum over lanes and batches, and the update.

`parallel_step.py` builds on it for several ranks.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

import tensorflow as tf

from ..data.packing import Side
from ..distributed.reducers import Reducer, Tensors
from ..errors import UsageError
from ..hardware import Hardware, out_of_memory_errors
from ..layers import kernels
from ..layers.mode import Mode
from ..layers.weights import assign, values_of
from .optimizers import Optimizer, Stacks
from .problem import Problem

Sums = tuple[Tensors, Tensors]  # The gradients by weight, and the counters that `Problem.loss` returns.
LaneBatches = Sequence[tuple[Side, ...]]  # One batch, split into a smaller one for each lane.

OUT_OF_MEMORY = out_of_memory_errors()

# In float16 the loss is scaled up, so that small gradients do not underflow.
_INITIAL_LOSS_SCALE = 16.0
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # The scale doubles over a thousand finite updates.
_LOSS_SCALE_BACKOFF = 0.5  # It halves at each update that is not finite.


class BatchTooLargeError(tf.errors.ResourceExhaustedError):
    """Some rank ran out of memory for its gradients. Every rank raises this, and the update may be tried again."""

    def __init__(self) -> None:
        super().__init__(None, None, "the gradients of a batch do not fit in memory")


class Scaling(NamedTuple):
    """What an update must know of the whole gradient before it can change any weight."""

    factor: Any  # This scalar turns the summed gradients into their mean, within the limit on the global norm.
    norm: Any  # The mean gradient's, before that limit.
    is_finite: Any
    penalty: Any  # The problem's, or None.
    penalised: Tensors  # These take the place of the summed gradients of the weights on which the penalty depends.


@dataclass(frozen=True)
class _PendingResult:
    """One of an update's results, which may still be on its way from the device. `float` waits for it."""

    results: Future[Any]
    index: int

    def __float__(self) -> float:
        return float(self.results.result()[self.index])


class Step:
    """Each call makes one update of the problem's `weights`.

    With `averages`, it also keeps their moving `average`. `state` has every other variable that a checkpoint needs.
    """

    def __init__(
        self, problem: Problem, optimizer: Optimizer, hardware: Hardware, reducer: Reducer, averages: bool
    ) -> None:
        self.problem = problem
        self.optimizer = optimizer
        self.hardware = hardware
        self.reducer = reducer
        if hardware.compile == "kernels":
            kernels.tune_xla_for_small_kernels()
        self.weights = problem.weights
        self.average: dict[str, tf.Variable] = {}
        if averages:
            self.average = {name: tf.Variable(weight, trainable=False) for name, weight in self.weights.items()}
        self.loss_scale = tf.Variable(_INITIAL_LOSS_SCALE, trainable=False)
        self.state = {
            "loss_scale": self.loss_scale,
            **{f"optimizer/{name}": variable for name, variable in optimizer.state.items()},
            **{f"problem/{name}": variable for name, variable in problem.state.items()},
            **{f"average/{name}": variable for name, variable in self.average.items()},
        }
        self.seconds_waited = 0.0  # How long the last update waited for tensors from other ranks.
        self._muon_dtype = tf.bfloat16 if hardware.precision == "bfloat16" else tf.float32
        self._lanes = ThreadPoolExecutor(hardware.lanes)
        self._compiled_gradients = self._compile(self._gradients).get_concrete_function(problem.batch_spec)
        self._compiled_add = self._compile(_add_sums)
        self._compiled_update = self._compile(self._update)

    def __call__(self, batches: Sequence[LaneBatches], rate: float, average_rate: float) -> dict[str, SupportsFloat]:
        """Makes one update from this rank's `batches`, and returns its results without waiting for them.

        They are each counter's mean per token, `GradientNorm`, and `skipped`, which is 1 if nothing was changed
        because the loss or the gradient was not finite. Any `penalty` of the problem is among them, and in `loss`.

        If any rank runs out of memory while it computes gradients, all ranks raise `BatchTooLargeError`. Nothing has
        then changed and no message is left in flight, so all may call again, each with any number of smaller batches.
        Any other error, even a plain `ResourceExhaustedError` from the optimizer, is one rank's alone and ends the job.
        """
        # These come first because a copy to a GPU waits for the work queued there.
        rates = tf.constant(rate), tf.constant(average_rate)
        results = self._make_update(batches, *rates)
        # A copy from a GPU waits for all work queued before it, so it must begin before the next update does.
        host_results = self._lanes.submit(results.numpy)
        return {name: _PendingResult(host_results, index) for index, name in enumerate(self._result_names)}

    def gradients(self, sides: tuple[Side, ...]) -> Sums:
        """Returns the gradients and the counters of one lane's batch, both summed over its tokens."""
        return self._compiled_gradients(tf.nest.map_structure(tf.constant, sides))

    @contextmanager
    def using_weights(self, values: dict[str, Any] | None = None) -> Iterator[None]:
        """Lends the model other weights within a `with` block: `values`, or else the moving average if there is one."""
        values = values or self.average
        if not values:
            yield
            return
        own_values = values_of(self.weights)
        assign(self.weights, values)
        try:
            yield
        finally:
            assign(self.weights, own_values)

    def _make_update(self, batches: Sequence[LaneBatches], rate: tf.Tensor, average_rate: tf.Tensor) -> tf.Tensor:
        """Computes and applies the gradients of `batches`. Returns the results, in the order of `_result_names`."""
        sums = None
        with suppress(*OUT_OF_MEMORY):  # The error's traceback would keep the batch's tensors alive.
            sums = self._accumulate(batches)
        if sums is None:
            raise BatchTooLargeError
        return self._compiled_update(sums, rate, average_rate)

    def _accumulate(self, batches: Sequence[LaneBatches]) -> Sums:
        """Adds up the gradients and counters of all lanes and batches."""
        sums: list[Sums] = []
        for lane_batches in batches:
            if len(lane_batches) > 1:
                sums.extend(self._lanes.map(self.gradients, lane_batches))
            else:
                sums.append(self.gradients(lane_batches[0]))
            if len(sums) > 1:
                sums = [self._compiled_add(sums)]
        return sums[0]

    def _compile(self, function: Callable[..., Any]) -> Any:
        """Makes `function` a graph, which XLA compiles whole under `--compile step`."""
        return tf.function(function, jit_compile=self.hardware.compile == "step", autograph=False)

    def _as_kernel(self, formula: kernels.Formula) -> kernels.Formula:
        return kernels.compiled(formula) if self.hardware.compile == "kernels" else formula

    def _gradients(self, sides: tuple[Side, ...]) -> Sums:
        hardware = self.hardware
        mode = Mode(self.weights.values(), hardware.precision, training=True, fuse=hardware.compile == "kernels")
        counters = self.problem.loss(sides, mode)
        trained = self.optimizer.weights
        loss_scale = tf.convert_to_tensor(self.loss_scale) if hardware.precision == "float16" else None
        values = [mode.exact(weight) for weight in trained.values()]
        gradients = {}
        for name, gradient in zip(trained, tf.gradients(counters["loss"], values, grad_ys=loss_scale)):
            if gradient is None:
                raise UsageError(f"the loss does not depend on {name}; list it under the optimizer option frozen")
            # An embedding table's gradient is sparse until it is converted.
            gradients[name] = tf.ensure_shape(tf.convert_to_tensor(gradient), trained[name].shape)
        if loss_scale is not None:
            gradients = {name: gradient / loss_scale for name, gradient in gradients.items()}
        return gradients, counters

    def _update(self, sums: Sums, rate: tf.Tensor, average_rate: tf.Tensor) -> tf.Tensor:
        """Divides, clips and applies the summed gradients. Returns the results, in the order of `_result_names`."""
        return self._scaled_update(sums, self._scaling(sums), rate, average_rate)

    def _scaling(self, sums: Sums) -> Scaling:
        gradients, counters = sums
        divisor = self.problem.divisor(counters["tokens"])
        factor = 1 / divisor
        penalty, penalty_gradients = self._penalty()
        penalised = {name: gradients[name] + divisor * gradient for name, gradient in penalty_gradients.items()}
        norm = tf.linalg.global_norm(list((gradients | penalised).values())) * factor
        is_finite = tf.math.is_finite(norm) & tf.math.is_finite(counters["loss"])
        if max_norm := self.optimizer.options.clip_global_norm:
            factor *= tf.minimum(1.0, max_norm / norm)
        return Scaling(factor, norm, is_finite, penalty, penalised)

    def _penalty(self) -> tuple[tf.Tensor | None, Tensors]:
        """Returns the problem's penalty, and its gradients for those trained weights on which it depends."""
        with tf.GradientTape() as tape:
            penalty = self.problem.penalty()
        if penalty is None:
            return None, {}
        gradients = tape.gradient(penalty, self.optimizer.weights)
        return penalty, {name: tf.convert_to_tensor(x) for name, x in gradients.items() if x is not None}

    def _scaled_update(
        self, sums: Sums, scaling: Scaling, rate: tf.Tensor, average_rate: tf.Tensor, orthogonal: Stacks = ()
    ) -> tf.Tensor:
        """Does the rest of `_update`. With `orthogonal`, Muon's iterations have been made already."""
        gradients, counters = sums
        factor, norm, is_finite, penalty, penalised = scaling
        gradients = gradients | penalised
        self._apply_if(is_finite, lambda: self._apply(gradients, factor, rate, average_rate, orthogonal))
        if self.hardware.precision == "float16":
            self.loss_scale.assign(self.loss_scale * tf.where(is_finite, _LOSS_SCALE_GROWTH, _LOSS_SCALE_BACKOFF))
        means = {name: total / counters["tokens"] for name, total in counters.items() if name != "tokens"}
        if penalty is not None:
            means |= {"loss": means["loss"] + penalty, "penalty": penalty}
        results = means | {"GradientNorm": norm, "skipped": tf.cast(~is_finite, tf.float32)}
        self._result_names = list(results)
        return tf.stack(list(results.values()))

    def _apply(
        self, gradients: Tensors, factor: tf.Tensor, rate: tf.Tensor, average_rate: tf.Tensor, orthogonal: Stacks
    ) -> None:
        """Gives the optimizer the gradients times `factor`, and moves the average towards the new weights."""
        clipped = tf.nest.map_structure(lambda gradient: self._clip(gradient * factor), gradients)
        self.optimizer.apply(clipped, rate, self._as_kernel, self._muon_dtype, self.hardware.lanes, orthogonal)
        for name, average in self.average.items():
            average.assign_add(average_rate * (self.weights[name] - average), read_value=False)

    def _clip(self, gradient: tf.Tensor) -> tf.Tensor:
        """Applies the limits that hold for each weight's gradient alone."""
        options = self.optimizer.options
        if options.clip_norm:
            gradient = tf.clip_by_norm(gradient, options.clip_norm)
        if options.clip_value:
            gradient = tf.clip_by_value(gradient, -options.clip_value, options.clip_value)
        return gradient

    def _apply_if(self, condition: tf.Tensor, apply: Callable[[], None]) -> None:
        """Lets `apply` change the weights, the optimizer's state and the average only if `condition` holds."""
        if self.hardware.compile != "step":
            tf.cond(condition, apply, lambda: None)
            return
        # A branch would make the host wait for the GPU, so the update always runs, and may then be undone.
        variables = [*self.optimizer.weights.values(), *self.optimizer.state.values(), *self.average.values()]
        old_values = [tf.identity(variable) for variable in variables]
        apply()
        for variable, old_value in zip(variables, old_values):
            variable.assign(tf.where(condition, variable, old_value), read_value=False)


def _add_sums(sums: list[Sums]) -> Sums:
    return tf.nest.map_structure(lambda *terms: tf.add_n(terms), *sums)

"""Update rules. Each is a formula from a weight, its gradient and its slots to their new values."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf

from ..distributed.reducers import Tensors
from ..layers import kernels
from ..settings.training import OptimizerOptions
from .globs import rate_factors

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's coefficients for five steps.


def _adam(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], h: Tensors) -> Any:
    mean = h["beta1"] * slots[0] + (1 - h["beta1"]) * gradient
    square = h["beta2"] * slots[1] + (1 - h["beta2"]) * tf.square(gradient)
    return weight * h["keep"] - h["adam_rate"] * mean / (tf.sqrt(square) + h["epsilon"]), [mean, square]


def _lazy_adam(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], h: Tensors) -> Any:
    occurs = tf.reduce_any(gradient != 0, 1, keepdims=True)
    updated = _adam(weight, gradient, slots, h)
    return tf.nest.map_structure(lambda new, old: tf.where(occurs, new, old), updated, (weight, slots))


def _sgd(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], h: Tensors) -> Any:
    slots = [h["momentum"] * velocity + gradient for velocity in slots]
    return weight * h["keep"] - h["rate"] * (slots[0] if slots else gradient), slots


def _rms_prop(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], h: Tensors) -> Any:
    square = h["decay"] * slots[0] + (1 - h["decay"]) * tf.square(gradient)
    velocity = h["momentum"] * slots[1] + h["rate"] * gradient * tf.math.rsqrt(square + h["epsilon"])
    return weight * h["keep"] - velocity, [square, velocity]


def _muon(weight: tf.Tensor, direction: tf.Tensor, slots: list[tf.Tensor], h: Tensors) -> Any:
    return weight * h["keep"] - h["rate"] * direction, slots


def _nesterov(gradient: tf.Tensor, velocity: tf.Tensor, momentum: tf.Tensor) -> Any:
    velocity = momentum * velocity + gradient
    ahead = gradient + momentum * velocity
    return ahead / (tf.norm(ahead) + 1e-20), velocity


def _orthogonalise(matrices: Tensors, dtype: tf.DType) -> Tensors:
    """Pushes the singular values of unit-norm matrices towards 1, and scales them as an AdamW update is."""
    groups: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, matrix in matrices.items():
        groups[tuple(matrix.shape)].append(name)
    a, b, c = _NEWTON_SCHULZ
    results: Tensors = {}
    for (rows, columns), names in groups.items():
        x, is_tall = tf.cast(tf.stack([matrices[name] for name in names]), dtype), rows > columns
        for _ in range(5):
            gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
            factor = tf.linalg.set_diag(mixed := b * gram + c * (gram @ gram), tf.linalg.diag_part(mixed) + a)
            x = x @ factor if is_tall else factor @ x
        results.update(zip(names, tf.unstack(tf.cast(x, tf.float32) * (0.2 * max(rows, columns) ** 0.5))))
    return results


class Optimizer:
    def __init__(self, kind: str, options: OptimizerOptions, weights: dict[str, tf.Variable]) -> None:
        self.kind, self.options = kind, options
        self._factors = rate_factors(list(weights), options)
        self.weights = {name: weights[name] for name in self._factors}
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state = {"updates": self.updates}
        self._slots: dict[str, list[tf.Variable]] = {}
        for name, weight in self.weights.items():
            slots = {
                f"{slot}/{name}": tf.Variable(tf.fill(weight.shape, first), trainable=False)
                for slot, first in self._rule(name)[1].items()
            }
            self._slots[name] = list(slots.values())
            self.state |= slots

    def _rule(self, name: str) -> tuple[kernels.Formula, dict[str, float]]:
        """The weight's formula, and its slots with their first values."""
        if self.kind == "sgd":
            return _sgd, {"velocity": 0.0} if self.options.momentum else {}
        if self.kind == "rms_prop":
            return _rms_prop, {"square": 1.0, "velocity": 0.0}
        if self.kind == "muon" and name.endswith("/kernel"):
            return _muon, {"velocity": 0.0}
        is_lazy = self.kind == "lazy_adam" and name.endswith("/table")
        return _lazy_adam if is_lazy else _adam, {"mean": 0.0, "square": 0.0}

    def apply(self, gradients: Tensors, rate: tf.Tensor, kernel: Callable[..., Any], dtype: tf.DType) -> None:
        """`kernel` compiles a formula, or not. `dtype` is for Muon's matrix products."""
        o = self.options
        count = tf.cast(self.updates.assign_add(1), tf.float32)
        h = {name: tf.constant(getattr(o, name)) for name in ("beta1", "beta2", "epsilon", "momentum", "decay")}
        adam_rate = rate * tf.sqrt(1 - o.beta2**count) / (1 - o.beta1**count)

        @cache
        def rates(factor: float, decays: bool) -> Tensors:
            keep = 1 - rate * (factor * o.weight_decay * decays)
            return {"rate": rate * factor, "adam_rate": adam_rate * factor, "keep": keep}

        slots = tf.nest.map_structure(tf.convert_to_tensor, self._slots)
        ahead: Tensors = {}
        for name in (name for name in self.weights if self._rule(name)[0] is _muon):
            direction, slots[name][0] = kernel(_nesterov)(gradients[name], slots[name][0], h["momentum"])
            ahead[name] = tf.ensure_shape(direction, gradients[name].shape)
        gradients = gradients | _orthogonalise(ahead, dtype)
        for name, weight in self.weights.items():
            arguments = tf.convert_to_tensor(weight), gradients[name], slots[name]
            updated = kernel(self._rule(name)[0])(*arguments, h | rates(self._factors[name], weight.shape.rank > 1))
            for variable, value in zip([weight, *self._slots[name]], tf.nest.flatten(updated)):
                variable.assign(value, read_value=False)

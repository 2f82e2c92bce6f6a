"""The optimizers. Each update rule is a formula from a weight, its gradient and its slots to their new values.

A slot is a tensor of the weight's shape that a rule keeps between updates. In the equations, w is the weight, g is its
gradient and t counts the updates from 1. Every rule has decoupled weight decay, through keep = 1 - rate * weight_decay
for matrices and keep = 1 for vectors. The rules get all such numbers by name, as `scalars`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import tensorflow as tf

from ..distributed.reducers import Tensors
from ..layers import kernels
from ..settings.training import OptimizerOptions
from .globs import rate_factors
from .orthogonalising import orthogonalise

Stacks = Sequence[tuple[list[str], tf.Tensor]]  # Each has some weights' names, and their [matrices, rows, columns].

_SCALAR_OPTIONS = ("beta1", "beta2", "epsilon", "momentum", "decay")
_ADAMW_UPDATE_RMS = 0.2  # This is the usual root mean square of an AdamW update, before the rate.
_NEURON_UPDATE_RMS = 0.18  # The option per_neuron was measured with this value, a tenth below the one above.
_MIN_MEAN_SQUARE = 1e-14  # This keeps a column of zeros from being divided by zero.
_MIN_NORM = 1e-20  # This keeps a zero gradient from being divided by zero.


def _adam(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], scalars: Tensors) -> Any:
    """Takes a step of Adam (Kingma and Ba, 2015), or with weight decay of AdamW.

    mean = beta1 * mean + (1 - beta1) * g
    square = beta2 * square + (1 - beta2) * g^2
    w = keep * w - adam_rate * mean / (sqrt(square) + epsilon)

    The bias correction lies in adam_rate = rate * sqrt(1 - beta2^t) / (1 - beta1^t).
    """
    mean, square = slots
    mean = scalars["beta1"] * mean + (1 - scalars["beta1"]) * gradient
    square = scalars["beta2"] * square + (1 - scalars["beta2"]) * tf.square(gradient)
    weight = weight * scalars["keep"] - scalars["adam_rate"] * mean / (tf.sqrt(square) + scalars["epsilon"])
    return weight, [mean, square]


def _lazy_adam(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], scalars: Tensors) -> Any:
    """Takes a step of Adam for the rows of a table that have a gradient. Other rows, and their slots, do not change."""
    has_gradient = tf.reduce_any(gradient != 0, 1, keepdims=True)
    updated = _adam(weight, gradient, slots, scalars)
    return tf.nest.map_structure(lambda new, old: tf.where(has_gradient, new, old), updated, (weight, slots))


def _sgd(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], scalars: Tensors) -> Any:
    """Takes a step of gradient descent. Without momentum there is no slot, and the velocity is g.

    velocity = momentum * velocity + g
    w = keep * w - rate * velocity
    """
    velocity = gradient
    if slots:
        velocity = scalars["momentum"] * slots[0] + gradient
        slots = [velocity]
    return weight * scalars["keep"] - scalars["rate"] * velocity, slots


def _rms_prop(weight: tf.Tensor, gradient: tf.Tensor, slots: list[tf.Tensor], scalars: Tensors) -> Any:
    """Takes a step of RMSProp with momentum.

    square = decay * square + (1 - decay) * g^2
    velocity = momentum * velocity + rate * g / sqrt(square + epsilon)
    w = keep * w - velocity
    """
    square, velocity = slots
    square = scalars["decay"] * square + (1 - scalars["decay"]) * tf.square(gradient)
    velocity = scalars["momentum"] * velocity + scalars["rate"] * gradient * tf.math.rsqrt(square + scalars["epsilon"])
    return weight * scalars["keep"] - velocity, [square, velocity]


def _muon(weight: tf.Tensor, direction: tf.Tensor, slots: list[tf.Tensor], scalars: Tensors) -> Any:
    """Ends a step of Muon (Jordan et al., 2024) with w = keep * w - rate * direction.

    The direction comes from `_nesterov`, which also updates the slot, and then from `orthogonalise`.
    """
    return weight * scalars["keep"] - scalars["rate"] * direction, slots


def _nesterov(gradient: tf.Tensor, velocity: tf.Tensor, momentum: tf.Tensor) -> Any:
    """Returns the direction of Nesterov's momentum, scaled to a Frobenius norm of 1, and the new velocity.

    velocity = momentum * velocity + g
    direction = g + momentum * velocity
    """
    velocity = _velocity(gradient, velocity, momentum)
    direction = gradient + momentum * velocity
    return direction / (tf.norm(direction) + _MIN_NORM), velocity


def _velocity(gradient: tf.Tensor, velocity: tf.Tensor, momentum: tf.Tensor) -> tf.Tensor:
    return momentum * velocity + gradient


def names_by_shape(matrices: Tensors) -> list[list[str]]:
    """Returns the names of the `matrices`, in a list for each shape."""
    names: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, matrix in matrices.items():
        names[tuple(matrix.shape)].append(name)
    return list(names.values())


def _scale_like_adamw(orthogonal: tf.Tensor, per_neuron: bool) -> list[tf.Tensor]:
    """Returns each of the `orthogonal` [matrices, rows, columns] in float32, at the size of an AdamW update.

    With `per_neuron`, each column is scaled alone, since orthogonalising leaves a wide matrix's columns unequal.
    """
    directions = tf.cast(orthogonal, tf.float32)
    if per_neuron:
        mean_squares = tf.reduce_mean(tf.square(directions), 1, keepdims=True)
        return tf.unstack(directions * (_NEURON_UPDATE_RMS * tf.math.rsqrt(mean_squares + _MIN_MEAN_SQUARE)))
    _, rows, columns = orthogonal.shape
    # An orthogonal matrix's elements have a root mean square of 1 / sqrt(max(rows, columns)).
    scale = _ADAMW_UPDATE_RMS * max(rows, columns) ** 0.5
    return tf.unstack(directions * scale)


class _Rule(NamedTuple):
    """A weight's update formula, and the initial value of each of its slots, in the formula's order."""

    formula: kernels.Formula
    initial_slots: dict[str, float]


class Optimizer:
    """Updates its `weights`, which are those that train. Checkpoints keep its `state`: the slots and the count t."""

    def __init__(self, kind: str, options: OptimizerOptions, weights: dict[str, tf.Variable]) -> None:
        self.kind = kind
        self.options = options
        self._rate_factors = rate_factors(list(weights), options)
        self.weights = {name: weights[name] for name in self._rate_factors}
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state = {"updates": self.updates}
        self._rules = {name: self._choose_rule(name) for name in self.weights}
        self._slots: dict[str, list[tf.Variable]] = {}
        for name, weight in self.weights.items():
            slots = {
                f"{slot}/{name}": tf.Variable(tf.fill(weight.shape, initial), trainable=False)
                for slot, initial in self._rules[name].initial_slots.items()
            }
            self._slots[name] = list(slots.values())
            self.state |= slots

    def _choose_rule(self, name: str) -> _Rule:
        """Returns the rule for the weight `name`. Muon is for kernels and lazy Adam for tables; the rest get Adam."""
        if self.kind == "sgd":
            return _Rule(_sgd, {"velocity": 0.0} if self.options.momentum else {})
        if self.kind == "rms_prop":
            return _Rule(_rms_prop, {"square": 1.0, "velocity": 0.0})
        if self.kind == "muon" and name.endswith("/kernel"):
            return _Rule(_muon, {"velocity": 0.0})
        is_lazy = self.kind == "lazy_adam" and name.endswith("/table")
        return _Rule(_lazy_adam if is_lazy else _adam, {"mean": 0.0, "square": 0.0})

    @property
    def muon_velocities(self) -> dict[str, tf.Variable]:
        """The slot of each weight that Muon updates, by the weight's name."""
        return {name: self._slots[name][0] for name, rule in self._rules.items() if rule.formula is _muon}

    def orthogonal_directions(
        self,
        gradients: list[tf.Tensor],
        velocities: list[tf.Tensor],
        as_kernel: Callable[..., Any],
        dtype: tf.DType,
        lanes: int,
    ) -> tf.Tensor:
        """Does the costly part of Muon for some matrices of one shape, for `apply` to use. It changes nothing."""
        momentum = tf.constant(self.options.momentum)
        directions = []
        for gradient, velocity in zip(gradients, velocities):
            direction, _ = as_kernel(_nesterov)(gradient, velocity, momentum)
            directions.append(tf.ensure_shape(direction, gradient.shape))
        return orthogonalise(directions, dtype, lanes, self.options.quick)

    def apply(
        self,
        gradients: Tensors,
        rate: tf.Tensor,
        as_kernel: Callable[..., Any],
        dtype: tf.DType,
        lanes: int = 1,
        orthogonal: Stacks = (),
    ) -> None:
        """Updates every weight and its slots from its gradient, at the learning `rate`.

        `as_kernel` compiles a formula, or returns it as it is. Muon's matrix products are computed in `dtype` and
        divided between the `lanes`, unless `orthogonal` already has the `orthogonal_directions` of all its matrices.
        """
        options = self.options
        count = tf.cast(self.updates.assign_add(1), tf.float32)
        constants = {name: tf.constant(getattr(options, name)) for name in _SCALAR_OPTIONS}
        adam_rate = rate * tf.sqrt(1 - options.beta2**count) / (1 - options.beta1**count)

        @cache
        def scalars_for(rate_factor: float, is_matrix: bool) -> Tensors:
            weight_decay = options.weight_decay if is_matrix else 0.0
            keep = 1 - rate * (rate_factor * weight_decay)
            return constants | {"rate": rate * rate_factor, "adam_rate": adam_rate * rate_factor, "keep": keep}

        slots = tf.nest.map_structure(tf.convert_to_tensor, self._slots)
        muon_directions: Tensors = {}
        for name in self.muon_velocities:
            if orthogonal:
                velocity = as_kernel(_velocity)(gradients[name], slots[name][0], constants["momentum"])
            else:
                direction, velocity = as_kernel(_nesterov)(gradients[name], slots[name][0], constants["momentum"])
                muon_directions[name] = tf.ensure_shape(direction, gradients[name].shape)
            slots[name] = [velocity]
        orthogonal = orthogonal or [
            (names, orthogonalise([muon_directions[name] for name in names], dtype, lanes, options.quick))
            for names in names_by_shape(muon_directions)
        ]
        directions = dict(gradients)
        for names, stack in orthogonal:
            directions.update(zip(names, _scale_like_adamw(stack, options.per_neuron)))

        for name, weight in self.weights.items():
            formula = as_kernel(self._rules[name].formula)
            value = tf.convert_to_tensor(weight)
            scalars = scalars_for(self._rate_factors[name], weight.shape.rank > 1)
            new_values = tf.nest.flatten(formula(value, directions[name], slots[name], scalars))
            for variable, new_value in zip([weight, *self._slots[name]], new_values):
                variable.assign(new_value, read_value=False)

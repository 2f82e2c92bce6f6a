"""Update rules, clipping and learning-rate policies, against their textbook formulas."""

import math

import numpy as np
import pytest
import tensorflow as tf
from helpers import build, problem_of, spec_of

from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.distributed.reducers import Reducer
from tickmt.hardware import Hardware
from tickmt.layers import kernels
from tickmt.settings.span import Clock, Span
from tickmt.settings.training import Settings
from tickmt.train.optimizers import Optimizer
from tickmt.train.orthogonalising import orthogonalise
from tickmt.train.problem import Problem
from tickmt.train.schedule import Schedule
from tickmt.train.step import Step

CHANCE = np.random.default_rng(0)
START = CHANCE.standard_normal((6, 4)).astype(np.float32)
GRADIENTS = CHANCE.standard_normal((4, 6, 4)).astype(np.float32)


def optimise(kind, gradients=GRADIENTS, name="a/kernel", start=START, **options):
    weight = tf.Variable(start)
    optimizer = Optimizer(kind, Settings(optimizer=kind, optimizer_opts=options).optimizer_options, {name: weight})
    for gradient in gradients:
        optimizer.apply({name: tf.constant(gradient)}, tf.constant(0.1), kernels.compiled, tf.float32)
    return weight.numpy()


@pytest.mark.parametrize(
    ("kind", "options", "reference"),
    [
        ("adam", {}, lambda: tf.compat.v1.train.AdamOptimizer(0.1)),
        ("lazy_adam", {}, lambda: tf.compat.v1.train.AdamOptimizer(0.1, 0.9, 0.98, 1e-9)),
        ("sgd", {}, lambda: tf.compat.v1.train.GradientDescentOptimizer(0.1)),
        ("sgd", {"momentum": 0.5}, lambda: tf.compat.v1.train.MomentumOptimizer(0.1, 0.5)),
        ("rms_prop", {"momentum": 0.5}, lambda: tf.compat.v1.train.RMSPropOptimizer(0.1, momentum=0.5)),
        ("adamw", {"weight_decay": 0.3}, lambda: tf.keras.optimizers.AdamW(0.1, 0.3, epsilon=1e-8)),
    ],
)
def test_rules_match_tensorflows_own(kind, options, reference):
    weight, optimizer = tf.Variable(START), reference()
    for gradient in GRADIENTS:
        optimizer.apply_gradients([(tf.constant(gradient), weight)])
    np.testing.assert_allclose(optimise(kind, **options), weight, atol=1e-4)


def test_lazy_adam_leaves_absent_rows_alone():
    gradients = GRADIENTS[:2] * np.float32([[1] * 6, [1, 0, 1, 1, 1, 1]])[:, :, None]
    after_one, after_two = (optimise("lazy_adam", gradients[:count], "a/table") for count in (1, 2))
    assert (after_one == after_two).all(axis=1).tolist() == [False, True, False, False, False, False]


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_muon_follows_the_singular_vectors_of_the_nesterov_momentum(turn):
    expected, velocity = turn(START).astype(float), 0
    for gradient in map(turn, GRADIENTS):
        velocity = 0.95 * velocity + gradient
        u, values, vt = np.linalg.svd(gradient + 0.95 * velocity, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = expected * (1 - 0.1 * 0.01) - 0.1 * 0.2 * 6**0.5 * (u * values) @ vt
    np.testing.assert_allclose(optimise("muon", map(turn, GRADIENTS), start=turn(START)), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
@pytest.mark.parametrize("shape", [(32, 32), (32, 96), (96, 32)])
def test_quick_muon_is_as_orthogonal_as_the_plain_one_and_never_blows_up(shape, dtype):
    def quick_and_plain(matrix):
        unit = tf.constant(matrix / max(np.linalg.norm(matrix), 1e-20), tf.float32)
        return [tf.cast(orthogonalise([unit], dtype, 1, quick)[0], tf.float32).numpy() for quick in (True, False)]

    chance = np.random.default_rng(0)
    u, _, vt = np.linalg.svd(chance.standard_normal(shape), full_matrices=False)
    quick, plain = quick_and_plain((u / np.arange(1, 33)) @ vt)
    assert np.abs(np.linalg.svd(quick, compute_uv=False) - 1).mean() < 0.1
    assert np.linalg.norm(quick - u @ vt) < 1.5 * np.linalg.norm(plain - u @ vt)
    # For these the preconditioner's bound on the singular values is reached.
    for extreme in (np.ones(shape), np.eye(*shape), np.outer(u[:, 0], vt[0]), np.zeros(shape)):
        assert np.linalg.norm(quick_and_plain(extreme)[0], 2) < 1.3


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_per_neuron_keeps_each_columns_direction_and_gives_all_one_size(turn):
    gradient = turn(GRADIENTS[0]).copy()
    gradient[:, 0] = 0
    plain, even = (optimise("muon", [gradient], start=0 * gradient, quick=True, per_neuron=x) for x in (False, True))
    assert not even[:, 0].any()
    expected = 0.1 * 0.18 * plain[:, 1:] / np.sqrt(np.mean(plain[:, 1:] ** 2, 0))
    np.testing.assert_allclose(even[:, 1:], expected, atol=1e-6)


class Linear(Problem):
    """Two tokens, whose mean gradients are (3, 4) for `a` and (12,) for `b`, times `factor`."""

    def __init__(self):
        super().__init__({"a/bias": tf.Variable([0.0, 0.0]), "b/bias": tf.Variable([0.0])})
        self.factor = tf.Variable(1.0)

    def loss(self, sides, mode):
        values = tf.concat([mode.exact(weight) for weight in self.weights.values()], 0)
        return {"loss": self.factor * tf.reduce_sum(values * [6, 8, 24]), "tokens": tf.constant(2.0)}


def linear_step(kind="sgd", precision="float32", compiled="off", **options):
    problem = Linear()
    optimizer = Optimizer(kind, Settings(optimizer_opts=options).optimizer_options, problem.weights)
    step = Step(problem, optimizer, Hardware("", precision, compiled, 1), Reducer(), averages=True)
    batch = [lay_out(Batch.of(Ragged.of([[1]]), Ragged.of([[1]])), TightShapes())]
    return step, lambda count=1: step([batch] * count, 1.0, 0.25)


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables.values()]).tolist()


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        ({}, [3, 4, 12]),
        ({"clip_norm": 1}, [0.6, 0.8, 1]),
        ({"clip_global_norm": 6.5}, [1.5, 2, 6]),
        ({"clip_value": 3.5}, [3, 3.5, 3.5]),
        ({"variables": {"a/*"}}, [3, 4, 0]),
        ({"frozen": "a/*"}, [0, 0, 12]),
        ({"rate_factors": {"*": 2, "b/*": 0.25}}, [6, 8, 3]),
    ],
)
def test_an_update_is_the_clipped_mean_over_tokens(options, moved):
    step, update = linear_step(**options)
    update(3)
    assert flat(step.weights) == pytest.approx(-np.array(moved))
    assert flat(step.average) == pytest.approx(-0.25 * np.array(moved))


@pytest.mark.parametrize("compiled", ["kernels", "step"])
def test_a_non_finite_update_changes_nothing_but_the_loss_scale(compiled):
    step, update = linear_step("adam", "float16", compiled)
    update()
    before, scale = flat(step.weights | step.optimizer.state | step.average), step.loss_scale.numpy()
    step.problem.factor.assign(math.inf)
    assert float(update()["skipped"]) == 1
    assert flat(step.weights | step.optimizer.state | step.average) == before
    assert step.loss_scale.numpy() == scale / 2


@pytest.mark.parametrize(
    ("options", "divisors"),
    [({}, [10, 40, 20]), ({"sum_loss": True}, [1, 1, 1]), ({"use_small_batch_multiplier": True}, [10, 40, 40])],
)
def test_problem_options_scale_the_gradient(options, divisors):
    problem = problem_of(build(spec_of({"hid_size": 8, "num_layers": 1}, 4)), **options)
    assert [float(problem.divisor(tf.constant(tokens))) for tokens in (10.0, 40.0, 20.0)] == divisors


D, END = 10, 40
POLICIES = {
    "constant": lambda t: 1,
    "wait_const": lambda t: 0 if t <= D else 1,
    "warmup_const": lambda t: min(t / D, 1),
    "warmup_expup": lambda t: t / D if t <= D else math.exp(t / D - 1),
    "warmup_inverse_sqrt_time": lambda t: min((t + 1) / D, math.sqrt(D / (t + 1))),
    "t2t_noam": lambda t: min((t + 1) ** -0.5, (t + 1) * D**-1.5) * 64**-0.5,
    "exponential": lambda t: 0.5 ** (t / D),
    "inverse_time": lambda t: 1 / (1 + 0.5 * t / D),
    "natural_exp": lambda t: math.exp(-0.5 * t / D),
    "polynomial": lambda t: np.interp(t, [0, D], [1, 0.25]),
    "warmup_linear": lambda t: (t + 1) / D if t < D else (END - t) / (END - D),
}


@pytest.mark.parametrize("span", [D, "25%", "0.5 epochs"])
@pytest.mark.parametrize("policy", POLICIES)
def test_policies_follow_their_formulas_in_any_unit(policy, span):
    rates = {"learning_rate": 2, "end_learning_rate": 0.5}
    schedule = Schedule(Settings(decay_policy=policy, decay_steps=Span.parse(span), num_batches=END, **rates), 64)
    clocks = [Clock(step, step / 20, step / END) for step in range(END + 1)]
    assert list(map(schedule.rate, clocks, clocks[1:])) == pytest.approx([2 * POLICIES[policy](t) for t in range(END)])

"""Runs under mpirun for `test_ranks.py`, and checks the step of several ranks against that of one, in one launch."""

import sys
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.distributed.ranks import connect
from tickmt.distributed.reducers import Reducer, choose_reducer
from tickmt.hardware import Hardware
from tickmt.layers.weights import Scope, assign, values_of
from tickmt.settings.training import RankSettings, Settings
from tickmt.train.optimizers import Optimizer
from tickmt.train.parallel_step import ParallelStep
from tickmt.train.problem import Problem
from tickmt.train.step import BatchTooLargeError, Step

TOO_LARGE = 9  # The backward pass of a batch with this id asks for more memory than any machine has.
ranks = connect()
reducer = choose_reducer(RankSettings(mpi_provider=sys.argv[1]), ranks)


class Chain(Problem):
    """A user's problem: a table and five matrices of two shapes, and a loss times `factor`."""

    def __init__(self):
        scope = Scope(0)
        self.table = scope.table(10, 8)
        self.kernels = [(scope / index).kernel(8, 8 if index < 4 else 3) for index in range(5)]
        self.factor = tf.Variable(1.0)
        super().__init__(scope.weights)

    def loss(self, sides, mode):
        ids = sides[0].ids

        @tf.custom_gradient
        def hungry(x):
            size = tf.cast(tf.reduce_any(ids == TOO_LARGE), tf.int64) * 2**50
            return x, lambda upstream: upstream + tf.reduce_sum(tf.random.uniform([size]))

        x = hungry(tf.gather(mode.exact(self.table), tf.maximum(ids, 0)))
        for kernel in self.kernels:
            x = tf.tanh(x @ mode.exact(kernel))
        return {"loss": self.factor * tf.reduce_sum((x - 1) ** 2), "tokens": tf.cast(tf.size(ids), tf.float32)}


def steps(kind, precision, compresses=False):
    """Returns the step of these ranks, and that of one process with weights of its own."""
    options = Settings(optimizer=kind, optimizer_opts={"clip_global_norm": 0.5 * (kind == "muon")}).optimizer_options
    hardware = Hardware("", precision, "off", lanes=2)
    for step_class, own_reducer in ((partial(ParallelStep, compresses=compresses), reducer), (Step, Reducer())):
        problem = Chain()
        yield step_class(problem, Optimizer(kind, options, problem.weights), hardware, own_reducer, averages=True)


def batch(*lanes):
    return [lay_out(Batch.of(Ragged.of([ids]), Ragged.of([ids])), TightShapes()) for ids in lanes]


def state(step):
    return np.concatenate([value.ravel() for value in values_of(step.weights | step.state).values()])


def weights(step):
    return np.concatenate([value.ravel() for value in values_of(step.weights).values()])


# The first rank has lanes and accumulates, the second has one plain batch, and the third has none.
BATCHES = [[batch([3, 4], [5]), batch([6], [7, 8])], [batch([4, 4, 6])], []]
JOINT = [each for own in BATCHES for each in own]
OWN = BATCHES[ranks.rank]


def check_muon_is_that_of_one_rank_however_much_is_shared(compresses, tolerance):
    together, alone = steps("muon", "float32", compresses)
    first = values_of(together.weights | together.state)
    expected = [float(alone(JOINT, 0.1, 0.5)["loss"]) for _ in range(3)]
    states = []
    for shared_rounds in (None, 0, 1, len(together.muon.rounds)):
        assign(together.weights | together.state, first)
        together.muon.shared_rounds = shared_rounds
        assert [float(together(OWN, 0.1, 0.5)["loss"]) for _ in range(3)] == pytest.approx(expected, rel=tolerance)
        np.testing.assert_allclose(state(together), state(alone), atol=tolerance)
        states += ranks.allgather(state(together).tobytes())
    assert len(set(states)) == 1


def check_16_bits_serve_gradients_of_any_size_and_memory_may_run_out():
    together, alone = steps("sgd", "bfloat16")
    for factor in (1.0, 1e9, 1e-9):
        before = state(together)
        with pytest.raises(BatchTooLargeError):
            together([batch([TOO_LARGE])] if ranks.rank == 1 else OWN, 1.0, 0.5)
        assert (state(together) == before).all()
        assign(alone.weights | alone.state, values_of(together.weights | together.state))
        first = weights(alone)
        for step, batches in ((together, OWN), (alone, JOINT)):
            step.problem.factor.assign(factor)
            assert float(step(batches, 0.1 / factor, 0.5)["skipped"]) == 0
        error = np.abs(weights(together) - weights(alone)).max() / np.abs(weights(alone) - first).max()
        assert 1e-5 < error < 2e-3 if factor == 1 else error < 1e-5, (factor, error)


check_muon_is_that_of_one_rank_however_much_is_shared(compresses=False, tolerance=1e-4)
check_muon_is_that_of_one_rank_however_much_is_shared(compresses=True, tolerance=1e-2)
check_16_bits_serve_gradients_of_any_size_and_memory_may_run_out()
print("checked")

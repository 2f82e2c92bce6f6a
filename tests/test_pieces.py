"""The parts of the step for several ranks that need no second process."""

import numpy as np
import pytest
import tensorflow as tf

from tickmt.distributed.buckets import plan_buckets
from tickmt.train.pieces import Pieces, depths
from tickmt.train.shared_muon import best_shared_rounds, plan_rounds
from tickmt.train.tickers.waits import RankTimes, split_waits


@pytest.mark.parametrize("is_compiled", [False, True])
def test_pieces_give_the_gradients_of_a_loss_with_a_loop_a_branch_and_a_state(is_compiled):
    rng = np.random.default_rng(0)
    weights = {name: tf.Variable(rng.standard_normal((3, 3), np.float32)) for name in ("first", "looped", "last")}
    calls = tf.Variable(0)

    def gradients(ids):
        calls.assign_add(1)
        values = {name: tf.convert_to_tensor(weight) for name, weight in weights.items()}
        x = tf.gather(values["first"], ids) * tf.cast(ids[:, None] + 1, tf.float32)
        (x,) = tf.while_loop(lambda _: True, lambda x: [tf.tanh(x @ values["looped"])], [x], maximum_iterations=2)
        y = tf.cond(tf.reduce_sum(x) > -99, lambda: tf.sin(x), lambda: x)
        loss = tf.reduce_mean(tf.reshape(y @ values["last"], [-1]) ** 2)
        return dict(zip(values, map(tf.convert_to_tensor, tf.gradients(loss, list(values.values())))))

    def compile_piece(function):
        return tf.function(function, jit_compile=is_compiled, autograph=False)

    whole = compile_piece(gradients).get_concrete_function(tf.TensorSpec([None], tf.int32))
    outputs = whole.graph.structured_outputs
    order = sorted(outputs, key=depths(outputs).get)
    assert order == ["last", "looped", "first"]
    pieces = Pieces(whole, [[outputs[name]] for name in order], compile_piece, recomputes=is_compiled)
    for ids in (np.int32([0, 2]), np.int32([1, 1, 2, 0, 1])):
        expected = whole(tf.constant(ids))
        for name, (gradient,) in zip(order, pieces(ids), strict=True):
            np.testing.assert_allclose(gradient, expected[name], rtol=1e-4, atol=1e-6)
    assert calls.numpy() == 4


def test_buckets_keep_the_order_and_a_large_last_weight_travels_alone():
    sizes = {f"layer {index}": 10 for index in range(100)} | {"table": 300}
    buckets = plan_buckets(sizes)
    assert [name for bucket in buckets for name in bucket] == list(sizes)
    assert buckets[-1] == ["table"]
    assert len(buckets[-2]) < len(buckets[1]) < 20


@pytest.mark.parametrize("ranks", [2, 3, 8, 50])
def test_rounds_deal_each_of_bases_matrices_once_and_evenly(ranks):
    shapes = [(512, 512)] * 72 + [(512, 1408)] * 24 + [(1408, 512)] * 12
    matrices = {str(index): tf.TensorSpec(shape) for index, shape in enumerate(shapes)}
    rounds = plan_rounds(matrices, ranks)
    assert sorted(name for groups in rounds for group in groups for name in group) == sorted(matrices)
    loads = [sum(len(groups[rank]) for groups in rounds) for rank in range(ranks)]
    assert max(loads) <= len(matrices) / min(ranks, 8) + 2


@pytest.mark.parametrize(("gather_seconds", "shared"), [(0.01, 8), (3, 3), (100, 0)])
def test_a_slower_network_gets_fewer_of_muons_rounds(gather_seconds, shared):
    """With 3 seconds, three shared rounds take 13 s of arithmetic. Four take 12 s, but their gathering ends at 13."""
    assert best_shared_rounds(8, 2, 1.0, gather_seconds) == shared


def test_what_the_last_rank_does_not_wait_is_not_blamed_on_the_network():
    times = [RankTimes(total=10, data=0, transfers=5, afterwards=1), RankTimes(10, data=1, transfers=2, afterwards=0)]
    assert split_waits(times) == {"network": 2, "data": 0.5, "slowest_rank": 2}

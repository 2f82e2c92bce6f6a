import numpy as np
import pytest
import tensorflow as tf
from helpers import distance, weights

from tickmt.data.voc import EOS
from tickmt.data.word_sample import sample_words
from tickmt.layers.loss import OutputLayer
from tickmt.layers.mode import Mode

WORDS = 200


def keys(seed):
    return np.array([seed], np.uint64)


@pytest.mark.parametrize(("label_count", "size"), [(10, 50), (45, 64), (199, WORDS)])
def test_a_sample_holds_every_label_and_grows_when_it_must(label_count, size):
    labels = np.random.default_rng(0).choice(np.arange(EOS + 1, WORDS), label_count - 1, replace=False)
    sample = sample_words(np.append(labels, -1), keys(0), WORDS, 50)
    assert len(sample.words) == size
    assert (np.diff(sample.words) > 0).all()
    assert {EOS, *labels} <= set(sample.words[sample.log_weights == 0])
    assert np.exp(sample.log_weights).sum() == pytest.approx(WORDS)


def test_the_sum_of_the_softmax_is_right_on_average():
    terms = np.exp(np.random.default_rng(0).normal(size=WORDS))
    samples = [sample_words(np.arange(5, 25), keys(seed), WORDS, 50) for seed in range(2000)]
    sums = [terms[sample.words] @ np.exp(sample.log_weights) for sample in samples]
    assert np.std(sums) > 0.05 * terms.sum()
    assert np.mean(sums) == pytest.approx(terms.sum(), rel=0.01)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_sampled_loss_equals_its_formula(fuse, has_bias):
    rng = np.random.default_rng(0)
    x, table, bias = (tf.Variable(rng.normal(size=shape), dtype=tf.float32) for shape in ((300, 8), (WORDS, 8), WORDS))
    labels = rng.integers(100, 120, 300, np.int32)
    sample = sample_words(labels, keys(0), WORDS, 50)
    multiples = np.zeros(WORDS, np.float32)
    multiples[sample.words] = np.exp(sample.log_weights)
    parameters = [table, bias] if has_bias else [table]

    @tf.function
    def both():
        layer = OutputLayer(table, bias if has_bias else None, WORDS).with_sample(sample)
        ours = layer.loss(x * 1, tf.constant(labels), tf.ones(300), 0.1, Mode(parameters, "float32", fuse=fuse))
        logits = tf.matmul(x, table, transpose_b=True) + (bias if has_bias else 0)
        log_probs = logits - tf.math.log(tf.reduce_sum(multiples * tf.exp(logits), 1, keepdims=True))
        plain = -tf.reduce_sum(tf.one_hot(labels, WORDS, 0.9, 0.1 / (WORDS - 1)) * log_probs)
        return [[loss, *map(tf.convert_to_tensor, tf.gradients(loss, [x, *parameters]))] for loss in (ours, plain)]

    for actual, expected in zip(*both(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.slow
def test_lanes_and_resuming_do_not_change_the_sample(toy, tmp_path):
    sampled = {"problem_opts": {"softmax_words": 12}, "precision": "float32", "optimizer": "sgd", "learning_rate": 0.1}
    toy.train(tmp_path / "whole", **sampled, lanes=1)
    for updates in (2, 4):
        toy.train(tmp_path / "split", **sampled, lanes=2, num_batches=updates)
    toy.train(tmp_path / "exact", **sampled | {"problem_opts": {}}, lanes=1)
    whole = weights(tmp_path / "whole")
    assert distance(whole, weights(tmp_path / "split")) < 1e-6
    assert distance(whole, weights(tmp_path / "exact")) > 1e-4

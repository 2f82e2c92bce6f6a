import numpy as np
import pytest
import tensorflow as tf
from helpers import distance, weights
from kinds import BOTH_WAYS

from tickmt.data.voc import BOS, EOS, load_voc
from tickmt.data.word_sample import sample_words, word_shares
from tickmt.layers.loss import OutputLayer
from tickmt.layers.mode import Mode

WORDS = 200
EVEN = np.ones(WORDS)
ZIPF = np.random.default_rng(0).permutation(1 / np.arange(1, WORDS + 1))


def keys(seed):
    return np.array([seed], np.uint64)


@pytest.mark.parametrize(("label_count", "size"), [(10, 50), (45, 64), (199, WORDS)])
def test_a_sample_holds_every_label_and_grows_when_it_must(label_count, size):
    labels = np.random.default_rng(0).choice(np.arange(EOS + 1, WORDS), label_count - 1, replace=False)
    sample = sample_words(np.append(labels, -1), keys(0), ZIPF, 50)
    assert len(sample.words) == size
    assert (np.diff(sample.words) > 0).all()
    assert {EOS, *labels} <= set(sample.words[sample.log_weights == 0])
    assert sample.log_weights.any() == (size < WORDS)


def estimated_sums(terms, shares):
    samples = [sample_words(np.arange(5, 25), keys(seed), shares, 50) for seed in range(2000)]
    return [terms[sample.words] @ np.exp(sample.log_weights) for sample in samples]


@pytest.mark.parametrize("shares", [EVEN, ZIPF])
def test_the_sum_of_the_softmax_is_right_on_average(shares):
    terms = np.exp(np.random.default_rng(0).normal(size=WORDS))
    sums = estimated_sums(terms, shares)
    assert np.std(sums) > 0.05 * terms.sum()
    assert np.mean(sums) == pytest.approx(terms.sum(), rel=0.01)


def test_drawing_by_the_shares_of_a_text_lessens_the_noise():
    text = np.random.default_rng(0).choice(WORDS, 5000, p=ZIPF / ZIPF.sum())
    assert np.std(estimated_sums(ZIPF, word_shares(text, WORDS))) < np.std(estimated_sums(ZIPF, EVEN)) / 2


def test_a_word_that_the_text_lacks_can_be_drawn():
    assert word_shares(np.array([3, 3, 4]), WORDS).min() > 0


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(("has_bias", "ban_bos"), [(False, False), (True, False), (False, True)])
def test_the_sampled_loss_equals_its_formula(fuse, has_bias, ban_bos):
    rng = np.random.default_rng(0)
    x, table, bias = (tf.Variable(rng.normal(size=shape), dtype=tf.float32) for shape in ((300, 8), (WORDS, 8), WORDS))
    labels = rng.integers(100, 120, 300, np.int32)
    sample = sample_words(np.append(labels, BOS), keys(0), ZIPF, 50)
    multiples = np.zeros(WORDS, np.float32)
    multiples[sample.words] = np.exp(sample.log_weights)
    multiples[BOS] = not ban_bos
    uniform_mass = 0.1 / (WORDS - ban_bos - 1)
    aim = uniform_mass * multiples + (0.9 - uniform_mass) * np.eye(WORDS, dtype=np.float32)[labels]
    parameters = [table, bias] if has_bias else [table]

    @tf.function
    def both():
        layer = OutputLayer(table, bias if has_bias else None, WORDS, ban_bos).with_sample(sample)
        ours = layer.loss(x * 1, tf.constant(labels), tf.ones(300), 0.1, Mode(parameters, "float32", fuse=fuse))
        logits = tf.matmul(x, table, transpose_b=True) + (bias if has_bias else 0)
        log_totals = tf.math.log(tf.reduce_sum(multiples * tf.exp(logits), 1))
        plain = tf.reduce_sum(log_totals) - tf.reduce_sum(aim * logits)
        return [[loss, *map(tf.convert_to_tensor, tf.gradients(loss, [x, *parameters]))] for loss in (ours, plain)]

    for actual, expected in zip(*both(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one way", "both ways", "lm"])
def test_a_run_draws_by_the_words_of_each_target(toy, tmp_path, monkeypatch, kind):
    words = load_voc(toy.voc).tokens
    lm = {"model": "lm", "train_src": toy.dst, "train_dst": "", "ovoc": ""}
    changes = {"one way": {}, "both ways": {"models": BOTH_WAYS}, "lm": lm}[kind]
    likeliest = set()

    def recording(labels, keys, shares, size):
        likeliest.add(frozenset(words[index] for index in np.argsort(shares)[-9:] if index != EOS))
        assert shares[np.maximum(labels, EOS)].min() > shares.min()
        return sample_words(labels, keys, shares, size)

    monkeypatch.setattr("tickmt.task.problem.sample_words", recording)
    toy.train(tmp_path, **changes, problem_opts={"softmax_words": 12}, num_batches=1)
    targets = [toy.src, toy.dst] if kind == "both ways" else [toy.dst]
    assert likeliest == {frozenset(path.read_text().split()) for path in targets}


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

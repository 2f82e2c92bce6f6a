"""The Transformer and its kernels, against plain formulas."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import build, numbered_voc, problem_of, spec_of
from tensorflow.python.eager import context

from tickmt.data.packing import FewShapes, TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.data.voc import EOS
from tickmt.layers import kernels, views
from tickmt.layers.basic import Dense
from tickmt.layers.loss import OutputLayer
from tickmt.layers.mode import Mode
from tickmt.layers.weights import Scope

SIZE = 11
SMALL = {"hid_size": 16, "num_layers": 2, "num_heads": 2, "label_smoothing": 0.1}
VARIANTS = {
    "plain": {"loss_bias": True, "inp_emb_bias": True},
    "modern": {
        "res_steps": "nlda",
        "normalize_out": True,
        "rotary_base": 50,
        "ffn_type": "swiglu",
        "dense_bias": False,
    },
    "odd sizes": {"emb_size": 6, "key_size": 8, "value_size": 12, "share_emb": True, "dwwt": True, "res_steps": "dlna"},
    "pointer": {"res_steps": "nlda", "normalize_out": True},
}
DROPOUT = {"res_dropout": 0.2, "emb_dropout": 0.2, "attn_dropout": 0.2, "attn_value_dropout": 0.1, "relu_dropout": 0.1}
CHANCE = np.random.default_rng(0)


def model_of(variant, source_size=SIZE, **hp):
    """The target vocabulary lacks the source's first two words, and numbers the others differently."""
    kind = "pointer_generator" if variant == "pointer" else "transformer"
    return build(spec_of(SMALL | VARIANTS[variant] | hp, source_size, numbered_voc(SIZE, first=2), kind))


def random_batch(lengths):
    rng = np.random.default_rng(1)
    return Batch.of(*(Ragged.of([[*rng.integers(3, SIZE, n - 1), EOS] for n in side]) for side in zip(*lengths)))


def tensors(batch, shapes=TightShapes()):  # noqa: B008
    return tf.nest.map_structure(tf.constant, lay_out(batch, shapes))


def loss_and_gradients(problem, sides):
    with tf.GradientTape() as tape:
        loss = problem.loss(sides, Mode(problem.weights.values(), "float32", training=True))["loss"]
    return [
        loss.numpy(),
        *(tf.convert_to_tensor(x).numpy() for x in tape.gradient(loss, list(problem.weights.values()))),
    ]


def normal(*shape):
    return tf.constant(CHANCE.standard_normal(shape), tf.float32)


@pytest.mark.parametrize("variant", VARIANTS)
def test_packed_and_padded_batches_give_the_same_loss_and_gradients(variant, monkeypatch):
    """With all dropout on. The reference has a sentence to a row, and TensorFlow's own gradient of the gathers."""
    model = model_of(variant, SIZE + 2, **DROPOUT)
    problem = problem_of(model, inp_word_dropout=0.2, out_word_dropout=0.2)
    batch = random_batch([(9, 7), (2, 3), (4, 2), (3, 5), (1, 2)])
    assert len(lay_out(batch, TightShapes())[0].grid) < len(batch)
    packed = [loss_and_gradients(problem, tensors(batch, shapes)) for shapes in (TightShapes(), FewShapes(100))]
    monkeypatch.setattr(views, "_move", lambda x, there, back: there(x))
    alone = [loss_and_gradients(problem, tensors(part)) for part in batch.split(len(batch))]
    monkeypatch.setattr("tickmt.data.packing.pack", lambda sizes, length: np.arange(len(sizes)) * length)
    padded = loss_and_gradients(problem, tensors(batch))
    for result in (*packed, map(sum, zip(*alone))):
        for actual, expected in zip(result, padded, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_cached_decoding_equals_the_full_forward_pass(variant):
    model = model_of(variant)
    mode, batch = Mode(model.weights.values(), "float32"), random_batch([(7, 6), (5, 6)])
    source, target = tensors(batch)
    full = model.logits((source, target), mode).numpy()[:12].reshape(2, 6, SIZE)
    order = np.argsort(source.cells.numpy()[[0, 7]])
    cache, past = model.start([source._replace(grid=source.grid[:2])], 1, mode)
    ids = np.roll(batch.sides[1].ids.reshape(2, 6)[order], 1, axis=1)
    for position in range(6):
        last = tf.constant(ids[:, position, None])
        logits, past, _ = model.step(last, tf.constant(position), cache, past, views.LiveHypotheses.all(last), mode)
        np.testing.assert_allclose(logits, full[order, position], atol=1e-4)


@pytest.mark.parametrize("fuse", [False, True])
def test_fused_loss_equals_plain_cross_entropy(fuse):
    tokens = 300  # Two whole chunks and a part.
    table, bias, x = tf.Variable(normal(SIZE, 8)), tf.Variable(normal(SIZE)), normal(tokens, 8)
    labels, weights = tf.constant(CHANCE.integers(0, SIZE, tokens), tf.int32), tf.abs(normal(tokens))

    @tf.function
    def both():
        ours = 2 * OutputLayer(table, bias, SIZE).loss(
            x, labels, weights, 0.1, Mode([table, bias], "float32", fuse=fuse)
        )
        target = tf.one_hot(labels, SIZE, 0.9, 0.1 / (SIZE - 1))
        plain = tf.nn.softmax_cross_entropy_with_logits(target, tf.matmul(x, table, transpose_b=True) + bias)
        return [[loss, *tf.gradients(loss, [x, table, bias])] for loss in (ours, 2 * tf.reduce_sum(plain * weights))]

    for actual, expected in zip(*both()):
        np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("fuse", [False, True])
def test_an_all_but_impossible_label_keeps_its_gradient(fuse):
    table, x = tf.Variable([[1.0], [-1.0]]), tf.constant([[200.0]])

    @tf.function
    def run():
        loss = OutputLayer(table, None, 2).loss(
            x, tf.constant([1]), tf.ones(1), 0.0, Mode([table], "float32", fuse=fuse)
        )
        return loss, tf.gradients(loss, x)[0]

    loss, slope = run()
    assert 80 < loss <= 400
    np.testing.assert_allclose(slope, [[2.0]])


@pytest.mark.parametrize("fuse", [False, True])
def test_bfloat16_keeps_the_small_gradient_of_labels_that_are_learnt(fuse):
    """It is the difference of two large sums, which rounding them apart would lose."""
    table, x, labels = tf.Variable([[3.0], [-3.0]]), tf.ones([256, 1]), tf.zeros(256, tf.int32)

    @tf.function
    def run():
        mode = Mode([table], "bfloat16", fuse=fuse)
        loss = OutputLayer(table, None, 2).loss(tf.cast(x, tf.bfloat16), labels, tf.ones(256), 0.0, mode)
        return tf.gradients(loss, table)[0]

    np.testing.assert_allclose(run(), np.array([[-256], [256]]) / (1 + np.exp(6)), rtol=0.01)


def assert_close_in_bfloat16(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert np.linalg.norm(np.float32(a) - b) < 0.01 * np.linalg.norm(b)


@pytest.mark.parametrize("r_drop", [0, 1.25])
def test_the_fused_loss_in_bfloat16_is_close_to_float32_for_many_words(r_drop):
    """A sum that is kept in 16 bits would stop growing after a few hundred of them."""
    words, table = 5000, tf.Variable(normal(5000, 16) / 4)
    passes, labels = [normal(300, 16), normal(300, 16)], tf.constant(CHANCE.integers(0, words, 300), tf.int32)

    @tf.function
    def run(precision, fuse):
        layer, mode = OutputLayer(table, None, words), Mode([table], precision, fuse=fuse)
        both, given = [tf.cast(x, precision) for x in passes], (labels, tf.ones(300), 0.1)
        loss = layer.r_drop_loss(both, *given, r_drop, mode) if r_drop else layer.loss(both[0], *given, mode)
        return loss, *tf.gradients(loss, [passes[0], table])

    assert_close_in_bfloat16(run("bfloat16", True), run("float32", False))


@pytest.mark.parametrize("relu", [False, True])
def test_a_dense_layer_in_bfloat16_equals_its_formula(relu):
    dense = Dense(Scope(0), 16, 24, bias=True, relu=relu)
    x, upstream, bias = (tf.cast(y, tf.bfloat16) for y in (normal(700, 16), normal(700, 24), normal(24)))
    dense.bias.assign(tf.cast(bias, tf.float32))

    @tf.function
    def run():
        y = dense(x, Mode([dense.kernel, dense.bias], "bfloat16", fuse=True))
        return y, *tf.gradients(y, [x, dense.kernel, dense.bias], upstream)

    a, b, kernel = np.float32(x), np.float32(upstream), np.float32(tf.cast(dense.kernel, tf.bfloat16))
    y = a @ kernel + dense.bias.numpy()
    y, b = (y * (y > 0), b * (np.float32(run()[0]) > 0)) if relu else (y, b)
    assert_close_in_bfloat16(run(), [y, b @ kernel.T, a.T @ b, b.sum(0)])


@pytest.mark.parametrize("tokens", [64, 6, 7])
def test_a_wide_dense_layer_equals_its_formula(tokens):
    dense, x, upstream = Dense(Scope(0), 256, 320, bias=True), normal(tokens, 256), normal(tokens, 320)
    dense.bias.assign(normal(320))

    @tf.function
    def run():
        y = dense(x, Mode([dense.kernel, dense.bias], "float32", fuse=True))
        return y, *tf.gradients(y, [x, dense.kernel, dense.bias], upstream)

    kernel, a, b = dense.kernel.numpy(), x.numpy(), upstream.numpy()
    for actual, expected in zip(run(), [a @ kernel + dense.bias.numpy(), b @ kernel.T, a.T @ b, b.sum(0)], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("fuse", [False, True])
def test_r_drop_equals_its_formula(fuse):
    width = 129  # Which sets the size of a chunk, and is odd.
    table, passes = tf.Variable(normal(SIZE, width) / 4), [normal(300, width), normal(300, width)]
    labels, weights = tf.constant(CHANCE.integers(0, SIZE, 300), tf.int32), tf.abs(normal(300))

    @tf.function
    def both():
        mode = Mode([table], "float32", fuse=fuse)
        ours = OutputLayer(table, None, SIZE).r_drop_loss(passes, labels, weights, 0.1, 1.25, mode)
        p, q = (tf.nn.log_softmax(tf.matmul(x, table, transpose_b=True)) for x in passes)
        divergences = tf.exp(p) * (p - q) + tf.exp(q) * (q - p)
        terms = 1.25 * divergences - tf.one_hot(labels, SIZE, 0.9, 0.1 / (SIZE - 1)) * (p + q)
        plain = tf.reduce_sum(terms * weights[:, None]) / 2
        return [[loss, *tf.gradients(loss, [*passes, table])] for loss in (ours, plain)]

    for actual, expected in zip(*both()):
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("r_drop", [0, 1.25])
@pytest.mark.parametrize("fuse", [False, True])
def test_banning_bos_equals_a_vocabulary_without_it(precision, r_drop, fuse):
    table, bias = tf.Variable(normal(SIZE, 8) / 2), tf.Variable(normal(SIZE))
    shorter = [tf.Variable(table[1:]), tf.Variable(bias[1:])]
    passes, labels = [normal(50, 8), normal(50, 8)], tf.constant(CHANCE.integers(1, SIZE, 50), tf.int32)

    def results(layer, labels, precision):
        mode = Mode([layer.table, layer.bias], precision, fuse=fuse)
        both, given = [tf.cast(x, precision) for x in passes], (labels, tf.ones(50), 0.1)
        loss = layer.r_drop_loss(both, *given, r_drop, mode) if r_drop else layer.loss(both[0], *given, mode)
        return loss, *tf.gradients(loss, [passes[0], layer.table, layer.bias])

    actual = tf.function(lambda: results(OutputLayer(table, bias, SIZE, ban_bos=True), labels, precision))()
    expected = tf.function(lambda: results(OutputLayer(*shorter, SIZE - 1), labels - 1, "float32"))()
    assert not any(np.any(gradient[0]) for gradient in actual[2:])
    for a, b in zip([*actual[:2], *(gradient[1:] for gradient in actual[2:])], expected, strict=True):
        assert np.linalg.norm(a - b) < (1e-4 if precision == "float32" else 0.05) * np.linalg.norm(b)


def test_r_drops_passes_differ_by_their_dropout_alone():
    sides = tensors(random_batch([(9, 7), (4, 6)]))

    def loss(rate, strength):
        return loss_and_gradients(problem_of(model_of("modern", res_dropout=rate, r_drop=strength)), sides)[0]

    assert loss(0.0, 5.0) == pytest.approx(loss(0.0, 0.0))
    assert loss(0.3, 5.0) > loss(0.3, 1e-6) + 1


@pytest.mark.slow
@pytest.mark.parametrize("fuse", [False, True])
def test_the_pointers_loss_is_that_of_its_mixed_distribution(fuse):
    """The loss never forms that distribution, as scoring and search do."""
    model, sides = model_of("pointer", label_smoothing=0.0), tensors(random_batch([(9, 70), (4, 60), (3, 20)]))

    @tf.function
    def both():
        mode = Mode(model.weights.values(), "float32", fuse=fuse)
        log_probs = model.logits(sides, mode)[:150]
        losses = model.loss(sides, mode), -tf.reduce_sum(tf.gather(log_probs, sides[1].ids[:150], batch_dims=1))
        slopes = [[x, *map(tf.convert_to_tensor, tf.gradients(x, [*model.weights.values()]))] for x in losses]
        return tf.reduce_sum(tf.exp(log_probs), 1), slopes

    totals, results = both()
    np.testing.assert_allclose(totals, 1, atol=1e-5)
    for actual, expected in zip(*results):
        np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-4)


def plain_norm(x, scale, bias):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), bias, scale, 1e-6)


ANGLES = normal(5, 2)


def plain_rotation(x):
    heads = tf.reshape(x, [5, 2, 2, 2])
    turned = tf.complex(heads[:, :, 0], heads[:, :, 1]) * tf.exp(tf.complex(0.0, ANGLES))[:, None]
    return tf.reshape(tf.stack([tf.math.real(turned), tf.math.imag(turned)], 2), [5, 8])


DROP = [tf.range(5), tf.constant(9, tf.uint32), tf.constant(0.5)]
KERNELS = {
    kernels.layer_norm: (plain_norm, [normal(5, 8), normal(8), normal(8)], []),
    kernels.swiglu: (lambda a, b: tf.nn.silu(a) * b, [normal(5, 8), normal(5, 8)], []),
    kernels.rotate: (plain_rotation, [normal(5, 8)], [tf.concat([tf.sin(ANGLES), tf.cos(ANGLES)], 1)]),
    kernels.swish: (tf.nn.silu, [normal(5, 8)], []),
    kernels.gelu: (lambda x: x * (1 + tf.math.erf(x / 2**0.5)) / 2, [normal(5, 8)], []),
    kernels.dropout: (lambda x: x * kernels.dropout(tf.ones([5, 8]), *DROP), [normal(5, 8)], DROP),
    kernels.dropout_add: (
        lambda x, y: x * kernels.dropout(tf.ones([5, 8]), *DROP) + y,
        [normal(5, 8), normal(5, 8)],
        DROP,
    ),
}


@pytest.mark.parametrize("formula", KERNELS)
def test_kernels_equal_their_plain_formulas(formula):
    plain, inputs, constants = KERNELS[formula]
    upstream = normal(5, 8)

    @tf.function
    def both():
        return [
            [y, *tf.gradients(y, inputs, upstream)] for y in (kernels.fused(formula, inputs, constants), plain(*inputs))
        ]

    for actual, expected in zip(*both()):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_large_sum_gets_no_variable_that_lanes_would_share():
    @tf.function(input_signature=[tf.TensorSpec([8192, 1]), tf.TensorSpec([3, 1, 4096])])
    def large_sum(column, rows):
        return tf.add_n([column @ row for row in tf.unstack(rows)])

    with context.collect_graphs(optimized=True) as graphs:
        large_sum(tf.ones([8192, 1]), tf.ones([3, 1, 4096]))
    operations = {node.op for graph in graphs for node in graph.node}
    assert ("TemporaryVariable" in operations, any("AddN" in name for name in operations)) == (False, True)


def test_dropout_is_unbiased_and_uncorrelated():
    keys = tensors(random_batch([(40, 40)] * 50))[0].keys[:2000]
    first, second = (kernels.dropout(tf.ones([2000, 128]), keys, salt, 0.3).numpy() for salt in (1, 2))
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01


@pytest.mark.parametrize("method", ["unk", "random_word"])
def test_word_dropout_replaces_its_share_and_spares_eos(method):
    problem = problem_of(model_of("plain"), word_dropout_method=method)
    side = tensors(random_batch([(41, 41)] * 200))[0]
    before, after = side.ids.numpy(), problem._drop_words(side, 0.4, 10_000, salt=1).ids.numpy()
    assert np.mean((after != before)[before != EOS]) == pytest.approx(0.4, abs=0.02)
    assert np.array_equal(after == EOS, before == EOS)
    assert (set(after[after != before]) == {2}) == (method == "unk")

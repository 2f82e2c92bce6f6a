from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from helpers import build, spec_of

from tickmt.data.ragged import Batch, Ragged
from tickmt.data.voc import EOS
from tickmt.distributed.ranks import Ranks
from tickmt.hardware import Hardware
from tickmt.layers import kernels
from tickmt.task.seq2seq.decoding.jobs import Job
from tickmt.task.seq2seq.decoding.search import BeamSearch
from tickmt.task.seq2seq.decoding.tensorflow_engine import TensorFlowEngine, freeze
from tickmt.train.scoring import Scorer

SOURCES = [[2, 3, 3, 2, EOS], [3, EOS], [2, 2, EOS], [3, 2, 3, EOS]]


@pytest.mark.parametrize(
    ("norm", "alpha", "kind", "form"),
    [
        ("offset", 0.0, "transformer", "function"),
        ("offset", 4.0, "transformer", "function"),
        ("length", 1.0, "pointer_generator", "function"),
        ("length", 1.0, "transformer", "compiled"),  # The GPU's form, under XLA.
        ("offset", 4.0, "pointer_generator", "compiled"),
    ],
)
def test_a_wide_beam_equals_exhaustive_search(norm, alpha, kind, form):
    hp = {"hid_size": 8, "num_layers": 1, "num_heads": 2, "beam_size": 128, "beam_spread": 1e6, "max_len": 4}
    model = build(spec_of(hp | {"len_norm": norm, "len_alpha": alpha}, 4, kind=kind), seed=3)
    search = getattr(BeamSearch(model, model.hp, np.array([False, True, False, False]), "float32"), form)
    found = search(
        tf.ragged.constant(SOURCES).to_tensor(EOS)[:, :, None], tf.constant([(0, len(ids)) for ids in SOURCES])
    )

    outputs = [[*ids, EOS] for length in range(1, 5) for ids in product((0, 2, 3), repeat=length)]
    lengths = np.array(list(map(len, outputs)))
    scorer = Scorer(model, Hardware("", "float32", "off", 1), Ranks(), 4096)
    for row, source in enumerate(SOURCES):
        log_probs = scorer.log_probs(Batch.of(Ragged.of([source] * len(outputs)), Ragged.of(outputs)))
        scores = log_probs / (lengths if norm == "length" else 1 + lengths / 6) ** alpha
        best = outputs.index(found.ids[row, : found.length[row]].numpy().tolist())
        assert scores[best] == pytest.approx(scores.max(), abs=1e-5)  # Either of two that tie will do.
        assert np.array([found.log_prob, found.score])[:, row] == pytest.approx(
            [log_probs[best], scores[best]], abs=1e-4
        )


@pytest.mark.parametrize("size", [50, 8003, 8009])  # Too small for blocks; 53 x 151; a prime.
def test_the_searchs_kernels_equal_the_plain_formulas(size):
    x = np.random.default_rng(0).normal(-9, 3, (7, size)).astype(np.float32)
    x[0, -3:] = 20, 21, 22
    assert np.array_equal(kernels.top_k_indices(tf.constant(x), 5), np.argsort(-x)[:, :5])
    for shift in (0, 200, -200):
        expected = np.logaddexp.reduce(x.astype(np.float64) + shift, 1, keepdims=True)
        assert kernels.log_sum_exp(tf.constant(x + shift)).numpy() == pytest.approx(expected, abs=1e-4)


def test_the_searchs_swiglu_equals_the_plain_formula():
    gate, value = np.random.default_rng(0).normal(0, 5, (2, 7, 16)).astype(np.float32)
    expected = gate / (1 + np.exp(-gate)) * value
    assert kernels.swiglu_without_onednn(gate, value).numpy() == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_frozen_weights_give_the_same_translations_and_only_others_follow_a_change(precision):
    spec = spec_of({"hid_size": 8, "num_layers": 1, "num_heads": 2, "beam_size": 3}, 6)
    model = build(spec, seed=3)
    hardware = Hardware("", precision, "off", 1)
    following = TensorFlowEngine(model, spec, hardware, Ranks())
    frozen = TensorFlowEngine(model, spec, hardware, Ranks(), frozen=freeze(model, hardware))
    jobs = list(map(Job, SOURCES))

    def log_probs(engine):
        return [best.log_prob for (best,) in engine.search(jobs)]

    before = pytest.approx(log_probs(following), abs=1e-4)
    assert log_probs(frozen) == before
    model.output.table.assign(2 * model.output.table)
    assert log_probs(frozen) == before
    assert log_probs(following) != before

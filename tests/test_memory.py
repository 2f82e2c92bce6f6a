"""oneDNN keeps code for each shape that it has run, so memory stays flat only while the shapes are few.

Which products it takes depends on the CPU and the precision, so these tests watch the shapes themselves.
"""

import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY_HP, build, spec_of

from tickmt.data.ragged import Batch, Ragged
from tickmt.data.voc import EOS
from tickmt.distributed.ranks import Ranks
from tickmt.hardware import Hardware
from tickmt.task.seq2seq.decoding.jobs import Job
from tickmt.task.seq2seq.decoding.tensorflow_engine import TensorFlowEngine
from tickmt.task.seq2seq.hp import SamplingSettings
from tickmt.train.scoring import Scorer

SIZE = 12
HP = TINY_HP | {"beam_size": 4, "rotary_base": 100}


@pytest.fixture
def shapes(monkeypatch):
    """Collects the shapes that reach each matrix product and each softmax in a graph, as the graph runs."""
    seen = []

    def watched(operation):
        def call(x, *others, **options):
            own = set()
            seen.append(own)
            note = tf.numpy_function(lambda shape: own.add(tuple(shape)), [tf.shape(x)], [])
            with tf.control_dependencies([note]):
                return operation(x, *others, **options)

        return call

    monkeypatch.setattr(tf, "matmul", watched(tf.matmul))
    monkeypatch.setattr(tf.nn, "softmax", watched(tf.nn.softmax))
    return seen


def random_sentences(rng, count, longest):
    return [[*rng.integers(3, SIZE, rng.integers(1, longest)).tolist(), EOS] for _ in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "precision", "sample"),
    [("transformer", "bfloat16", False), ("pointer_generator", "float32", False), ("transformer", "float32", True)],
)
def test_a_search_runs_few_shapes(shapes, kind, precision, sample):
    """In float32 only products with a bias matter, and in bfloat16 all do."""
    spec = spec_of(HP | {"max_len": 6, "dense_bias": precision == "float32"}, SIZE, kind=kind)
    hardware = Hardware("", precision, "off", 1)
    engine = TensorFlowEngine(build(spec), spec, hardware, Ranks(), SamplingSettings(sample=sample, n_best=4))
    rng = np.random.default_rng(0)
    for count in range(1, 65):
        engine.search([Job(source) for source in random_sentences(rng, count, 5)])
    # There are up to 256 hypotheses and about as many source tokens, and four sizes to each doubling from 4 on.
    assert 10 < max(map(len, shapes)) <= 4 + 4 * 6


def test_scoring_runs_few_shapes(shapes):
    scorer = Scorer(build(spec_of(HP, SIZE)), Hardware("", "bfloat16", "off", 1), Ranks(), 512)
    rng = np.random.default_rng(0)
    for _ in range(150):
        count = rng.integers(8, 32)
        longest = rng.integers(9, 24)
        scorer.log_probs(Batch.of(*(Ragged.of(random_sentences(rng, count, longest)) for _ in range(2))))
    assert 5 < max(map(len, shapes)) <= 30


def test_spare_rows_change_no_score():
    """The search pads 37 rows to 40. The reference scores what it found, one sentence at a time."""
    spec = spec_of(HP | {"beam_size": 1}, SIZE)
    model = build(spec)
    hardware = Hardware("", "float32", "off", 1)
    sources = random_sentences(np.random.default_rng(0), 37, 7)
    found = [best for (best,) in TensorFlowEngine(model, spec, hardware, Ranks()).search(list(map(Job, sources)))]
    scorer = Scorer(model, hardware, Ranks(), 1)
    expected = scorer.log_probs(Batch.of(Ragged.of(sources), Ragged.of([best.ids for best in found])))
    assert [best.log_prob for best in found] == pytest.approx(expected, abs=1e-4)

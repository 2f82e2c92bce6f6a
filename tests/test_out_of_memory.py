"""Above some size, a model asks for more memory than any machine has, so that TensorFlow raises its real error."""

from importlib.util import find_spec

import numpy as np
import pytest
from helpers import distance, metrics, mpirun, read_lines, run, weights

import tickmt
from tickmt.errors import TickmtError

GREEDY = """
import os
import numpy as np
import tensorflow as tf
from tickmt.distributed.ranks import launch
from tickmt.modelling import Transformer

def size_to_ask_for(tokens):
    limits = os.environ.get("MOST_TOKENS", "inf").split()  # The last one holds for any further ranks.
    size = 2**60 if tokens > float(limits[min(launch().rank, len(limits) - 1)]) else 1
    if "ASK_TENSORFLOW" not in os.environ:  # Its allocator takes ten seconds to refuse, and NumPy's no time.
        np.empty(size, np.uint8)
    return size

class Model(Transformer):
    def project(self, x, mode):
        size = tf.numpy_function(size_to_ask_for, [tf.shape(x)[0]], tf.int64)
        with tf.control_dependencies([tf.random.uniform([tf.reshape(size, [])])]):
            return super().project(tf.identity(x), mode)
"""
# An epoch has four batches of up to 800 tokens.
SGD = {
    "hp": {"res_dropout": 0.2, "attn_dropout": 0.1},
    "problem_opts": {"softmax_words": 12},  # The parts of a batch must keep its sample of the 19 words.
    "optimizer": "sgd",
    "learning_rate": 0.2,
    "precision": "float32",
    "batch_len": 800,
    "update_batches": 3,
    "num_batches": 8,
    "lanes": 1,
    "checkpoint_every_steps": 4,
}


@pytest.fixture(scope="module")
def greedy(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "greedy.py"
    path.write_text(GREEDY)
    return str(path)


@pytest.fixture(scope="module")
def roomy(toy, greedy, tmp_path_factory):
    """A run that had all the memory that it wanted."""
    folder = tmp_path_factory.mktemp("roomy")
    toy.train(folder, model=greedy, **SGD, dev_src=toy.src, dev_dst=toy.dst)
    assert distance(weights(folder), weights(folder, 4)) > 0.02
    return folder


def test_a_run_out_of_memory_makes_the_same_updates_and_resumes_exactly(nmt, toy, greedy, roomy, tmp_path, monkeypatch):
    def train(name, **changes):
        code, _, log = nmt("train", *toy.flags(tmp_path / name, model=greedy, **SGD | changes))
        assert code == 0, log
        return log

    monkeypatch.setenv("MOST_TOKENS", "300")
    log = train("tight", dev_src=toy.src, dev_dst=toy.dst)
    assert (log.count("Out of memory"), "cut into 4" in log) == (2, True)
    assert distance(weights(tmp_path / "tight"), weights(roomy)) < 1e-5
    assert metrics(tmp_path / "tight", "Train/tokens") == metrics(roomy, "Train/tokens")
    assert metrics(tmp_path / "tight", "Dev/loss") == pytest.approx(metrics(roomy, "Dev/loss"), abs=1e-5)

    train("broken", num_batches=4)
    monkeypatch.delenv("MOST_TOKENS")  # Only the checkpoint now knows of the limit.
    assert "still cut into 4" in train("broken")
    assert distance(weights(tmp_path / "broken"), weights(tmp_path / "tight")) == 0
    assert "cut into" not in train("broken", num_batches=9, batch_len=700)


def test_a_single_example_that_does_not_fit_is_one_clear_error(toy, greedy, tmp_path, monkeypatch):
    monkeypatch.setenv("MOST_TOKENS", "1")
    with pytest.raises(TickmtError, match="out of memory even for one example"):
        toy.train(tmp_path, model=greedy, **SGD)


def test_translating_halves_the_batches_that_do_not_fit(toy, greedy, roomy, monkeypatch):
    translator = tickmt.Translator(roomy, model=greedy, precision="float32")
    lines = read_lines(toy.dev_src)
    whole = translator.translate(lines)
    monkeypatch.setenv("MOST_TOKENS", "16")
    assert translator.translate(lines) == whole
    monkeypatch.setenv("MOST_TOKENS", "0")
    with pytest.raises(TickmtError, match="out of memory"):
        translator.translate(lines)


@pytest.mark.slow
def test_the_default_recipe_runs_out_while_it_is_timed(nmt, toy, greedy, tmp_path, monkeypatch):
    def train(name):
        flags = ["--train-src", toy.src, "--train-dst", toy.dst, "--model", greedy, "--num-batches", 4, "--lanes", 1]
        flags += ["--config", "default", "--precision", "float32", "--compile", "off", "--translate-dev", "false"]
        code, _, log = nmt("train", "--folder", tmp_path / name, *flags, "--summary-every-steps", 1)
        assert code == 0, log
        return log, np.array(list(metrics(tmp_path / name, "Train/loss").values()))

    _, roomy_losses = train("roomy")
    monkeypatch.setenv("MOST_TOKENS", "200")
    log, losses = train("tight")
    assert log.index("Timing some updates") < log.rindex("Out of memory") < log.index(" weights on ")
    assert losses == pytest.approx(roomy_losses, abs=1e-3)


needs_horovod = pytest.mark.skipif(not find_spec("horovod"), reason="needs Horovod: make horovod")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "limits"), [("mpi4py", "500 inf"), pytest.param("horovod", "inf 500", marks=needs_horovod)]
)
def test_all_ranks_follow_one_that_runs_out(toy, greedy, roomy, tmp_path, monkeypatch, provider, limits):
    monkeypatch.setenv("MOST_TOKENS", limits)
    monkeypatch.setenv("ASK_TENSORFLOW", "1")
    result = run([*mpirun(2), *toy.command(tmp_path, model=greedy, mpi_provider=provider, **SGD)])
    assert (result.returncode, result.stderr.count("cut into 2")) == (0, 1), result.stderr
    assert distance(weights(tmp_path), weights(roomy)) < 1e-5

"""The language model: its windows, its scores and its commands."""

import json
import math
import random

import numpy as np
import pytest
import tensorflow as tf
from helpers import build, metrics, write_lines
from hypothesis import given
from hypothesis import strategies as st
from kinds import LEARNS

import tickmt
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import CONTEXT, Batch, Ragged
from tickmt.data.voc import BOS, UNK, load_voc
from tickmt.layers.mode import Mode
from tickmt.settings import schema
from tickmt.task.lm.scores import token_classes
from tickmt.task.lm.spec import LanguageModelSpec
from tickmt.task.lm.windows import Windows
from tickmt.task.loading import WeightsChoice, load_weights


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 12), st.data())
def test_each_token_is_predicted_once_from_those_before_it(lengths, size, data):
    numbers, stride = iter(range(3, 1000)), data.draw(st.integers(1, size))
    rows = [[next(numbers) for _ in range(length)] for length in lengths]
    windows = Windows.of(Ragged.of(rows), size, stride)
    read, predicted = windows.take(np.arange(len(windows)), epoch=0).sides
    is_scored = predicted.ids != CONTEXT
    assert predicted.ids[is_scored].tolist() == [token for row in rows for token in row]
    assert read.ids[is_scored].tolist() == [token for row in rows for token in (BOS, *row[:-1])]
    assert np.array_equal(read.lengths, windows.lengths_of(np.arange(len(windows)), epoch=0)[0])
    assert all(0 < len(row) <= size and row[-1] != CONTEXT for row in predicted.tolist())


def statements(count, seed):
    """Each name is one of four at random, and is then repeated, beyond a bigram's sight."""
    rng = random.Random(seed)
    return [" ".join(f"{x} = {x} ;" for x in rng.choices("abcd", k=rng.randint(1, 9))) for _ in range(count)]


def classes_of(lines):
    return [" ".join(["new sign old sign"] * line.count(";")) for line in lines]


@pytest.fixture(scope="module")
def lm(toy, tmp_path_factory):
    folder, dev = tmp_path_factory.mktemp("lm"), statements(40, 2)
    files = {"train_src": statements(300, 1), "dev_src": dev, "dev_classes": classes_of(dev)}
    settings = {name: write_lines(folder / name, lines) for name, lines in files.items()}
    tickmt.mkvoc(folder / "voc", text=folder / "train_src", n_words=10)
    settings |= {
        "model": "lm",
        "ivoc": folder / "voc",
        "train_dst": "",
        "ovoc": "",
        "hp": {"window": 12},
        "max_srclen": 5,
    }
    toy.train(folder / "run", **schema.merge(LEARNS, settings), best_metric="old/mrr")
    return folder


def test_it_learns_what_can_be_known_and_no_more(lm):
    scores = metrics(lm / "run")[-1]
    assert scores["Dev/old/accuracy"] > 0.95
    assert scores["Dev/new/loss"] > math.log(4) - 0.05


def test_an_epoch_predicts_every_token_once(toy, lm, tmp_path):
    files = {"train_src": lm / "train_src", "train_dst": "", "ovoc": "", "ivoc": lm / "voc"}
    toy.train(tmp_path, model="lm", **files, hp={"window": 7, "stride": 3}, epochs=1, num_batches=99, batch_len=4000)
    assert metrics(tmp_path)[-1]["Train/tokens"] == len((lm / "train_src").read_text().split()) + 300


def test_scores_equal_their_formulas_with_unknown_tokens_as_misses(lm):
    line, trained = "a = a ; z = b ;", load_weights(WeightsChoice(str(lm / "run")), LanguageModelSpec, {})
    model, ids = trained.put_into(build(trained.spec)), trained.spec.voc.encode([line]).ids
    sides = lay_out(Batch.of(Ragged.of([[BOS, *ids[:-1]]]), Ragged.of([ids])), TightShapes())
    logits = model.logits(tf.nest.map_structure(tf.constant, sides), Mode(model.weights.values(), "float32"))
    log_probs = tf.nn.log_softmax(logits).numpy()[: len(ids)]
    ranks = np.array([np.inf if x == UNK else 1 + list(np.argsort(-row)).index(x) for x, row in zip(ids, log_probs)])
    expected = {
        "perplexity": np.exp(-log_probs[np.arange(9), ids].mean()),
        "mrr": np.mean(1 / ranks),
        "accuracy": np.mean(ranks == 1),
        "top10_accuracy": 8 / 9,
        "new/mrr": 0.5 / ranks[0],
        "sign/tokens": 4,
    }
    scores = tickmt.LanguageModel(lm / "run", precision="float32").evaluate([line], classes_of([line]))
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (5, 2), (100, 100)])
def test_the_token_count_is_the_same_for_any_window_and_stride(nmt, lm, window, stride):
    flags = "--src", lm / "dev_src", "--classes", lm / "dev_classes", "--window", window, "--stride", stride
    scores = json.loads(nmt("evaluate", "--folder", lm / "run", *flags)[1])
    words = len((lm / "dev_src").read_text().split())
    assert (scores["tokens"], scores["old/tokens"]) == (words + 40, words // 4)
    assert (scores["old/accuracy"] < 0.5) == (window == 1)


def test_score_ranks_lines_for_filtering(nmt, lm, tmp_path):
    text = write_lines(tmp_path / "text", ["a = a ; b = b ; " * 30, "a = b ;", "; ; a a", ""])
    rows = [
        list(map(float, row.split("\t"))) for row in nmt("score", "--folder", lm / "run", "--src", text)[1].splitlines()
    ]
    assert (len(rows), rows[0][1] > rows[1][1] > rows[2][1]) == (4, True)
    assert rows[0][0] == pytest.approx(241 * rows[0][1], rel=1e-4)
    assert (
        "holds a language model; remove --dst" in nmt("score", "--folder", lm / "run", "--src", text, "--dst", text)[2]
    )
    assert "holds a language model" in nmt("translate", "--folder", lm / "run")[2]


def test_a_subword_has_its_words_class(toy, tmp_path):
    tickmt.mkvoc(tmp_path / "voc", text=toy.src, type="bpe", n_words=280)
    voc = load_voc(tmp_path / "voc")
    text = voc.encode(["one quixotic two", "", "six"])
    classes = token_classes(voc, text, ["n adj n", "", "n"], "classes")
    assert {name: voc.decode(text.ids[at].tolist()) for name, at in classes.items()} == {
        "adj": "quixotic",
        "n": "one two six",
    }
    with pytest.raises(tickmt.UsageError, match="classes, line 1, has 2 classes for 3 tokens"):
        token_classes(voc, text, ["n n", "", "n"], "classes")

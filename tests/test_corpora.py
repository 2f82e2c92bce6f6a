"""Weighted and tagged corpora, and fine-tuning with another vocabulary."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from helpers import metrics, read_lines, weights, write_lines
from kinds import LEARNS, corpora
from margins import clear_pairs

import tickmt
from tickmt import Translator, UsageError
from tickmt.data.examples import Lines, Mixture
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Ragged
from tickmt.data.shuffle import ShuffleIterator
from tickmt.data.stream import CostBufferIterator, Position
from tickmt.data.text_field import TextField, fields_of, tagged
from tickmt.data.voc import load_voc
from tickmt.distributed.reducers import Reducer
from tickmt.hardware import Hardware
from tickmt.settings.training import BatchSettings, OptimizerOptions
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare
from tickmt.train.optimizers import Optimizer
from tickmt.train.problem import Problem
from tickmt.train.step import Step


@pytest.mark.parametrize("maker", ["adaptive_windowed", "packed"])
def test_shares_follow_the_weights_and_each_corpus_is_used_evenly(maker):
    sizes, shares = (20_000, 300, 5_000), (0.5, 0.2, 0.3)
    texts = [Ragged.of([[n, line, *[1] * (line % 9 + n)] for line in range(size)]) for n, size in enumerate(sizes)]
    mixture = Mixture([Lines((text, text), np.arange(len(text))) for text in texts], [5, 2, 3], seed=1)
    settings = BatchSettings(batch_maker=maker, batch_len=400)
    stream, seen, keys = CostBufferIterator(mixture, ShuffleIterator(len(mixture), 1), settings, 1), [], []
    for batch, position in stream.batches(Position()):
        seen += [tuple(row[:2]) for row in batch.sides[0].tolist()]
        keys += batch.keys.tolist()
        assert len(batch.sides[0].ids) <= 400
        if position.epoch == 2:
            break
    assert len(set(keys)) == len(seen) == 2 * sum(sizes)
    for part in (seen[: settings.split_len], seen):
        assert np.bincount([n for n, _ in part]) / len(part) == pytest.approx(shares, abs=0.02)
    counts = Counter(seen)
    for n, size in enumerate(sizes):
        assert np.ptp([counts[n, line] for line in range(size)]) <= 1
    (_, position), (expected, _) = islice(stream.batches(Position()), 700, 702)
    assert np.array_equal(next(stream.batches(position))[0].keys, expected.keys)


@pytest.mark.slow
def test_a_tag_picks_the_target_language(nmt, toy, tmp_path):
    folder, settings = tmp_path / "run", corpora(toy, tmp_path) | LEARNS | {"translate_dev": True}
    dev = {"dev_src": [toy.dev_src] * 2, "dev_dst": [toy.dev_dst, toy.dev_src]}
    with pytest.raises(UsageError, match="give --dev-tag: one of <de>, <en>"):
        toy.train(folder, **settings, **dev)
    toy.train(folder, **settings, **dev, dev_tag=["<de>", "<en>"])
    assert min(metrics(folder, "Dev/BLEU")[250], metrics(folder, "Dev1/BLEU")[250]) > 85
    translator = Translator(folder, tag="<de>")
    assert translator.translate(read_lines(toy.dev_src)) == read_lines(folder / "translations/Dev-250.txt")
    assert "one" not in translator.translate(["one two six five " * 10])[0]  # Every piece has the tag.
    assert "give --tag" in nmt("translate", "--folder", folder)[2]
    assert "no training corpus had it" in nmt("translate", "--folder", folder, "--tag", "<fr>")[2]
    aligned = translator.search(["one two six five"])[0][0].alignment
    assert {source for source, _ in aligned} <= {0, 1, 2, 3}
    with pytest.raises(UsageError, match="only text with a tag"):
        prepare(configure({"init_from": folder, "train_src": toy.src, "train_dst": toy.dst}))
    only_german = {"german": settings["corpora"]["german"]}
    tuned = prepare(configure({"init_from": folder, "corpora": only_german, **toy.dev}))
    assert load_voc(settings["ivoc"]).tokens[tuned.plan.dev_sets[0].batch.sides[0].ids[0]] == "<de>"
    assert tuned.models.first.spec.older_tags == ("<en>",)
    with pytest.raises(UsageError, match="lacks the tag '<de>'; give nmt mkvoc --tag"):
        toy.train(tmp_path / "other", **settings | {"ivoc": toy.voc})


@pytest.mark.parametrize("kind", ["word", "bpe"])
def test_a_tag_is_encoded_as_if_it_began_the_line(toy, tmp_path, kind):
    tickmt.mkvoc(tmp_path / "voc", text=toy.src, type=kind, tag="<bt>", n_words=300)
    voc = load_voc(tmp_path / "voc")
    found = tagged([TextField(0, voc)], "<bt>")[0].encode(["one two", "", "six"], "text")
    assert ("<bt>" in voc.tokens, found.tolist()) == (True, voc.encode(["<bt> one two", "", "<bt> six"]).tolist())


def test_a_bar_can_have_factors():
    assert fields_of("||||PUNCT|||x") == ["|", "PUNCT", "x"]


@pytest.mark.slow
def test_fine_tuning_carries_rows_over_by_token(toy, trained, tmp_path):
    texts = [write_lines(tmp_path / path.name, ["nine nine"] * 500 + read_lines(path)) for path in (toy.dst, toy.src)]
    tickmt.mkvoc(tmp_path / "voc", text=texts, n_words=100)
    old, new = load_voc(toy.voc).tokens, load_voc(tmp_path / "voc").tokens
    assert (new[3], len(new)) == ("nine", len(old) + 1)
    settings = {"train_src": toy.src, "train_dst": toy.dst, "ivoc": tmp_path / "voc", "ovoc": tmp_path / "voc"}
    settings |= {"optimizer_opts": {"frozen": ["*/table", "encoder/*"]}, "num_batches": 2, "learning_rate": 1e-4}
    tickmt.train_model(tmp_path / "run", init_from=trained, **settings, translate_dev=False, compile="off")
    before, after = weights(trained, "best"), weights(tmp_path / "run")
    for name in before:
        if name.endswith("/table"):
            assert np.array_equal(after[name][list(map(new.index, old))], before[name])
            assert after[name][3] == pytest.approx(before[name].mean(axis=0))
        else:
            assert np.array_equal(after[name], before[name]) == name.startswith("encoder/")
    clear = dict(clear_pairs(trained, read_lines(toy.dev_src)))
    assert Translator(tmp_path / "run").translate(clear) == list(clear.values())


@dataclass(frozen=True)
class WeightedLines(Lines):
    """Each example brings its first source id as a further value."""

    def take(self, names, epoch):
        batch = super().take(names, epoch)
        return replace(batch, values=(batch.sides[0].ids[batch.sides[0].bounds[:-1]],))


class WeightedProblem(Problem):
    value_count = 1

    def loss(self, sides, mode):
        weight = mode.exact(self.weights["weight"])
        return {"loss": weight * tf.reduce_sum(sides[-1].values[0]), "tokens": tf.ones([])}


def test_an_examples_values_reach_the_problem_through_mixtures_and_lanes():
    texts = [Ragged.of([[first + line, *[1] * (line % 5)] for line in range(50)]) for first in (100, 200)]
    mixture = Mixture([WeightedLines((text, text), np.arange(50)) for text in texts], [1, 1], seed=1)
    stream = CostBufferIterator(mixture, ShuffleIterator(100, 1), BatchSettings(batch_maker="packed", batch_len=60), 1)
    problem = WeightedProblem({"weight": tf.Variable(1.0)})
    optimizer = Optimizer("sgd", OptimizerOptions(), problem.weights)
    step = Step(problem, optimizer, Hardware("", "float32", "off", 1), Reducer(), averages=False)
    for lane_batch in next(stream.batches(Position()))[0].split(2):
        gradients, _ = step.gradients(lay_out(lane_batch, TightShapes()))
        assert gradients["weight"] == sum(ids[0] * len(ids) for ids in lane_batch.sides[0].tolist())

"""Gates on attention heads: their noise and penalty, pruning a run, and using the pruned model."""

import json
import shutil
from dataclasses import replace

import ctranslate2
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ROOT,
    TINY_HP,
    build,
    distance,
    metrics,
    mpirun,
    run,
    spec_of,
    toy_pairs,
    weights,
)
from kinds import BOTH_WAYS, language_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tickmt
from tickmt import Translator
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.data.voc import EOS, load_voc
from tickmt.layers.gates import expected_open_heads
from tickmt.layers.mode import Mode
from tickmt.layers.views import GridView
from tickmt.settings.model import ProblemOptions
from tickmt.settings.training import Settings
from tickmt.task.distilling.student import first_flags
from tickmt.task.distilling.teacher import Teacher
from tickmt.task.model_set import ModelSet
from tickmt.task.problem import DefaultProblem, ProblemPart
from tickmt.task.registry import load_models
from tickmt.train.folder import RunFolder

SOURCES, TARGETS = toy_pairs(20, 5)
ALL_TYPES = ["enc-self", "dec-self", "dec-enc"]
PRUNING = {"problem": "concrete", "hp": {"concrete_heads": ALL_TYPES}}
MIXED_GATES = {"num_layers": 2, "num_heads": 4, "concrete_heads": ["enc-self", "dec-enc"]} | {
    "alive_heads": {"dec-self": [[1, 0, 1, 1], [0, 0, 0, 0]]}
}
ENCODER_GATES = "encoder/0/self/gates/log_alpha"
KILLER = """
import os, signal
from tickmt import Ticker

class Killer(Ticker):
    def on_started(self, run):
        self.is_first_launch = not run.clock.step

    def after_train_batch(self, run):
        if self.is_first_launch and run.clock.step == 23:
            os.kill(os.getpid(), signal.SIGKILL)
"""


def scores(folder, **options):
    return Translator(folder, precision="float32", **options).score(SOURCES, TARGETS)


def text_of(toy):
    return {"train_src": toy.src, "train_dst": toy.dst, "compile": "off", "precision": "float32", **toy.dev}


@pytest.fixture(scope="module")
def gated(toy, tmp_path_factory):
    """A run folder with random weights, and with learnt gates that are closed, partly open and open."""
    spec = spec_of(TINY_HP | MIXED_GATES | {"beam_size": 1}, load_voc(toy.voc))
    rng = np.random.default_rng(0)
    values = {name: x.numpy() + rng.normal(0, 0.2, x.shape).astype("f4") for name, x in build(spec).weights.items()}
    values |= {name: rng.permutation(np.float32([-3, -1, 0.5, 3])) for name in spec.hp.gate_names}
    folder = RunFolder(tmp_path_factory.mktemp("gated"))
    folder.checkpoints.write_weights("latest", values)
    ModelSet.of_one(spec).save(folder, Settings())
    return folder.path


@pytest.fixture(scope="module")
def pruned(toy, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pruned")
    options = {"problem_opts": {"concrete_coef": 50, "gate_rate": 0.3}, "translate_dev": False, "num_batches": 60}
    tickmt.train_model(folder, config="prune", init_from=trained, score_dev_initial=True, **options, **text_of(toy))
    return folder


def test_a_batchs_parts_share_one_draw_and_the_penalty_is_its_expectation():
    model = build(spec_of(TINY_HP | {"num_heads": 4, "concrete_heads": ["enc-self"], "num_layers": 2}, 10))
    problem = DefaultProblem({"": ProblemPart(model, (0, 1), 10)}, ProblemOptions())
    first, second = (layer.self_attention.gates for layer in model.encoder.layers)
    for gates in (first, second):
        gates.log_alpha.assign([-2, 0, 0, 1])

    @tf.function(input_signature=[problem.batch_spec], autograph=False)
    def draw(sides):
        mode = Mode(model.weights.values(), "float32", training=True)
        return tf.concat([gates(GridView(sides[0], 4), mode) for gates in (first, second)], 0)

    def batch(number):
        side = Ragged.of([[3, EOS]] * 4)
        return problem.prepare(Batch((side, side), np.arange(4, dtype=np.uint64) + np.uint64(4 * number)))

    draws = np.array([draw(lay_out(batch(number), TightShapes())) for number in range(1000)])
    for part in batch(7).split(3):
        np.testing.assert_array_equal(draw(lay_out(part, TightShapes())), draws[7])
    assert np.mean(draws > 0) * 4 == pytest.approx(float(expected_open_heads(first.log_alpha)), abs=0.08)
    assert np.abs(np.corrcoef(draws.T) - np.eye(8)).max() < 0.12


@pytest.mark.parametrize(
    ("options", "settings"),
    [({}, {}), ({"sum_loss": True}, {"update_batches": 3, "lanes": 2}), ({"use_small_batch_multiplier": True}, {})],
)
def test_the_penalty_counts_once_in_an_update(toy, tmp_path, options, settings):
    """One update of plain gradient descent, with and without the penalty, differs by the penalty's gradient."""
    settings = settings | PRUNING | {"optimizer": "sgd", "learning_rate": 0.01, "num_batches": 1}
    for coef in (0, 30):
        problem_opts = options | {"concrete_coef": coef, "gate_rate": 0}
        toy.train(tmp_path / str(coef), **settings, problem_opts=problem_opts, precision="float32")
    first = build(spec_of(TINY_HP | PRUNING["hp"], load_voc(toy.voc)), seed=42).weights
    open_probs = {name: 1 / (1 + np.exp(-x.numpy()) / 11**0.33) for name, x in first.items() if "gates" in name}
    without, with_penalty = weights(tmp_path / "0"), weights(tmp_path / "30")
    for name in first:
        gradient = 30 / 3 * open_probs[name] * (1 - open_probs[name]) if name in open_probs else 0
        np.testing.assert_allclose(without[name] - with_penalty[name], 0.01 * gradient, atol=1e-6)
    penalty = 30 * np.sum(list(open_probs.values())) / 3
    assert metrics(tmp_path / "30", "Train/penalty")[1] == pytest.approx(penalty)
    assert metrics(tmp_path / "30", "Train/loss")[1] == pytest.approx(
        metrics(tmp_path / "0", "Train/loss")[1] + penalty
    )


@pytest.mark.parametrize("schedule", [{"learning_rate": 1e-4}, {"decay_policy": "t2t_noam", "decay_steps": 1}])
def test_gates_have_their_own_rate(toy, tmp_path, schedule):
    """Adam's first update moves every weight by the rate."""
    toy.train(tmp_path, **PRUNING, **schedule, num_batches=1)
    first = build(spec_of(TINY_HP | PRUNING["hp"], load_voc(toy.voc)), seed=42).weights[ENCODER_GATES].numpy()
    np.testing.assert_allclose(np.abs(weights(tmp_path)[ENCODER_GATES] - first), 0.1, rtol=0.01)


def test_pruning_starts_as_the_parent_and_ends_with_the_pruned_weights(toy, trained, pruned):
    losses = metrics(pruned, "Dev/loss")
    parents = tickmt.evaluate(trained, src=toy.dev_src, dst=toy.dev_dst, precision="float32")
    assert losses[0] == pytest.approx(parents["loss"], abs=1e-4)
    open_heads = metrics(pruned, "Heads/enc-self")
    assert (open_heads[0], open_heads[60]) == (2, 0)
    assert distance(weights(pruned, "best"), weights(pruned)) == 0


def test_the_pruned_weights_count_as_the_best_although_they_score_worse(toy, trained, tmp_path):
    """A model whose heads are all closed cannot read its source, so it is worse on any machine."""
    options = {"problem_opts": {"concrete_coef": 1000, "gate_rate": 1}, "translate_dev": False, "num_batches": 30}
    options |= {"hp": {"concrete_heads": ALL_TYPES}, "score_dev_initial": True}
    tickmt.train_model(tmp_path, config="prune", init_from=trained, **options, **text_of(toy))
    losses = metrics(tmp_path, "Dev/loss")
    assert metrics(tmp_path, "Heads/open")[30] == 0
    assert losses[30] > losses[0] + 0.5
    assert distance(weights(tmp_path, "best"), weights(tmp_path)) == 0


def test_tensorboard_and_the_report_show_the_heads(pruned, gated, trained, chromium, tmp_path):
    events = EventAccumulator(str(pruned / "summary"), {"tensors": 0}).Reload()
    tables = [event.tensor_proto.string_val[0].decode() for event in events.Tensors("Heads/gates")]
    assert ("enc-self 0 | 1 | 1" in tables[0], "enc-self 0 | – | –" in tables[-1]) == (True, True)
    assert events.Scalars("Heads/sparsity_rate")[-1].value == 0

    tickmt.report([pruned, trained, gated], tmp_path / "report.html", sentences=0)
    chromium.get((tmp_path / "report.html").as_uri())
    shown = chromium.find_elements("css selector", "#heads table")
    captions = [table.find_element("tag name", "caption").text for table in shown]
    assert captions == [
        "enc-self: 0 of 2 open",
        "enc-self: 6 of 8 open",
        "dec-self: 3 of 8 open",
        "dec-enc: 6 of 8 open",
    ]
    assert [cell.text for cell in shown[2].find_elements("css selector", "tbody td")] == list("1–11––––")
    assert "Open heads" in chromium.page_source


def test_fine_tuning_a_pruned_run_keeps_its_gates_but_prunes_no_further(toy, pruned, tmp_path):
    tickmt.train_model(
        tmp_path, config="finetune", init_from=pruned, num_batches=3, translate_dev=False, **text_of(toy)
    )
    assert not metrics(tmp_path, "Train/penalty")
    assert set(metrics(tmp_path, "Heads/open").values()) == {0}


@pytest.mark.parametrize(
    "hp",
    [
        {"concrete_heads": [], "alive_heads": {"dec-self": None}},
        {"concrete_heads": ["dec-self", "dec-enc"], "alive_heads": {"dec-self": None}},
    ],
)
def test_a_run_with_other_gates_starts_as_its_parent(toy, gated, tmp_path, hp):
    tickmt.train_model(tmp_path, init_from=gated, hp=hp, num_batches=1, learning_rate=0, **text_of(toy))
    assert ENCODER_GATES not in weights(tmp_path)
    assert scores(tmp_path) == pytest.approx(scores(gated), abs=1e-4)


def test_every_way_of_using_a_model_has_its_gates(gated, tmp_path):
    expected = scores(gated)
    translations = Translator(gated, precision="float32").translate(SOURCES)
    for format in ("tickmt", "ctranslate2", "savedmodel"):
        tickmt.export(gated, tmp_path / format, format)
    assert scores(tmp_path / "tickmt") == expected
    assert scores(gated, ensemble=[tmp_path / "tickmt"]) == pytest.approx(expected, abs=1e-4)
    assert Translator(gated, engine="ctranslate2", precision="float32").translate(SOURCES) == translations
    assert len(Translator(gated, engine="ctranslate2", int8=True).translate(SOURCES)) == len(SOURCES)

    tokens = [[line.split() for line in side] for side in (SOURCES, TARGETS)]
    results = ctranslate2.Translator(str(tmp_path / "ctranslate2")).score_batch(*tokens)
    assert [sum(result.log_probs) for result in results] == pytest.approx(expected, abs=1e-3)

    voc = json.loads((tmp_path / "savedmodel/source.json").read_text())["tokens"]
    ids = tf.ragged.constant([[voc.index(word) for word in line] for line in tokens[0]]).to_tensor(EOS)
    saved = tf.saved_model.load(str(tmp_path / "savedmodel"))
    ours = [best.log_prob for (best,) in Translator(gated, precision="float32").search(SOURCES)]
    assert saved.signatures["serving_default"](ids=ids)["log_prob"].numpy() == pytest.approx(ours, abs=1e-3)


def test_a_student_starts_with_its_teachers_gates_folded_in(toy, gated, tmp_path):
    flags = first_flags(Teacher.load([str(gated)]), {}, tmp_path / "cache") | {"learning_rate": 0}
    toy.train(tmp_path / "student", **flags | {"translate_dev_initial": False}, num_batches=1)
    assert ENCODER_GATES not in weights(tmp_path / "student")
    assert scores(tmp_path / "student") == pytest.approx(scores(gated), abs=1e-4)


def test_several_models_and_language_models_have_gates_too(toy, tmp_path):
    toy.train(tmp_path / "both", **PRUNING, models=BOTH_WAYS, num_batches=1)
    assert metrics(tmp_path / "both", "Heads_back/open") == {0: 6, 1: 6}
    settings = language_model(toy, tmp_path) | {"problem": "concrete", "num_batches": 1}
    settings["hp"] |= {"concrete_heads": ["dec-self"]}
    toy.train(tmp_path / "lm", **settings)
    assert metrics(tmp_path / "lm", "Train/penalty")[1] > 0


def test_minimum_risk_training_takes_a_pruned_model(toy, pruned, tmp_path):
    options = {"num_batches": 1, "batch_len": 40, "problem_opts": {"num_hypos": 3}}
    tickmt.train_model(tmp_path, config="mrt", init_from=pruned, **options, **text_of(toy))
    assert metrics(tmp_path, "Train/skipped") == {1: 0}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hp": {"alive_heads": {"enc_self": [[1, 1]]}}}, "'enc_self'"),
        ({"hp": {"alive_heads": {"enc-self": [[1]]}}}, "each of the 2 heads"),
        ({"hp": {"alive_heads": {"enc-self": [[1, 2]]}}}, "a 0 or a 1"),
        ({"hp": {"alive_heads": {"enc-self": [[1, 0.5]]}}}, "whole number"),
        ({"hp": {"alive_heads": {"enc-self": [[1, 1], [1, 1]]}}}, "its 1 layers"),
        ({"hp": {"alive_heads": {"enc-self": [[1, 1]]}, "concrete_heads": ["enc-self"]}}, "in both"),
        ({"problem": "concrete", "hp": {"concrete_heads": {}}}, "no gates"),
        ({"problem_opts": {"concrete_coef": 1}}, "needs --problem concrete"),
        ({"model": "lm", "train_dst": "", "ovoc": "", "hp": {"concrete_heads": ["enc-self"]}}, "for this model"),
        ({"optimizer_opts": {"variables": ["mod/encoder*"]}}, "matches no weight"),
    ],
)
def test_mistakes_are_refused(nmt, toy, tmp_path, settings, message):
    code, _, log = nmt("train", *toy.flags(tmp_path / "run", **settings))
    assert code == 2
    assert message in " ".join(log.split())


def test_a_run_from_before_there_were_gates_cannot_get_any(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1/run", tmp_path / "run")
    spec = load_models(RunFolder(folder)).first.spec
    alive = {"enc-self": [[0] * spec.hp.num_heads] * spec.hp.num_layers_enc}
    with RunFolder(folder).claim(spec.identity()):
        pass
    for hp in ({"alive_heads": alive}, {"concrete_heads": ["enc-self"]}):
        changed = replace(spec, hp=replace(spec.hp, **hp))
        with (
            pytest.raises(tickmt.UsageError, match=f"another hp {min(hp)}"),
            RunFolder(folder).claim(changed.identity()),
        ):
            pass


def test_heads_that_a_starting_checkpoint_had_closed_start_closed(toy, tmp_path):
    toy.train(tmp_path / "first", hp={"alive_heads": {"enc-self": [[1, 0]], "dec-enc": [[0, 1]]}}, num_batches=1)
    start = tmp_path / "first/checkpoint/model-latest.npz"
    toy.train(tmp_path / "next", pre_init_model_checkpoint=start, num_batches=1, learning_rate=0)
    assert scores(tmp_path / "next") == pytest.approx(scores(tmp_path / "first"), abs=1e-4)


def test_a_run_cannot_change_its_heads(nmt, toy, tmp_path):
    toy.train(tmp_path, hp={"alive_heads": {"enc-self": [[1, 0]]}}, num_batches=1)
    code, _, log = nmt("train", *toy.flags(tmp_path, hp={"alive_heads": {"enc-self": [[0, 1]]}}))
    assert (code, "alive_heads" in log) == (2, True)


@pytest.mark.slow
def test_pruning_on_two_ranks_is_that_of_one_and_resumes_exactly(toy, tmp_path):
    settings = PRUNING | toy.dev | {"optimizer": "muon", "precision": "float32", "update_batches": 3}
    settings |= {"num_batches": 40, "checkpoint_every_steps": 5, "score_dev_every": 10, "moving_average": 10}
    toy.train(tmp_path / "one", **settings, lanes=2)
    assert run([*mpirun(2), *toy.command(tmp_path / "two", **settings)]).returncode == 0
    assert distance(weights(tmp_path / "one"), weights(tmp_path / "two")) < 1e-3

    (tmp_path / "killer.py").write_text(KILLER)
    killer = {f"{tmp_path}/killer.py": {}}
    command = [*mpirun(2), *toy.command(tmp_path / "killed", **settings, tickers=killer)]
    assert run(command).returncode != 0
    resumed = run(command)
    assert (resumed.returncode, "Resuming from step" in resumed.stderr) == (0, True)
    assert distance(weights(tmp_path / "killed"), weights(tmp_path / "two")) == 0
    assert metrics(tmp_path / "killed", "Heads/concrete_reg") == metrics(tmp_path / "two", "Heads/concrete_reg")

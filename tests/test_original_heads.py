"""The original's head gates: its numbers, its weights and its two scripts."""

import ast
import json
import shlex

import numpy as np
import pytest
import tensorflow as tf
from helpers import build, metrics, read_lines, spec_of, weights, write_lines

import tickmt
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.voc import load_voc
from tickmt.layers.gates import expected_open_heads, hard_concrete
from tickmt.layers.mode import Mode
from tickmt.layers.weights import assign
from tickmt.settings.model import ProblemOptions
from tickmt.settings.original import original_weight_name
from tickmt.task.gate_weights import gates_by_type
from tickmt.task.problem import ProblemPart
from tickmt.task.pruning import ConcreteProblem
from tickmt.task.seq2seq import original_weights
from tickmt.train.evalset import encode_for_scoring

# The scripts differ in their hp, their problem and their starting checkpoint.
SCRIPT = """train --folder ./build --seed 42 --train-src train.en --train-dst train.de --dev-src valid.en
    --dev-dst valid.de --ivoc src.voc --ovoc dst.voc --model lib.task.seq2seq.models.transformer_head_gates.Model
    --max-srclen 200 --max-dstlen 200 --batch-len 400 --batch-maker adaptive_windowed --shuffle-len 100000
    --batch-shuffle-len 10000 --split-len 200000 --maxlen-quant 1 --maxlen-min 8 --optimizer lazy_adam
    --learning-rate 4.0 --learning-rate-stop-value 1e-08 --decay-steps 160 --decay-policy t2t_noam --num-batches 10
    --checkpoint-every-steps 2048 --keep-checkpoints-max 10 --score-dev-every 256
    --translate-dev --translate-dev-every 2048"""
CONCRETE = """--problem lib.task.seq2seq.problems.concrete.ConcreteProblem --problem-opts "{'concrete_coef': 0.1,}"
    --pre-init-model-checkpoint model.npz"""
ALIVE = "--problem lib.task.seq2seq.problems.default.DefaultProblem --problem-opts '{}'"
ALL_WEIGHTS = "{'beta1': 0.9, 'beta2': 0.998}"
ENCODER_ONLY = "{'beta1': 0.9, 'beta2': 0.998, 'variables': ['mod/emb_inp*', 'mod/enc*',],}"


@pytest.fixture(scope="module")
def original(data):
    return data / "original"


def spec_and_weights(original, name, vocs="baseline"):
    hp = ast.literal_eval((original / name / "hp.txt").read_text())
    spec = spec_of(hp, *(load_voc(original / vocs / file) for file in ("src.voc", "dst.voc")))
    return spec, spec.read_weights(original / name / "model.npz")


@pytest.mark.parametrize(("name", "weights_of"), [("gated", "gated"), ("alive", "baseline")])
def test_gated_models_score_and_translate_as_the_original(nmt, original, tmp_path, name, weights_of):
    given, baseline = original / name, original / "baseline"
    files = ["--weights", original / weights_of / "model.npz", "--ivoc", baseline / "src.voc"]
    files += ["--ovoc", baseline / "dst.voc", "--hp", (given / "hp.txt").read_text()]
    assert nmt("import", "--format", "tf1", *files, "--folder", tmp_path)[0] == 0
    sources, targets = (read_lines(baseline / file) for file in ("src.txt", "dst.txt"))
    translator = tickmt.Translator(tmp_path, precision="float32")
    differences = translator.score(sources, targets) - np.loadtxt(given / "logprob.txt")
    print("largest difference", np.abs(differences).max())
    assert np.abs(differences).max() < 1e-4
    assert translator.translate(sources) == read_lines(given / "beam4.txt")
    greedy = tickmt.Translator(tmp_path, precision="float32", beam_size=1)
    assert greedy.translate(sources) == read_lines(given / "greedy.txt")


def test_gates_penalty_and_gradients_are_the_originals(original):
    expected = json.loads((original / "gated/gates.json").read_text())
    spec, values = spec_and_weights(original, "gated")
    model = build(spec)
    assign(model.weights, values)
    problem = ConcreteProblem({"": ProblemPart(model, (0, 1), len(spec.source))}, ProblemOptions(concrete_coef=0.1))
    lines = [read_lines(original / "baseline" / file) for file in ("src.txt", "dst.txt")]
    batch = encode_for_scoring(lines, spec.text_fields, ["source", "target"])
    sides = tf.nest.map_structure(tf.constant, lay_out(batch, TightShapes()))
    with tf.GradientTape() as tape:
        sums = problem.loss(sides, Mode(model.weights.values(), "float32"))
        loss = sums["loss"] / sums["tokens"] + problem.penalty()
    gradients = tape.gradient(loss, model.weights)
    # The original subtracts a constant from its loss: the entropy of the smoothed labels.
    entropy = -0.9 * np.log(0.9) - 0.1 * np.log(0.1 / (len(spec.target) - 1))
    assert float(loss) - entropy == pytest.approx(expected["loss"], abs=1e-5)
    assert float(problem.penalty()) == pytest.approx(0.1 * expected["concrete_reg"], abs=1e-6)

    without_tensorflow = gates_by_type(spec.hp, values)
    assert len(spec.hp.gated_layers) == len(expected["gates"])
    for layer in spec.hp.gated_layers:
        theirs = expected["gates"][f"{original_weight_name(layer.weight_name)}:0"]
        log_alpha = model.weights[layer.weight_name]
        np.testing.assert_allclose(hard_concrete(log_alpha), theirs["value"], atol=1e-6)
        np.testing.assert_allclose(without_tensorflow[layer.type][layer.number], theirs["value"], atol=1e-6)
        noisy = hard_concrete(log_alpha, tf.constant(expected["noise"]))
        np.testing.assert_allclose(noisy, theirs["value_in_training"], atol=1e-6)
        np.testing.assert_allclose(expected_open_heads(log_alpha), theirs["penalty"], atol=1e-6)
        np.testing.assert_allclose(gradients[layer.weight_name], theirs["gradient"], atol=1e-7)


@pytest.mark.parametrize(("name", "vocs"), [("gated", "baseline"), ("tied", "tied")])
def test_globs_know_every_weight_by_its_name_in_the_original(original, name, vocs):
    spec, _ = spec_and_weights(original, name, vocs)
    with np.load(original / name / "model.npz") as archive:
        for theirs in archive.files:
            ours = original_weights.convert({theirs: archive[theirs]}, spec.hp)
            assert {f"{original_weight_name(name)}:0" for name in ours} == {theirs}


@pytest.mark.slow
@pytest.mark.parametrize("optimizer_opts", [ALL_WEIGHTS, ENCODER_ONLY], ids=["all", "encoder"])
@pytest.mark.parametrize(("name", "flags"), [("gated", CONCRETE), ("alive", ALIVE)], ids=["concrete", "alive"])
def test_the_scripts_commands_train(nmt, data, original, tmp_path, monkeypatch, name, flags, optimizer_opts):
    monkeypatch.chdir(tmp_path)
    for file in ("src.voc", "dst.voc", "model.npz"):
        (tmp_path / file).symlink_to((original / "baseline" / file).resolve())
    for file, count in {"train.en": 500, "train.de": 500, "valid.en": 5, "valid.de": 5}.items():
        write_lines(tmp_path / file, read_lines(data / "multi30k/bpe" / file)[:count])
    hp = (original / name / "hp.txt").read_text()
    command = [*shlex.split(f"{SCRIPT} {flags}"), "--hp", hp, "--optimizer-opts", optimizer_opts, "--end-of-params"]
    code, _, log = nmt(*command)
    assert code == 0, log
    assert list(metrics(tmp_path / "build", "Dev/BLEU")) == [10]

    spec, baseline = spec_and_weights(original, "baseline")
    random_start = build(spec_of(ast.literal_eval(hp), spec.source, spec.target), seed=42).weights
    first = {name: x.numpy() for name, x in random_start.items()} | (baseline if name == "gated" else {})
    moved = {name: np.abs(x - first[name]).max() for name, x in weights(tmp_path / "build").items()}
    assert max(moved.values()) < 0.02  # The rates add up to less, and the gates have no rate of their own.
    moved_stacks = {name.partition("/")[0] for name, length in moved.items() if length}
    assert moved_stacks == ({"encoder"} if optimizer_opts == ENCODER_ONLY else {"encoder", "decoder", "output"})
    if name == "gated":
        assert moved["encoder/0/self/gates/log_alpha"] > 0
        reg = metrics(tmp_path / "build", "Heads/concrete_reg")[0]
        assert metrics(tmp_path / "build", "Train/penalty")[1] == pytest.approx(0.1 * reg)

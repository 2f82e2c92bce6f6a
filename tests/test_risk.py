"""Minimum risk training: its formulas against the original's numbers and plain ones, and whole runs."""

import ast
import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf
from helpers import (
    NMT,
    TINY_HP,
    as_flags,
    build,
    distance,
    has_logged,
    metrics,
    mpirun,
    read_lines,
    run,
    spec_of,
    start,
    wait_until,
    weights,
    write_lines,
)

from tickmt import hardware
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.data.voc import EOS, Voc, load_voc
from tickmt.distributed.ranks import Ranks
from tickmt.distributed.reducers import choose_reducer
from tickmt.layers.mode import Mode
from tickmt.layers.weights import assign, values_of
from tickmt.settings.training import Settings
from tickmt.task.configure import configure
from tickmt.task.problem import ProblemPart
from tickmt.task.seq2seq.decoding.drawing import draw
from tickmt.task.seq2seq.risk import problem as risk_problem
from tickmt.task.seq2seq.risk.candidates import CandidateFinder, length_limit
from tickmt.task.seq2seq.risk.problem import MinimumRiskProblem
from tickmt.task.seq2seq.risk.scores import score_candidates
from tickmt.train.microbatches import MicroBatcher
from tickmt.train.optimizers import Optimizer
from tickmt.train.step import Step

ORIGINAL_MODEL = "lib.task.seq2seq.models.transformer_lrp.Model"
ORIGINAL_PROBLEM = "lib.task.seq2seq.problems.mrt.MRTProblem"
PAIRS = Batch.of(Ragged.of([[3, 4, 1], [5, 6, 7, 8, 9, 10, 1]]), Ragged.of([[4, 3, 5, 1], [6, 7, 8, 9, 3, 1]]))


def settings_with(problem="mrt", **options):
    return Settings(problem=problem, problem_opts=options, precision="float32", compile="off", lanes=1)


def problem_for(spec, model, settings):
    return MinimumRiskProblem({"": ProblemPart(model, (0, 1), len(spec.source), spec=spec)}, settings.problem_options)


def finder_for(**options):
    spec = spec_of(TINY_HP, 12)
    settings = settings_with(**options)
    return CandidateFinder(build(spec), spec, settings.problem_options, hardware.start(settings))


def one_update(problem, settings, pairs):
    """Returns the results of a real update, and the gradient that it followed."""
    optimizer = Optimizer("sgd", settings.optimizer_options, problem.weights)
    step = Step(problem, optimizer, hardware.start(settings), choose_reducer(settings, Ranks()), averages=False)
    batcher = MicroBatcher(step, settings)
    before = values_of(problem.weights)
    rate = 1000.0  # The change must stand out from the weights' rounding.
    results = {name: float(value) for name, value in batcher.update([batcher.lay_out(pairs)], rate, 0.0).items()}
    return results, {name: (before[name] - after) / rate for name, after in values_of(problem.weights).items()}


@pytest.mark.parametrize("name", ["no_smoothing", "sharp", "without_reference", "other_options"])
def test_the_loss_and_its_gradient_are_the_originals(data, monkeypatch, name):
    """The model keeps its label smoothing, which must not count. The original's numbers are from one without."""
    given = data / "original/baseline"
    recorded = json.loads((data / "original/mrt/mrt.json").read_text())
    (case,) = (case for case in recorded["cases"] if case["name"] == name)
    sentences = recorded["sentences"]
    hp = ast.literal_eval((given / "hp.txt").read_text()) | {"relu_dropout": 0, "res_dropout": 0, "attn_dropout": 0}
    spec = spec_of(hp, load_voc(given / "src.voc"), load_voc(given / "dst.voc"), ORIGINAL_MODEL)
    model = build(spec)
    assign(model.weights, spec.read_weights(given / "model.npz"))
    sources = spec.source.encode([sentence["source"] for sentence in sentences])
    pairs = Batch.of(sources, Ragged.of([sentence["reference_ids"] for sentence in sentences]))
    fixed = [[candidate["ids"] for candidate in sentence["candidates"]] for sentence in sentences]
    monkeypatch.setattr(CandidateFinder, "_translate", lambda _, group: [fixed[key] for key in group.keys])
    settings = settings_with(ORIGINAL_PROBLEM, **case["problem_opts"])

    results, gradient = one_update(problem_for(spec, model, settings), settings, pairs)

    assert results["loss"] * case["reference_tokens"] == pytest.approx(case["risk_sum"], abs=1e-5)
    expected = np.array(case["gradient_dec_out_norm_bias"])
    np.testing.assert_allclose(gradient["decoder/norm/bias"], expected, atol=1e-4 * np.abs(expected).max())
    assert length_limit(pairs) == len(fixed[2][-1])  # The original's limit cut that one off.


@pytest.mark.parametrize("kind", ["transformer", "pointer_generator"])
def test_candidates_in_many_batches_give_the_gradient_of_the_plain_formula(monkeypatch, kind):
    """With dropout, which must be the same when the candidates are weighted and when their gradient is taken."""
    monkeypatch.setattr(risk_problem, "_TOKENS_PER_LANE", 20)
    spec = spec_of(TINY_HP | {"res_dropout": 0.3, "attn_dropout": 0.2, "label_smoothing": 0.1}, 12, kind=kind)
    settings = settings_with(num_hypos=6, alpha=0.3, score="chrF", inp_word_dropout=0.2, out_word_dropout=0.2)
    problem = problem_for(spec, build(spec), settings)
    examples = problem.example_maker(hardware.start(settings))([PAIRS])
    assert len(examples.sides[-1].ids) > 60
    with tf.GradientTape() as tape:
        mode = Mode(problem.weights.values(), "float32", training=True)
        risk = 0.0
        for source, reference in zip(*(side.tolist() for side in PAIRS.sides)):
            own = examples.take(np.flatnonzero([ids == source for ids in examples.sides[0].tolist()]))
            sides = tf.nest.map_structure(tf.constant, lay_out(own, TightShapes()))
            by_token = tf.gather(tf.nn.log_softmax(problem.logits(sides, mode)), sides[-1].ids, batch_dims=1)
            log_probs = tf.math.unsorted_segment_sum(by_token, sides[-1].examples - 1, len(own))
            scores = score_candidates("chrF", spec.target, reference, own.sides[-1].tolist())
            risk -= tf.reduce_sum(tf.nn.softmax(0.3 * log_probs) * scores) / PAIRS.tokens([-1])
    expected = tape.gradient(risk, problem.weights)

    results, gradient = one_update(problem, settings, PAIRS)

    assert results["loss"] == pytest.approx(float(risk), abs=1e-6)
    assert distance(gradient, {name: tf.convert_to_tensor(x).numpy() for name, x in expected.items()}) < 1e-6
    assert results["GradientNorm"] > 1e-3


def test_a_sentences_samples_depend_on_its_key_and_not_on_its_neighbours():
    """There are more samples than one search holds for a sentence."""
    find = finder_for(num_hypos=301, target_in_hypos=False)
    limits = np.array([8, 8])
    together = find(PAIRS, limits)
    assert together == [find(PAIRS.take(np.array([index])), limits[:1])[0] for index in range(2)]
    assert 200 < len(together[0]) == len(set(together[0])) <= 301
    assert all(len(ids) == 8 or (ids[-1] == EOS and len(ids) < 8) for ids in together[0])
    assert find(replace(PAIRS, keys=PAIRS.keys + 1000), limits)[0] != together[0]


@pytest.mark.parametrize(("mode", "count"), [("beam_search", 5), ("greedy", 1)])
def test_the_other_modes_give_their_number_of_candidates(mode, count):
    find = finder_for(num_hypos=5, hypo_inference_flags={"mode": mode})
    for candidates, reference in zip(find(PAIRS, np.array([30, 30])), PAIRS.sides[-1].tolist()):
        assert (len(candidates), list(candidates[0])) == (1 + count, reference)


def test_drawing_by_blocks_inverts_the_cumulative_distribution():
    rng = np.random.default_rng(0)
    probs = rng.integers(0, 9, (500, 300)) * (rng.random((500, 300)) < 0.1)  # Whole numbers add up exactly.
    uniform = np.append(rng.integers(1, 1024, 498) / 1024, [2.0**-24, 1])
    expected = [np.searchsorted(row.cumsum(), share * row.sum()) for row, share in zip(probs, uniform)]
    drawn = draw(tf.constant(probs, tf.float32), tf.constant(uniform[:, None], tf.float32))
    assert drawn.numpy()[:, 0].tolist() == expected


def test_scores_are_sacrebleus_on_whole_words_and_unknown_tokens_earn_nothing():
    voc = Voc("word", "ein Hund lä@@ uft schnell weg .".split(), joiner="@@")
    reference, *candidates = voc.encode(["ein Hund lä@@ uft schnell .", "ein Hund lä@@ uft weg .", "Hund", ""]).tolist()
    texts = ["ein Hund läuft weg .", "Hund", ""]
    for name, score in (("BLEU", sacrebleu.sentence_bleu), ("chrF", sacrebleu.sentence_chrf)):
        expected = [score(text, ["ein Hund läuft schnell ."]).score / 100 for text in texts]
        assert score_candidates(name, voc, reference, candidates) == pytest.approx(expected)
        short, unknown = voc.encode(["ein Hund", "Katze"]).tolist()
        assert score_candidates(name, voc, short, [short]) == pytest.approx([1])
        assert score_candidates(name, voc, unknown, [unknown]) == [0]


@pytest.fixture(scope="module")
def weak(toy, tmp_path_factory):
    """A run whose model has half learnt the toy language."""
    folder = tmp_path_factory.mktemp("weak")
    toy.train(folder, num_batches=60, learning_rate=0.01, hp={"label_smoothing": 0.1})
    return folder


@pytest.fixture
def tuning(toy, weak, tmp_path):
    """Gives the arguments of a short run of the shipped config, in a folder of that name."""

    def arguments(name, **changes):
        files = {"folder": tmp_path / name, "init_from": weak, "train_src": toy.src, "train_dst": toy.dst, **toy.dev}
        short = {"config": "mrt", "num_batches": 6, "batch_len": 100, "compile": "off", "precision": "float32"}
        given = files | short | {"translate_dev_every": 0, "score_dev_every": 0} | changes
        return ["train", *as_flags({name: value for name, value in given.items() if value is not None})]

    return arguments


# Adam would turn the rounding of a gradient that is nearly zero into a whole step.
SGD = {"optimizer": "sgd", "learning_rate": 300, "decay_policy": "constant", "update_batches": 3, "lanes": 1}
SGD |= {"translate_dev": False, "score_dev_initial": False}


@pytest.mark.slow
def test_the_config_raises_the_samples_score(nmt, tuning, tmp_path):
    assert nmt(*tuning("run", num_batches=200, learning_rate=0.005, translate_dev=False))[0] == 0
    scores = list(metrics(tmp_path / "run", "Train/expected_score").values())
    assert np.mean(scores[-50:]) > np.mean(scores[:50]) + 0.02


def test_a_run_that_makes_the_model_worse_says_so_and_keeps_the_first_weights(nmt, tuning, weak, tmp_path):
    code, _, log = nmt(*tuning("run", config=None, problem="mrt", learning_rate=1))
    assert (code, "did not improve on the starting weights" in log) == (0, True), log
    assert distance(weights(tmp_path / "run", "best"), weights(weak)) == 0
    assert distance(weights(tmp_path / "run"), weights(weak)) > 0.1
    child = configure({"init_from": str(tmp_path / "run"), "config": "finetune"})
    assert (child.problem, "num_hypos" in child.problem_opts) == ("default", False)


@pytest.mark.slow
def test_resuming_is_exact_and_lanes_do_not_matter(nmt, tuning, weak, tmp_path):
    assert nmt(*tuning("whole", **SGD))[0] == 0
    assert distance(weights(tmp_path / "whole"), weights(weak)) > 0.005
    for updates in (2, 6):
        assert nmt(*tuning("resumed", **SGD, num_batches=updates, checkpoint_every_steps=2, decay_steps=0))[0] == 0
    assert distance(weights(tmp_path / "resumed"), weights(tmp_path / "whole")) == 0
    assert nmt(*tuning("lanes", **SGD | {"lanes": 3}))[0] == 0
    assert distance(weights(tmp_path / "lanes"), weights(tmp_path / "whole")) < 1e-5


@pytest.mark.slow
def test_two_ranks_and_fixed_shapes_make_the_same_updates(nmt, tuning, tmp_path):
    """With one batch in an update, the second rank has none."""
    for batches in (3, 1):
        settings = SGD | {"update_batches": batches}
        assert nmt(*tuning(f"one-{batches}", **settings))[0] == 0
        result = run([*mpirun(2), *NMT, *tuning(f"two-{batches}", **settings)])
        assert result.returncode == 0, result.stderr
        assert distance(weights(tmp_path / f"two-{batches}"), weights(tmp_path / f"one-{batches}")) < 1e-5
    assert nmt(*tuning("compiled", **SGD, compile="step"))[0] == 0
    assert distance(weights(tmp_path / "compiled"), weights(tmp_path / "one-3")) < 1e-5


@pytest.mark.slow
def test_a_model_with_factors_trains_in_bfloat16(toy, tmp_path):
    """The gradient is tiny beside a cross-entropy's, and must not be lost."""
    sources = [" ".join(f"{word}|||{word}" for word in line.split()) for line in read_lines(toy.src)]
    files = {"train_src": write_lines(tmp_path / "factored.en", sources), "feat_vocs": [toy.voc]}
    toy.train(tmp_path / "first", **files, num_batches=1)
    tuning = files | {"problem": "mrt", "problem_opts": {"num_hypos": 20, "score": "chrF"}, "num_batches": 1}
    tuning["pre_init_model_checkpoint"] = tmp_path / "first/checkpoint/model-final.npz"
    norms = {}
    for precision in ("float32", "bfloat16"):
        toy.train(tmp_path / precision, **tuning, precision=precision)
        norms[precision] = metrics(tmp_path / precision, "Train/GradientNorm")[1]
    assert 0 < norms["float32"] < 1e-3
    assert norms["bfloat16"] == pytest.approx(norms["float32"], rel=0.2)


@pytest.mark.slow
def test_a_budget_sets_the_length(nmt, tuning, tmp_path):
    code, _, log = nmt(*tuning("run", budget="15s", num_batches=None))
    assert (code, "The plan" in log) == (0, True), log
    assert 10 <= max(metrics(tmp_path / "run", "Train/expected_score")) != 1000


@pytest.mark.slow
def test_a_killed_run_goes_on_exactly(nmt, tuning, tmp_path):
    settings = {"num_batches": 30, "checkpoint_every_steps": 3, "translate_dev": False}
    process = start([*NMT, *tuning("killed", **settings)])
    wait_until(has_logged(tmp_path / "killed", 6), process)
    process.kill()
    process.communicate()
    code, _, log = nmt(*tuning("killed", **settings))
    assert (code, "Resuming from step" in log) == (0, True), log
    assert nmt(*tuning("whole", **settings))[0] == 0
    assert distance(weights(tmp_path / "killed"), weights(tmp_path / "whole")) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_from": None}, "tunes a trained model; give --init-from"),
        ({"config": "finetune", "problem_opts": {"num_hypos": 4}}, "num_hypos needs --problem mrt"),
        ({"problem_opts": {"num_hypos": 1}}, "none to be compared with"),
        ({"problem_opts": {"hypo_inference_flags": {"mode": "beam"}}}, "choose from sample, greedy, beam_search"),
        ({"models": {"a": {}, "b": {}}}, "trains one model"),
        ({"model": "lm", "init_from": None}, "cannot be trained with the problem mrt"),
    ],
)
def test_mistakes_are_refused_before_the_folder_is_made(nmt, tuning, tmp_path, changes, message):
    code, _, log = nmt(*tuning("run", **changes))
    assert (code, message in " ".join(log.split()), (tmp_path / "run").exists()) == (2, True, False), log


@pytest.mark.slow
def test_the_command_of_the_originals_script_trains(nmt, data, tmp_path, monkeypatch):
    """These are all the flags of train_mrt.sh, with the small model's hp. Only the run's length is then cut."""
    given = data / "original/baseline"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "build").mkdir()
    for side, language in (("src", "en"), ("dst", "de")):
        shutil.copyfile(given / f"{side}.voc", f"build/{side}.voc")
        shutil.copyfile(given / f"{side}.txt", f"dev.{side}")
        lines = read_lines(data / f"multi30k/bpe/train.{language}")[:100]
        write_lines(tmp_path / f"build/train.{side}.shuf", lines)
    command = """
        train --folder ./build --seed 42 --train-src ./build/train.src.shuf --train-dst ./build/train.dst.shuf
        --dev-src dev.src --dev-dst dev.dst --ivoc ./build/src.voc --ovoc ./build/dst.voc
        --model lib.task.seq2seq.models.transformer_lrp.Model
        --problem lib.task.seq2seq.problems.mrt.MRTProblem --problem-opts "{'num_hypos': 50,}"
        --max-srclen 200 --max-dstlen 200 --batch-len 70 --batch-maker adaptive_windowed --shuffle-len 100000
        --batch-shuffle-len 10000 --split-len 200000 --maxlen-quant 1 --maxlen-min 8 --optimizer lazy_adam
        --optimizer-opts "{'beta1': 0.9, 'beta2': 0.998, 'sync_every_steps': 400, 'average_grads': True, }"
        --learning-rate 4.0 --learning-rate-stop-value 1e-08 --decay-steps 16000 --decay-policy t2t_noam
        --num-batches 900 --checkpoint-every-steps 50 --keep-checkpoints-max 10 --score-dev-every 25
        --translate-dev --translate-dev-every 50 --end-of-params
    """
    model = ["--hp", (given / "hp.txt").read_text(), "--pre-init-model-checkpoint", given / "model.npz"]
    code, _, log = nmt(*shlex.split(command), *model, "--num-batches", 2)
    assert code == 0, log
    assert list(metrics(tmp_path / "build", "Dev/BLEU")) == [0, 2]
    assert 20 < metrics(tmp_path / "build", "Train/candidates")[1] <= 51
    # The script's comments advise a second stage in the same folder.
    first_stage = weights(tmp_path / "build")
    second_stage = ["--num-batches", 3, "--learning-rate", 5e-5, "--decay-policy", "constant"]
    assert nmt(*shlex.split(command), *model, *second_stage)[0] == 0
    assert distance(weights(tmp_path / "build"), first_stage) > 1e-5

"""Whole runs: what they learn, what they write, and the tickers that steer them."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from helpers import NMT, as_flags, distance, metrics, read_lines, run, status, toy_pairs, weights, write_lines
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tickmt
from tickmt.errors import TickmtError, UsageError

SCRIPTED = """
from dataclasses import dataclass
from tickmt import DevRun, Ticker, saved

@dataclass
class Scripted(Ticker):
    losses: list
    seen: int = saved(0)

    def after_train_batch(self, run):
        run.report(DevRun({"Dev/loss": self.losses[self.seen]}, is_scheduled=True))
        self.seen += 1
"""


@pytest.fixture
def scripted(toy, tmp_path):
    """Settings under which a user's own ticker reports the given dev losses, one for each update."""
    (tmp_path / "mine.py").write_text(SCRIPTED)
    return lambda *losses: {"tickers": {f"{tmp_path}/mine.py:Scripted": {"losses": losses}}, **toy.dev}


def names(folder):
    return sorted(path.stem for path in (folder / "checkpoint").iterdir())


def test_the_toy_language_is_learnt(trained):
    sources, targets = toy_pairs(50, seed=9)
    assert np.mean(np.array(tickmt.Translator(trained).translate(sources)) == targets) >= 0.9
    assert status(trained)["state"] == "finished"


def test_dev_bleu_equals_the_sacrebleu_command(trained, toy):
    for step, bleu in metrics(trained, "Dev/BLEU").items():
        command = [sys.executable, "-m", "sacrebleu", toy.dev_dst, "-i", trained / f"translations/Dev-{step}.txt"]
        assert float(run([*command, "-b", "-w", 6]).stdout) == pytest.approx(bleu, abs=1e-5)
    assert metrics(trained, "Test/BLEU") == {300: max(metrics(trained, "Dev/BLEU").values())}


def test_dev_scores_are_those_of_the_moving_average(trained, toy):
    sources, targets = read_lines(toy.dev_src), read_lines(toy.dev_dst)
    total = sum(tickmt.Translator(trained, checkpoint="latest").score(sources, targets))
    assert metrics(trained, "Dev/loss")[300] == pytest.approx(
        -total / sum(len(t.split()) + 1 for t in targets), rel=1e-4
    )
    assert distance(weights(trained, "final"), weights(trained, 300)) == 0
    assert distance(weights(trained, "final"), weights(trained, "latest")) > 0


def test_tensorboard_reads_what_metrics_jsonl_holds(trained):
    events = EventAccumulator(str(trained / "summary"), {"histograms": 0}).Reload()
    assert [record["step"] for record in metrics(trained)] == list(range(1, 301))
    for tag in ("Train/loss", "Train/LearningRate", "Dev/loss", "Dev/BLEU"):
        assert {event.step: event.value for event in events.Scalars(tag)} == pytest.approx(metrics(trained, tag))
    assert [event.step for event in events.Histograms("output/table")] == [150, 300]


@pytest.mark.slow
def test_an_epoch_counts_every_target_token_once(toy, tmp_path):
    pasted = write_lines(tmp_path / "pasted", map("\t".join, zip(read_lines(toy.src), read_lines(toy.dst))))
    data = {
        "train_src": pasted,
        "train_paste": True,
        "part_size": 500,
        "part_parallel": 3,
        "dump_dir": tmp_path / "dump",
    }
    toy.train(tmp_path, epochs=2, num_batches=999, update_batches=3, dump_first_n=2, profile=True, **data)
    tokens = sum(len(line.split()) + 1 for line in read_lines(toy.dst))
    assert (metrics(tmp_path)[-1]["Train/tokens"], metrics(tmp_path)[-1]["Train/epochs"]) == (2 * tokens, 2)
    dumped = zip(*(read_lines(tmp_path / f"dump/batch-00001.{side}") for side in ("src", "dst")))
    assert set(map("\t".join, dumped)) < set(read_lines(pasted))
    assert list((tmp_path / "summary").rglob("*.xplane.pb"))


@pytest.fixture(scope="module")
def plain(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    settings = {
        "hp": {"rotary_base": 9, "attn_dropout": 0.1},
        "optimizer": "sgd",
        "learning_rate": 0.5,
        "num_batches": 3,
    }
    toy.train(folder, precision="float32", lanes=1, **settings)
    return weights(folder), settings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "tolerance"),
    [
        ({"compile": "kernels", "lanes": 2}, 1e-5),
        ({"compile": "step"}, 1e-5),
        ({"compile": "kernels", "precision": "bfloat16"}, 0.02),
        ({"precision": "float16"}, 0.003),
    ],
    ids=str,
)
def test_every_form_of_the_step_trains_the_same_model(toy, tmp_path, plain, changes, tolerance):
    toy.train(tmp_path, **{"precision": "float32"} | plain[1] | changes)
    assert distance(weights(tmp_path), plain[0]) < tolerance


def test_patience_best_weights_and_pruning(toy, tmp_path, scripted):
    folder, settings = tmp_path / "run", scripted(0.5, 0.3, 0.4, 0.2, 0.6, 0.7, 0.8, 0.1)
    # Each launch ends with a real dev run too, whose loss is far above all of these.
    settings |= {"patience": 3, "keep_best": 2, "checkpoint_every_steps": 1, "keep_checkpoints_max": 2}
    toy.train(folder, **settings, num_batches=5)
    best = weights(folder, 4)
    np.savez(folder / "checkpoint/model-1.npz", mine=np.ones(1))
    ending = toy.train(folder, **settings, num_batches=99)
    assert (ending, status(folder)["step"]) == ((True, "no better Dev/loss in 3 dev runs"), 7)
    assert distance(weights(folder, "best"), best) == 0
    kept = [f"model-{name}" for name in ("1", "6", "7", "best", "best-2", "best-4", "final", "latest")]
    assert names(folder) == [*kept, "state-6", "state-7"]


def test_a_metric_can_be_maximised(toy, tmp_path, scripted):
    assert toy.train(tmp_path, **scripted(1, 9, 8, 7), patience=1, best_direction="max").is_finished
    assert status(tmp_path)["step"] == 3


def test_a_stall_rolls_back_and_lowers_the_rate_until_it_is_too_low(toy, tmp_path, scripted):
    settings = scripted(2, 1, *[3] * 9) | {"decay_after_batches": 2, "decay_factor": 1e3, "keep_checkpoints_max": 1}
    rates = {"learning_rate": 0.1, "learning_rate_stop_value": 1e-6}
    ending = toy.train(tmp_path, **settings, **rates, num_batches=99, checkpoint_every_steps=1)
    assert list(metrics(tmp_path, "Train/LearningRate").values()) == pytest.approx([0.1] * 4 + [1e-4] * 2)
    assert ending.reason == "the learning rate fell to 1e-07"
    assert 0 < distance(weights(tmp_path), weights(tmp_path, 2)) < 1e-3
    assert np.load(tmp_path / "checkpoint/state-6.npz")["optimizer/updates"] == 4


def test_only_the_rollback_point_is_kept_beside_the_interval_checkpoints(toy, tmp_path, scripted):
    toy.train(tmp_path, **scripted(6, 5, 4, 3, 2, 9), decay_after_batches=9, checkpoint_every_steps=3, num_batches=6)
    assert [name for name in names(tmp_path) if name.startswith("state")] == ["state-3", "state-5", "state-6"]


@pytest.mark.slow
def test_both_kinds_of_averaging_leave_checkpoints_raw(nmt, toy, tmp_path):
    def mean(*steps):
        return {name: np.mean([weights(tmp_path, step)[name] for step in steps], 0) for name in weights(tmp_path)}

    # The rate falls to next to nothing at update 3, whose checkpoint so shows where training went on from.
    rates = {"learning_rate": 0.1, "decay_policy": "polynomial", "decay_steps": 2, "end_learning_rate": 1e-12}
    toy.train(tmp_path, **rates, num_batches=3, checkpoint_every_steps=1, avg_checkpoint_every=2, average_checkpoints=2)
    assert distance(weights(tmp_path, 3), mean(1, 2)) < 1e-6 < distance(weights(tmp_path, 2), mean(1, 2))
    assert distance(weights(tmp_path, "latest"), mean(2, 3)) < 1e-6
    assert nmt("average", "--folder", tmp_path, "--last", 3, "--output", tmp_path / "checkpoint/model-mean.npz")[0] == 0
    assert distance(weights(tmp_path, "mean"), mean(1, 2, 3)) < 1e-6


def test_lasting_overflow_fails_the_run_and_saves_only_finite_weights(toy, tmp_path):
    with pytest.raises(TickmtError, match="in a row were not finite"):
        toy.train(tmp_path, optimizer="sgd", learning_rate=1e30, num_batches=50, checkpoint_every_steps=1)
    assert status(tmp_path)["state"] == "failed"
    assert all(np.isfinite(x).all() for path in (tmp_path / "checkpoint").iterdir() for x in np.load(path).values())


@pytest.mark.slow
def test_running_out_of_memory_names_the_setting(toy, tmp_path):
    (tmp_path / "greedy.py").write_text(
        "import tensorflow as tf, tickmt\n"
        "class Greedy(tickmt.Ticker):\n"
        "    def before_train_batch(self, run): tf.zeros([2**20, 2**20, 2**10])\n"
    )
    with pytest.raises(TickmtError, match="out of memory; lower --batch-len"):
        toy.train(tmp_path, tickers={f"{tmp_path}/greedy.py:Greedy": None})


def test_starting_weights_must_fit_unless_partial_loading_is_asked(nmt, toy, trained, tmp_path):
    source = trained / "checkpoint/model-300.npz"
    hp = {"hid_size": 32, "ff_size": 48, "rotary_base": 100, "ffn_type": "swiglu"}
    settings = {"hp": hp, "pre_init_model_checkpoint": source, "num_batches": 1, "learning_rate": 1e-9}
    with pytest.raises(UsageError, match=r"hp ff_size \(64, now 48\)"):
        toy.train(tmp_path, **settings)
    code, _, log = nmt("train", *toy.flags(tmp_path, **settings, pre_init_partial=True))
    assert (code, "Not loaded: encoder/0/ffn/expand/kernel has shape (32, 64) instead of (32, 48)" in log) == (0, True)
    np.testing.assert_allclose(weights(tmp_path)["output/table"], weights(trained, 300)["output/table"], atol=1e-6)


@pytest.mark.slow
def test_fine_tuning_takes_the_model_but_never_imports_its_tickers(nmt, toy, trained, tmp_path):
    downloaded = tmp_path / "downloaded"
    subprocess.run(["cp", "-r", trained, downloaded], check=True)
    config = (downloaded / "config.yaml").read_text()
    assert "tickers: {}" in config
    (downloaded / "config.yaml").write_text(config.replace("tickers: {}", "tickers: {no.such.Ticker: {}}"))
    flags = {"train_src": toy.src, "train_dst": toy.dst, "num_batches": 2, "learning_rate": 1e-4, "compile": "off"}
    flags |= {"folder": tmp_path / "tuned", "init_from": downloaded, "translate_dev": False, "end_of_params": True}
    assert nmt("train", *as_flags(flags))[0] == 0
    assert metrics(tmp_path / "tuned", "Train/loss")[1] < 0.2
    assert metrics(tmp_path / "tuned", "Dev/loss").keys() == {2}  # On pairs split off the corpus.
    downloaded.rename(tmp_path / "moved")
    assert nmt("train", *as_flags(flags | {"num_batches": 3, "reset_horizon": True}))[0] == 0
    assert status(tmp_path / "tuned")["step"] == 3


@pytest.mark.slow
def test_a_log_is_plain_and_a_terminal_gets_a_bar(toy, tmp_path):
    """Both launches run the preset, made small."""
    small = {"config": "small", "hp": {"num_layers_enc": 1, "num_layers_dec": 1, "ff_size": 16}, "dev_split": 9}
    settings = toy.settings(tmp_path, **small, translate_dev_initial=True, score_dev_initial=True)
    result = run([*NMT, "train", *as_flags(settings)], env={key: os.environ[key] for key in ("PATH", "XDG_CACHE_HOME")})
    assert (result.returncode, result.stdout) == (0, "")
    on_console = "".join(line[9:] for line in result.stderr.splitlines())  # It wraps long lines.
    in_file = "".join(line[20:] for line in read_lines(tmp_path / "train.log"))
    assert on_console.replace(" ", "") == in_file.replace(" ", "")
    assert list(metrics(tmp_path, "Dev/BLEU")) == [0, 4]

    screen, terminal = pty.openpty()
    command = [*NMT, "train", *as_flags(settings | {"num_batches": 150, "translate_dev_every": 40, "patience": 0})]
    process = subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while data := os.read(screen, 4096):
            shown += data
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "| loss", "tok/s", "dev BLEU", "left"))


@pytest.mark.slow
def test_wandb_and_the_debugger_get_their_records(toy, tmp_path):
    environment = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    result = run(toy.command(tmp_path / "run", wandb_project="toy", tfdbg=True, num_batches=2), env=environment)
    assert result.returncode == 0, result.stderr
    (record,) = (tmp_path / "run/wandb").glob("offline-run-*/*.wandb")
    assert json.dumps(metrics(tmp_path / "run", "Train/loss")[2]).encode() in record.read_bytes()
    assert next((tmp_path / "run/summary").glob("tfdbg_events.*.graph_execution_traces")).stat().st_size


COUNTER = """
from dataclasses import dataclass
from tickmt import Ticker, saved

@dataclass
class Progress(Ticker):
    tag: str
    stride: int
    total: int = saved(0)

    def after_train_batch(self, run):
        self.total += self.stride
        run.log({self.tag: self.total})
"""


@pytest.mark.slow
def test_a_file_stands_for_its_ticker_and_tickers_of_one_name_have_their_own_state(toy, tmp_path):
    tickers = {}
    for name, stride in (("ones", 1), ("tens", 10)):
        (tmp_path / f"{name}.py").write_text(COUNTER)
        tickers[f"{tmp_path}/{name}.py"] = {"tag": name, "stride": stride}
    for limit in (2, 3):
        toy.train(tmp_path / "run", tickers=tickers, num_batches=limit)
    assert (metrics(tmp_path / "run", "ones")[3], metrics(tmp_path / "run", "tens")[3]) == (3, 30)
    (tmp_path / "ones.py").write_text(COUNTER + "class Other(Ticker): pass")
    with pytest.raises(UsageError, match=r"ones\.py defines Other and Progress; name one class"):
        toy.train(tmp_path / "run", tickers=tickers)

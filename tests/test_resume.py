"""No lost work: restarts, signals, kills, damage and full disks."""

import random
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import distance, has_logged, metrics, read_lines, run, start, status, wait_until, weights, write_lines
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tickmt
from tickmt.data.voc import Voc, load_voc
from tickmt.errors import UsageError

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
# Accumulation, warm-up, epochs of four updates, dropout, a moving average, rollbacks and averaged checkpoints.
EVENTFUL = {
    "optimizer": "muon",
    "update_batches": 2,
    "learning_rate": 0.3,
    "decay_policy": "warmup_inverse_sqrt_time",
    "decay_steps": 14,
    "moving_average": 5,
    "score_dev_every": 3,
    "decay_after_batches": 3,
    "patience": 9999,
    "checkpoint_every_steps": 4,
    "avg_checkpoint_every": 2,
    "keep_checkpoints_max": 2,
    "average_checkpoints": 4,
}


def assert_same_run(first, second, but=()):
    for name in ("final", "latest"):
        assert distance(weights(first, name), weights(second, name)) == 0
    logs = [
        [
            {tag: value for tag, value in record.items() if not tag.startswith(("Time/", *but))}
            for record in metrics(folder)
        ]
        for folder in (first, second)
    ]
    assert logs[0] == logs[1]


@pytest.mark.slow
@pytest.mark.parametrize("hardware", [{"compile": "kernels"}, {"precision": "bfloat16"}], ids=str)
def test_resume_matches_unbroken_run(toy, tmp_path, hardware):
    settings = EVENTFUL | toy.dev | hardware
    toy.train(tmp_path / "whole", **settings, num_batches=20)
    for limit in (10, 20):
        toy.train(tmp_path / "parts", **settings, num_batches=limit)
    assert_same_run(tmp_path / "whole", tmp_path / "parts", but=("Dev/",))
    assert metrics(tmp_path / "whole", "Dev/loss").items() < metrics(tmp_path / "parts", "Dev/loss").items()


@pytest.mark.slow
def test_sigkill_at_random_moments_loses_nothing(toy, tmp_path, request):
    kills, rng = request.config.getoption("--kills"), random.Random(0)
    settings = EVENTFUL | toy.dev | {"checkpoint_every_steps": 2, "decay_factor": 1.01, "learning_rate": 0.05}
    settings["decay_metric"] = "Dev/accuracy"
    folder, inside_saves = tmp_path / "killed", 0
    for kill in range(kills):
        leftovers = set(folder.glob("checkpoint/.*.partial"))
        logged = len(read_lines(folder / "metrics.jsonl")) if kill else 0
        process = start(toy.command(folder, **settings, num_batches=10**6))
        if kill % 10 == 9:  # While it starts up.
            time.sleep(rng.uniform(0, 8))
        else:
            wait_until(has_logged(folder, logged + rng.randint(1, 8)), process)
            time.sleep(rng.uniform(0, 0.05))
        while kill % 2 == 0:  # Freeze it until it is caught inside a save.
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.005)
            if set(folder.glob("checkpoint/.*.partial")) - leftovers:
                break
            process.send_signal(signal.SIGCONT)
            assert process.poll() is None, process.stderr.read()
            time.sleep(rng.uniform(0, 0.01))
        process.kill()
        assert process.wait() == -signal.SIGKILL, process.stderr.read()
        inside_saves += bool(set(folder.glob("checkpoint/.*.partial")) - leftovers)
    steps = len(read_lines(folder / "metrics.jsonl")) + 25
    print(f"{kills} kills, {inside_saves} inside a save, {steps} updates")
    assert inside_saves >= kills // 2
    assert run(toy.command(folder, **settings, num_batches=steps)).returncode == 0
    toy.train(tmp_path / "whole", **settings, num_batches=steps)
    assert_same_run(tmp_path / "whole", folder)
    assert distance(weights(tmp_path / "whole", "best"), weights(folder, "best")) == 0
    assert "Went back" in (folder / "train.log").read_text()
    events = EventAccumulator(str(folder / "summary")).Reload()
    assert [event.step for event in events.Scalars("Train/loss")] == list(range(1, steps + 1))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_a_second_run_is_refused(toy, tmp_path, number):
    process = start(toy.command(tmp_path, num_batches=10**6))
    wait_until(has_logged(tmp_path), process)
    with pytest.raises(UsageError, match="another run is using"):
        toy.train(tmp_path)
    assert status(tmp_path)["state"] == "running"
    process.send_signal(number)
    assert process.wait(30) == 75
    assert status(tmp_path) == {
        "state": "stopped",
        "reason": f"received {number.name}",
        "step": metrics(tmp_path)[-1]["step"],
    }
    assert distance(weights(tmp_path, status(tmp_path)["step"]), weights(tmp_path, "latest")) == 0


@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_log(toy, tmp_path):
    process = start(toy.command(tmp_path))
    process.stderr.close()
    assert (process.wait(120), status(tmp_path)["state"]) == (0, "finished")


@pytest.mark.slow
def test_dying_in_a_dev_translation_loses_nothing(toy, tmp_path, monkeypatch):
    settings = toy.dev | {"translate_dev": True, "translate_dev_every": 3, "num_batches": 5}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tickmt.task.seq2seq.evaluation.TranslationMeasure.__call__", lambda *_: 1 / 0)
        toy.train(tmp_path, **settings)
    assert (tmp_path / "checkpoint/model-3.npz").exists()
    toy.train(tmp_path, **settings)
    assert (list(metrics(tmp_path, "Dev/BLEU")), len(metrics(tmp_path))) == ([3, 5], 5)
    assert [path.name for path in tmp_path.glob("checkpoint/state-*")] == ["state-5.npz"]


@pytest.mark.slow
def test_another_metric_does_not_overwrite_the_best_weights(toy, tmp_path):
    toy.train(tmp_path, **toy.dev)
    toy.train(tmp_path, **toy.dev, num_batches=5, best_metric="accuracy")
    assert distance(weights(tmp_path, "former-best-4"), weights(tmp_path, 4)) == 0


def test_a_time_limit_stops_ready_to_resume(nmt, toy, tmp_path):
    flags = toy.flags(tmp_path, num_batches=10**6, time_limit_minutes=0.1, checkpoint_every_minutes=0.002)
    assert nmt("train", *flags)[0] == 75
    assert status(tmp_path)["reason"] == "the time limit was reached"
    assert not (tmp_path / "checkpoint/model-final.npz").exists()


@pytest.fixture(scope="module")
def begun(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("begun")
    toy.train(folder, num_batches=6, checkpoint_every_steps=2)
    return folder


@pytest.fixture
def folder(begun, tmp_path):
    return shutil.copytree(begun, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_damaged_checkpoint_gives_way_to_the_one_before(nmt, toy, begun, folder):
    damaged = bytearray((folder / "checkpoint/model-6.npz").read_bytes())
    damaged[500] ^= 1
    (folder / "checkpoint/model-6.npz").write_bytes(damaged)
    (folder / "checkpoint/state-4.npz").write_bytes(b"")
    code = nmt("train", *toy.flags(folder, num_batches=6))[0]
    log = (folder / "train.log").read_text()
    assert (code, "model-6.npz is damaged" in log, "resuming from step 2 instead" in log) == (0, True, True)
    assert_same_run(begun, folder)


@pytest.mark.slow
def test_a_full_disk_is_named_and_spares_older_checkpoints(toy, folder):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    before = contents(folder / "checkpoint")
    result = run(toy.command(folder, num_batches=50, checkpoint_every_steps=2), preexec_fn=limit_files)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == f"nmt: cannot write {folder}/checkpoint/state-8.npz: File too large"
    assert contents(folder / "checkpoint") == before


def test_a_changed_model_vocabulary_or_corpus_is_refused(toy, folder, tmp_path):
    Voc("word", load_voc(toy.voc).tokens[:2:-1]).save(tmp_path / "other.voc")
    corpus = {"train_src": write_lines(tmp_path / "other.en", reversed(read_lines(toy.src)))}
    before = contents(folder)
    for changes, message in (
        ({"hp": {"num_heads": 4}}, r"hp num_heads \(2, now 4\)"),
        ({"ovoc": tmp_path / "other.voc"}, "another target vocabulary"),
        (corpus, "the corpus .*other.en .* add --no-skip"),
        ({"optimizer": "sgd"}, "optimizer sgd"),
    ):
        with pytest.raises(UsageError, match=message):
            toy.train(folder, num_batches=8, **changes)
    assert contents(folder) == before
    toy.train(folder, num_batches=8, no_skip=True, moving_average=3, hp={"res_dropout": 0.3}, **corpus)
    assert list(metrics(folder, "Train/loss")) == list(range(1, 9))


def test_a_run_never_starts_over_in_silence(toy, folder, tmp_path):
    for path in folder.glob("checkpoint/state-*"):
        path.write_bytes(b"")
    with pytest.raises(UsageError, match="no older checkpoint is whole"):
        toy.train(folder)
    for path in folder.glob("checkpoint/state-*"):
        path.unlink()
    with pytest.raises(UsageError, match="no state to resume"):
        toy.train(folder)
    (tmp_path / "config.yaml").write_text("seed: 1")
    with pytest.raises(UsageError, match="would overwrite"):
        toy.train(tmp_path)


def test_missing_or_crafted_weights_are_refused(folder, tmp_path):
    np.savez(tmp_path / "pickled.npz", table=np.array([print], object))
    np.savez(tmp_path / "short.npz", **dict(list(weights(folder).items())[1:]))
    for checkpoint, message in (
        ("5", "no checkpoint .*model-5.npz; the run has 2, 4, 6"),
        (tmp_path / "pickled.npz", "not an .npz file of plain arrays"),
        (tmp_path / "short.npz", "encoder/embedding/table is missing"),
    ):
        with pytest.raises(UsageError, match=message):
            tickmt.Translator(folder, checkpoint=checkpoint)


def test_a_new_folder_can_take_over_weights_and_state(toy, begun, tmp_path):
    files = {f"pre_init_{kind}_checkpoint": begun / f"checkpoint/{kind}-4.npz" for kind in ("model", "state")}
    toy.train(tmp_path, num_batches=5, **files)
    assert np.load(tmp_path / "checkpoint/state-5.npz")["optimizer/updates"] == 5
    assert distance(weights(tmp_path), weights(begun, 4)) < 0.002


@pytest.mark.slow
def test_a_schedule_keeps_its_horizon_unless_asked(toy, tmp_path):
    linear = {"decay_policy": "warmup_linear", "decay_steps": 2, "learning_rate": 0.04}
    toy.train(tmp_path, **linear, num_batches=4)
    with pytest.raises(UsageError, match=r"laid out for 4 updates, not for 6 updates; .* --reset-horizon"):
        toy.train(tmp_path, **linear, num_batches=6)
    toy.train(tmp_path, **linear, num_batches=6, reset_horizon=True)
    assert list(metrics(tmp_path, "Train/LearningRate").values()) == pytest.approx([0.02, 0.04, 0.04, 0.02, 0.02, 0.01])


def test_a_folder_of_format_1_translates_and_resumes(nmt, tmp_path, monkeypatch):
    """The fixture must never be made anew: it stands for the folders that users have."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "old"))
    sources, expected = read_lines(Path("dev.en")), np.loadtxt("expected-losses.txt")
    translations = tickmt.Translator("run", precision="float32").translate(sources)
    assert translations == read_lines(Path("expected-translations.txt"))
    assert nmt("train", "--config", "run/config.yaml", "--num-batches", 203)[0] == 0
    losses = metrics(Path("run"), "Train/loss")
    assert [losses[step] for step in (201, 202, 203)] == pytest.approx(expected, rel=1e-3)

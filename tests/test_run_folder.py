"""A run folder does what the command asks, or refuses: new settings, copies, renames, divergence and read errors."""

import errno
import io
import json
import os
import shutil
import signal
import time
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import (
    as_flags,
    distance,
    has_logged,
    metrics,
    mpirun,
    read_lines,
    run,
    start,
    status,
    toy_pairs,
    wait_until,
    weights,
    write_lines,
)

import tickmt
from tickmt.data import selection
from tickmt.errors import TickmtError, UsageError
from tickmt.settings.sources import shipped_configs
from tickmt.train.health import Health

UNRECORDED = Path(__file__).parent / "fixtures/unrecorded-recipe"
SGD = {"optimizer": "sgd", "learning_rate": 0.1, "checkpoint_every_steps": 2}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def config(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


@pytest.fixture(scope="module")
def finished(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    toy.train(folder, **SGD, **toy.dev, num_batches=6)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    """A copy of a finished run of six updates."""
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def resume(toy, folder):
    return lambda **changes: toy.train(folder, **SGD | toy.dev | {"num_batches": 6} | changes)


def test_a_smoke_test_does_not_pass_for_the_real_run(nmt, toy, tmp_path):
    real = toy.settings(tmp_path, config="multi30k")
    del real["num_batches"]
    assert nmt("train", *as_flags(real), "--num-batches", 2, "--translate-dev", "false")[0] == 0
    code, _, log = nmt("train", *as_flags(real))
    assert (code, "laid out for 2 updates or 14 epochs, not for 14 epochs" in log) == (2, True)
    assert config(tmp_path)["num-batches"] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1, "num_batches": 9}, "has --seed 42"),
        ({"learning_rate": 0.5}, r"nothing would be trained with learning-rate 0.5 \(it was 0.1\)"),
        ({"hp": {"res_dropout": 0.3}}, "nothing would be trained with hp res_dropout 0.3"),
        ({"num_batches": 3}, "nothing would be trained with num-batches 3"),
        ({"pre_init_model_checkpoint": "other.npz", "num_batches": 9}, "did not begin with --pre-init-model"),
        ({"dev_src": [], "dev_dst": [], "dev_split": 10, "num_batches": 9}, "give its --dev-src again"),
        ({"resume_from": 3}, "no checkpoint of step 3; give --resume-from one of 2, 4, 6"),
    ],
    ids=range(7),
)
def test_a_setting_that_cannot_take_effect_is_refused_and_changes_no_file(folder, resume, changes, message):
    before = contents(folder)
    with pytest.raises(UsageError, match=message):
        resume(**changes)
    assert contents(folder) == before


def test_an_edit_of_the_runs_own_config_is_noticed(nmt, folder):
    path = folder / "config.yaml"
    path.write_text(path.read_text().replace("learning-rate: 0.1", "learning-rate: 0.2"))
    code, _, log = nmt("train", "--config", path)
    assert (code, "nothing would be trained with learning-rate 0.2" in log) == (2, True)


def test_a_resumed_run_tells_that_other_rules_keep_other_pairs(folder, resume, monkeypatch, tmp_path):
    monkeypatch.setattr(selection, "_faults", lambda lengths, *_: {"by a new rule": lengths[0] == lengths[0].max()})
    assert resume(cache_dir=tmp_path / "new cache").is_finished
    assert [change["setting"] for change in config(folder)["run"]["changes"]] == ["kept examples"]
    assert "Going on with kept examples" in (folder / "train.log").read_text()


@pytest.mark.slow
def test_the_config_tells_when_a_setting_changed(toy, folder, resume):
    assert resume(test_src=toy.dev_src, test_dst=toy.dev_dst).is_finished  # This asks for no training.
    resume(learning_rate=0.2, num_batches=7)
    assert {"step": 6, "setting": "learning-rate", "before": 0.1, "after": 0.2} in config(folder)["run"]["changes"]
    assert metrics(folder, "Train/LearningRate") == {step: 0.2 if step > 6 else 0.1 for step in range(1, 8)}


def test_a_dev_set_is_never_split_off_pairs_that_were_trained_on(toy, tmp_path):
    toy.train(tmp_path, num_batches=1)
    with pytest.raises(UsageError, match="has trained on all pairs but those of --dev-split 0"):
        toy.train(tmp_path, num_batches=2, dev_split=10)


@pytest.mark.slow
def test_the_best_weights_come_back_with_their_metric(folder, resume):
    best = weights(folder, "best")
    resume(num_batches=7, best_metric="accuracy")
    resume(num_batches=8, learning_rate=9)  # One such update spoils the loss.
    assert distance(weights(folder, "best"), best) == 0


def test_the_config_of_a_copy_trains_the_copy(nmt, finished, folder):
    before = contents(finished)
    assert nmt("train", "--config", folder / "config.yaml", "--num-batches", 7)[0] == 0
    assert (status(folder)["step"], contents(finished)) == (7, before)


@pytest.mark.slow
def test_a_renamed_run_keeps_out_of_its_successors_folder(toy, tmp_path):
    folder, renamed = tmp_path / "run", tmp_path / "renamed"
    process = start(toy.command(folder, **toy.dev, num_batches=10**6, score_dev_every=2, checkpoint_every_steps=1))
    wait_until(has_logged(folder), process)
    folder.rename(renamed)
    toy.train(folder, **toy.dev, seed=1)
    before = contents(folder)
    wait_until(has_logged(renamed, len(read_lines(renamed / "metrics.jsonl")) + 6), process)
    process.terminate()
    assert process.wait(30) == 75, process.stderr.read()
    assert contents(folder) == before
    assert distance(weights(renamed, status(renamed)["step"]), weights(renamed, "latest")) == 0


def test_a_run_whose_folder_was_removed_stops(toy, tmp_path):
    (tmp_path / "remover.py").write_text(
        "import shutil, tickmt\n"
        "class Remover(tickmt.Ticker):\n"
        "    def on_started(self, run): shutil.rmtree(run.folder.path)\n"
    )
    with pytest.raises(TickmtError, match="was removed while the run was using it"):
        toy.train(tmp_path / "run", tickers={f"{tmp_path}/remover.py:Remover": None})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("kept", "message"), [("model-best.npz", "no state to resume"), ("", "checkpoints are gone")])
def test_a_slimmed_folder_does_not_start_over(folder, resume, kept, message):
    for path in (folder / "checkpoint").iterdir():
        if path.name != kept:
            path.unlink()
    before = contents(folder)
    with pytest.raises(UsageError, match=message):
        resume()
    assert contents(folder) == before


@pytest.mark.slow
def test_a_killed_run_says_so_and_resumes_from_before_its_best_weights(toy, tmp_path):
    settings = toy.dev | {"score_dev_every": 2, "checkpoint_every_steps": 0}
    process = start(toy.command(tmp_path, **settings, num_batches=10**6))
    wait_until((tmp_path / "checkpoint/model-best.npz").exists, process)
    process.kill()
    process.wait()
    for _ in range(1000):
        if status(tmp_path)["state"] != "running":
            break
        time.sleep(0.01)
    assert (status(tmp_path)["state"], "killed" in status(tmp_path)["reason"]) == ("failed", True)
    assert toy.train(tmp_path, **settings, num_batches=3).is_finished


def test_no_skip_starts_the_data_afresh_only_once(toy, folder, resume, tmp_path):
    corpus = {"train_src": write_lines(tmp_path / "en", read_lines(toy.src)[:-1]), "no_skip": True}
    corpus["train_dst"] = write_lines(tmp_path / "de", read_lines(toy.dst)[:-1])
    unbroken = shutil.copytree(folder, tmp_path / "unbroken")
    toy.train(unbroken, **SGD, **toy.dev, **corpus, num_batches=10)
    for limit in (8, 10):
        resume(**corpus, num_batches=limit)
    assert distance(weights(folder), weights(unbroken)) == 0


@pytest.mark.slow
def test_fewer_ranks_keep_the_size_of_an_update(toy, tmp_path):
    assert run([*mpirun(2), *toy.command(tmp_path / "run", num_batches=1)]).returncode == 0
    toy.train(tmp_path / "run", num_batches=3)
    toy.train(tmp_path / "pairs", num_batches=3, update_batches=2)
    assert metrics(tmp_path / "run", "Train/tokens") == metrics(tmp_path / "pairs", "Train/tokens")


@pytest.mark.slow
@pytest.mark.parametrize("ruinous_rate", [1e30, 30])
def test_a_lower_rate_goes_back_to_the_last_healthy_checkpoint(toy, folder, resume, tmp_path, ruinous_rate):
    """The first rate overflows and fails the run. The second leaves finite weights that are no good."""
    pruning = {"keep_checkpoints_max": 1, "checkpoint_every_steps": 1}
    unharmed = shutil.copytree(folder, tmp_path / "unharmed")
    toy.train(unharmed, **SGD | toy.dev | pruning, num_batches=9)
    try:
        resume(**pruning, learning_rate=ruinous_rate, num_batches=12, score_dev_every=0)
    except TickmtError as error:
        assert "lower the learning rate" in str(error)
    resume(**pruning, num_batches=9)
    assert distance(weights(folder), weights(unharmed)) == 0
    assert metrics(folder, "Train/loss") == metrics(unharmed, "Train/loss")


@pytest.mark.slow
def test_a_run_that_diverged_at_once_starts_again(toy, tmp_path):
    with pytest.raises(TickmtError, match="lower the learning rate"):
        toy.train(tmp_path / "run", **SGD | {"learning_rate": 1e30}, num_batches=20)
    for name in ("run", "clean"):
        toy.train(tmp_path / name, **SGD)
    assert distance(weights(tmp_path / "run"), weights(tmp_path / "clean")) == 0


@pytest.mark.slow
def test_resume_from_goes_back_once_and_keeps_what_it_leaves(finished, folder, resume):
    resume(resume_from=2, learning_rate=0.2, num_batches=5)
    resume(resume_from=2, learning_rate=0.2, num_batches=7)
    assert list(metrics(folder, "Train/LearningRate").values()) == [0.1] * 2 + [0.2] * 5
    assert "Resuming from step 5" in (folder / "train.log").read_text()
    (abandoned,) = folder.glob("checkpoint/abandoned-*")
    for name in ("model-4.npz", "state-6.npz"):
        assert (abandoned / name).read_bytes() == (finished / "checkpoint" / name).read_bytes()
    assert metrics(abandoned) == metrics(finished)


@pytest.mark.parametrize("name", ["model-6.npz", "state-6.npz"])
@pytest.mark.parametrize("good_reads", [0, 1, 5])
def test_a_read_error_is_not_damage(folder, resume, monkeypatch, name, good_reads):
    """A failing disk cannot be had in a test, so the file itself fails once."""
    reads, real_open = [], io.open

    class Flaky(io.BufferedReader):
        def read(self, *size):
            reads.append(size)
            if len(reads) == good_reads + 1:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().read(*size)

    def flaky_open(path, *arguments, **options):
        return Flaky(io.FileIO(path)) if str(path).endswith(name) else real_open(path, *arguments, **options)

    before = contents(folder)
    with monkeypatch.context() as patch, pytest.raises(TickmtError, match=f"cannot read .*{name}: Input/output error"):
        patch.setattr(io, "open", flaky_open)
        resume(num_batches=7)
    assert contents(folder) == before


@pytest.mark.slow
def test_a_signal_that_also_ends_wandbs_helper_still_saves(toy, tmp_path):
    environment = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    folder = tmp_path / "run"
    process = start(toy.command(folder, wandb_project="toy", num_batches=10**6), env=environment)
    wait_until(has_logged(folder), process)
    children = [
        int(pid) for path in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in path.read_text().split()
    ]
    assert any("wandb" in Path(f"/proc/{pid}/cmdline").read_text() for pid in children)
    for pid in children:  # As a scheduler does, which signals every process of the job.
        os.kill(pid, signal.SIGTERM)
    wait_until(has_logged(folder, len(read_lines(folder / "metrics.jsonl")) + 50), process)
    process.terminate()
    assert process.wait(60) == 75, process.stderr.read()
    assert (folder / f"checkpoint/state-{metrics(folder)[-1]['step']}.npz").exists()


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Returns a function after which `default` and `small` are other recipes: keys are changed, added and removed."""

    def upgrade():
        configs = shutil.copytree(shipped_configs()["default"].parent, tmp_path / "next/configs")
        changed = {"hp": {"hid_size": 64, "num_heads": 2}, "optimizer": "adamw", "batch-maker": "packed"}
        for name in ("default", "small"):
            (configs / f"{name}.yaml").write_text(json.dumps(changed))
        files = resources.files
        monkeypatch.setattr(resources, "files", lambda name: configs if name == "tickmt.configs" else files(name))

    return upgrade


@pytest.mark.slow
def test_a_run_keeps_its_recipe_when_the_shipped_config_changes(toy, tmp_path, next_release):
    toy.train(tmp_path / "whole", config="small", num_batches=4)
    toy.train(tmp_path / "parts", config="small", num_batches=2)
    next_release()
    toy.train(tmp_path / "parts", config="small", num_batches=4)
    assert distance(weights(tmp_path / "parts"), weights(tmp_path / "whole")) == 0
    toy.train(tmp_path / "new", config="small", num_batches=1)
    assert config(tmp_path / "new")["optimizer"] == "adamw"


@pytest.mark.slow
def test_a_folder_without_a_recorded_recipe_resumes_with_its_command(nmt, tmp_path, monkeypatch, next_release):
    """The fixture must never be made anew. Its losses are those of the release that began it."""
    monkeypatch.chdir(shutil.copytree(UNRECORDED, tmp_path / "old"))
    next_release()
    for limit in (5, 7):
        code, _, log = nmt(*json.loads(Path("command.json").read_text()), "--num-batches", limit)
        assert code == 0, log
    losses = metrics(Path("run"), "Train/loss")
    assert [losses[step] for step in range(4, 8)] == pytest.approx(np.loadtxt("expected-losses.txt"), rel=1e-4)


def test_a_stored_recipe_names_no_code_and_no_file(toy, folder, resume, tmp_path):
    stored = config(folder)
    crafted = {"tickers": {"no.such.Ticker": {}}, "dump_dir": str(tmp_path / "dump")}
    stored["run"]["recipe"] = {"config": "", "settings": crafted}
    (folder / "config.yaml").write_text(yaml.safe_dump(stored))
    assert resume(num_batches=7).is_finished
    assert not (tmp_path / "dump").exists()


@pytest.mark.slow
def test_going_back_finds_the_checkpoints_that_an_average_needs(toy, tmp_path):
    settings = SGD | {"keep_checkpoints_max": 1, "avg_checkpoint_every": 2}
    for rate, limit in ((0.1, 8), (0.1, 9), (50, 16), (0.1, 20)):
        toy.train(tmp_path, **settings | {"learning_rate": rate}, num_batches=limit)
    assert set(metrics(tmp_path, "Train/LearningRate").values()) == {0.1}


def test_one_easy_batch_does_not_make_the_rest_look_diverged():
    health = Health()
    for step, loss in enumerate([2.0, *[3.5] * 100], 1):
        health.observe(step, loss, is_skipped=False)
    assert not health.is_diverged


@pytest.mark.slow
def test_a_filtered_corpus_gives_no_dev_split_of_pairs_that_were_trained_on(toy, tmp_path):
    toy.train(tmp_path / "run", dev_split=10, num_batches=1)
    files = {"train_src": toy.src, "train_dst": toy.dst}
    filtered = {name: write_lines(tmp_path / name, read_lines(path)[::2]) for name, path in files.items()}
    with pytest.raises(UsageError, match=r"would hold pairs that .* has trained on; give --dev-src"):
        toy.train(tmp_path / "run", **filtered, no_skip=True, dev_split=10)
    grown = zip(files.items(), toy_pairs(50, 7))
    grown = {name: write_lines(tmp_path / name, read_lines(path) + more) for (name, path), more in grown}
    assert toy.train(tmp_path / "run", **grown, no_skip=True, dev_split=10).is_finished


@pytest.mark.slow
def test_models_that_share_their_depths_but_not_num_layers_load_and_resume(nmt, toy, tmp_path):
    hp = {"num_layers": 2, "num_layers_enc": 1, "num_layers_dec": 1}
    toy.train(tmp_path, hp=hp, models={"a": {}, "b": {"hp": {"num_layers": 1}}}, num_batches=1)
    assert nmt("train", "--config", tmp_path / "config.yaml", "--num-batches", 2)[0] == 0
    assert nmt("translate", "--folder", tmp_path, "--input", toy.dev_src)[0] == 0


@pytest.mark.slow
def test_a_moved_fine_tuning_run_resumes_from_its_config(nmt, toy, finished, tmp_path):
    files = {"train_src": toy.src, "train_dst": toy.dst, "compile": "off"}
    for limit in (1, 2):
        tickmt.train_model(tmp_path / "first", init_from=finished, **files, num_batches=limit)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert nmt("train", "--config", moved / "config.yaml", "--num-batches", 3)[0] == 0
    assert status(moved)["step"] == 3


@pytest.mark.slow
def test_an_older_run_that_died_before_its_first_checkpoint_starts_again(nmt, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(UNRECORDED, tmp_path / "old"))
    for name in ("model-3", "state-3", "model-latest"):
        Path(f"run/checkpoint/{name}.npz").unlink()
    command = [*json.loads(Path("command.json").read_text()), "--num-batches", 1, "--translate-dev", "false"]
    assert "no state to resume" in nmt(*command)[2]
    Path("run/status.json").write_text('{"state": "running", "reason": "", "step": null}')
    assert nmt(*command)[0] == 0
    assert Path("run/checkpoint/abandoned-0/model-best.npz").exists()

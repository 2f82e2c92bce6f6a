"""Real mpirun, real mpi4py and real Horovod. Every launch has a time-out."""

import json
import os
import shutil
import signal
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import (
    NMT,
    ROOT,
    distance,
    has_logged,
    metrics,
    mpirun,
    read_lines,
    run,
    start,
    status,
    wait_until,
    weights,
    write_lines,
)

from tickmt.distributed.ranks import launch

pytestmark = pytest.mark.slow

needs_horovod = pytest.mark.skipif(not find_spec("horovod"), reason="needs Horovod: make horovod")
PROVIDERS = ["mpi4py", pytest.param("horovod", marks=needs_horovod)]
# An epoch has seven batches, so its last update leaves some ranks without one.
SGD = {
    "hp": {"res_dropout": 0.2, "attn_dropout": 0.1},
    "optimizer": "sgd",
    "learning_rate": 0.2,
    "precision": "float32",
    "update_batches": 3,
    "num_batches": 30,
    "score_dev_every": 15,
    "checkpoint_every_steps": 15,
}
MISCHIEF = """
import os, signal, time
from dataclasses import dataclass
from tickmt import Ticker

@dataclass
class Mischief(Ticker):
    act: str
    rank: int

    def after_train_batch(self, run):
        if run.ranks.rank == self.rank and run.clock.step == 2:
            if self.act == "dawdle":
                return time.sleep(5)
            (run.folder.path / "moment").write_text(str(time.time()))
            if self.act == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("the " + "cause")
"""
LAGGARD = """
import time
from tickmt import Ticker

class Laggard(Ticker):
    '''Rank 1 sleeps for twice as long as the updates have taken, so that no load on the machine can hide it.'''

    def after_train_batch(self, run):
        if run.clock.step == 1:
            self.began = time.monotonic()
        if run.clock.step == 23 and run.ranks.rank == 1:
            time.sleep(2 * (time.monotonic() - self.began))
"""


def mischief(tmp_path, act, rank):
    (tmp_path / "mischief.py").write_text(MISCHIEF)
    return {"tickers": {f"{tmp_path}/mischief.py:Mischief": {"act": act, "rank": rank}}}


def train(toy, ranks, folder, **settings):
    result = run([*mpirun(ranks), *toy.command(folder, **settings)])
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def one_rank(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    toy.train(folder, **SGD, **toy.dev)
    assert distance(weights(folder), weights(folder, 15)) > 0.02
    return folder


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_train_the_model_of_one_process(toy, one_rank, tmp_path, provider, ranks):
    log = train(toy, ranks, tmp_path, **SGD, **toy.dev, mpi_provider=provider)
    assert log.count(f"{ranks} processes sum their gradients through {provider}") == 1
    print("distance", distance(weights(tmp_path), weights(one_rank)))
    assert distance(weights(tmp_path), weights(one_rank)) < 1e-4
    assert metrics(tmp_path, "Dev/loss") == pytest.approx(metrics(one_rank, "Dev/loss"), abs=1e-4)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_lanes_accumulation_muon_16_bits_and_lack_of_memory_on_three_ranks(provider):
    result = run([*mpirun(3), sys.executable, "-m", "mpi4py", ROOT / "tests/parallel_checks.py", provider])
    assert (result.returncode, result.stdout.count("checked")) == (0, 3), result.stderr


@needs_horovod
def test_the_gpu_form_compiles_on_two_ranks_and_tells_of_a_slow_one(toy, tmp_path):
    settings = SGD | {"optimizer": "muon", "learning_rate": 0.01, "update_batches": 2, "num_batches": 24}
    # The keys' biases have only rounding errors for a gradient, which Adam would magnify.
    settings["hp"] = SGD["hp"] | {"dense_bias": False}
    toy.train(tmp_path / "one", **settings)
    settings |= {"compile": "step", "mpi_provider": "horovod", "time_every_steps": 24}
    (tmp_path / "laggard.py").write_text(LAGGARD)
    log = train(toy, 2, tmp_path / "two", **settings, tickers={f"{tmp_path}/laggard.py:Laggard": None})
    assert "XLA for the whole step" in log
    assert distance(weights(tmp_path / "two"), weights(tmp_path / "one")) < 1e-4
    shares = {tag: share for tag, share in metrics(tmp_path / "two")[-1].items() if "waiting" in tag}
    assert len(shares) == 3
    assert max(shares, key=shares.get) == "Time/waiting_for_slowest_rank"
    assert "the slowest rank, mostly rank 1" in " ".join(log.split())


def test_two_ranks_resume_exactly_in_the_gpu_form_with_bfloat16_and_a_sampled_softmax(toy, tmp_path):
    settings = {"optimizer": "muon", "precision": "bfloat16", "num_batches": 6, "checkpoint_every_steps": 3}
    settings |= {"compile": "step", "problem_opts": {"softmax_words": 12}}
    train(toy, 2, tmp_path, **settings)
    unbroken = weights(tmp_path)
    assert "bits" not in train(toy, 2, tmp_path, **settings, resume_from=3)
    assert distance(weights(tmp_path), unbroken) == 0 < distance(weights(tmp_path, 3), unbroken)


def test_a_run_resumes_on_other_numbers_of_ranks_and_only_rank_0_needs_files(toy, one_rank, tmp_path):
    train(toy, 2, tmp_path / "run", **SGD | {"num_batches": 14})
    toy.train(shutil.copytree(tmp_path / "run", tmp_path / "on 1"), **SGD)
    (tmp_path / "elsewhere").mkdir()
    files = {"train_src": toy.src, "train_dst": toy.dst, "ivoc": toy.voc, "ovoc": toy.voc, **toy.dev}
    command = toy.command(
        "run", **SGD, **{name: Path(shutil.copy(path, tmp_path)).name for name, path in files.items()}
    )
    places = ["-np", 1, "--wdir", tmp_path, *command, ":", "-np", 2, "--wdir", tmp_path / "elsewhere", *command]
    result = run([*mpirun(), *places])
    assert result.returncode == 0, result.stderr
    assert not list((tmp_path / "elsewhere").iterdir())
    for folder in ("on 1", "run"):
        print("distance", distance(weights(tmp_path / folder), weights(one_rank)))
        assert distance(weights(tmp_path / folder), weights(one_rank)) < 1e-4


@pytest.mark.parametrize(
    ("changes", "tolerance"),
    [({"mpi_provider": "mpi4py"}, 1e-5), pytest.param({"fp16_compression": True}, 2e-3, marks=needs_horovod)],
    ids=str,
)
def test_ranks_with_3_and_30_tokens_give_the_gradient_of_the_joint_batch(toy, tmp_path, changes, tolerance):
    corpus = {
        "train_src": write_lines(tmp_path / "src", ["one two", "three " * 29]),
        "train_dst": write_lines(tmp_path / "dst", ["eins zwei", "drei " * 29]),
    }
    settings = corpus | {"optimizer": "sgd", "learning_rate": 1, "precision": "float32", "num_batches": 1}
    toy.train(tmp_path / "joint", **settings, batch_maker="simple", batch_size=2)
    train(toy, 2, tmp_path / "apart", **settings, batch_maker="single_example", **changes)
    assert metrics(tmp_path / "apart", "Train/tokens") == {1: 33}
    assert distance(weights(tmp_path / "apart"), weights(tmp_path / "joint")) < tolerance


def test_odd_batches_one_dev_sentence_a_slow_rank_and_early_stopping(toy, tmp_path):
    dev = {"dev_src": [write_lines(tmp_path / "en", ["one two six"]), toy.dev_src]}
    dev["dev_dst"] = [write_lines(tmp_path / "de", ["acht acht acht acht"]), toy.dev_dst]
    settings = dev | {"batch_maker": "simple", "batch_size": 80, "update_batches": 2, "num_batches": 200}
    settings |= {
        "optimizer": "sgd",
        "learning_rate": 0.3,
        "precision": "float32",
        "patience": 2,
        "best_metric": "Dev/loss",
    }
    settings |= {"score_dev_every": "1 epoch", "translate_dev": True, "dev_batch_len": 40, "decay_after_batches": 3}
    toy.train(tmp_path / "one", **settings)
    log = train(toy, 2, tmp_path / "two", **settings, **mischief(tmp_path, "dawdle", 0))
    assert "Went back" in log
    assert "no better Dev/loss" in status(tmp_path / "two")["reason"]
    assert metrics(tmp_path / "two", "Train/tokens")[3] == sum(len(line.split()) + 1 for line in read_lines(toy.dst))
    for tag in ("Train/tokens", "Dev/loss", "Dev1/loss", "Dev/chrF", "Dev1/chrF"):
        assert metrics(tmp_path / "two", tag) == pytest.approx(metrics(tmp_path / "one", tag), abs=1e-3)


@pytest.mark.parametrize(
    ("act", "rank", "provider"),
    [("raise", 0, "mpi4py"), *(pytest.param(act, 1, "horovod", marks=needs_horovod) for act in ("raise", "die"))],
)
def test_one_failing_rank_ends_the_job(toy, tmp_path, act, rank, provider):
    command = toy.command(tmp_path, num_batches=10**6, mpi_provider=provider, **mischief(tmp_path, act, rank))
    result = run([*mpirun(2), *command])
    assert result.returncode not in (0, 75)
    assert time.time() - float((tmp_path / "moment").read_text()) < 30
    assert result.stderr.count("the cause" if act == "raise" else "signal 9") == 1, result.stderr


def test_a_failing_rank_ends_a_python_program_too(toy, tmp_path):
    settings = json.dumps(toy.settings(tmp_path, num_batches=10**6, **mischief(tmp_path, "raise", 1)), default=str)
    program = "import json, sys, tickmt; tickmt.train_model(**json.loads(sys.argv[1]))"
    result = run([*mpirun(2), sys.executable, "-c", program, settings])
    assert (result.returncode, result.stderr.count("the cause")) == (1, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_src": "nowhere"}, "cannot read nowhere"),
        ({"batch_length": 1}, "unknown setting"),
        ({"mpi_provider": "dummy"}, "dummy is for a single process"),
    ],
)
def test_a_refusal_is_printed_once(toy, tmp_path, changes, message):
    result = run([*mpirun(2), *toy.command(tmp_path, **changes)], timeout=30)
    assert (result.returncode, result.stderr.count(message)) == (2, 1), result.stderr


def test_without_a_provider_there_are_never_separate_runs(toy, tmp_path):
    without = "import sys; sys.modules['mpi4py'] = None; from tickmt.cli.main import main; main()"
    result = run([*mpirun(2), sys.executable, "-c", without, "train", *toy.flags(tmp_path / "run")], timeout=30)
    assert (result.returncode, result.stderr.count("mpi4py is not installed")) == (2, 1)
    # What MPICH's launcher leaves for an Open MPI that does not understand it.
    result = run(toy.command(tmp_path / "run"), timeout=30, env=os.environ | {"PMI_RANK": "0", "PMI_SIZE": "2"})
    assert (result.returncode, "must come from the same MPI library" in result.stderr) == (2, True)
    assert not (tmp_path / "run").exists()


def test_sigusr1_to_mpirun_saves_and_exits_75(toy, tmp_path):
    process = start([*mpirun(2), *toy.command(tmp_path, num_batches=10**6)])
    wait_until(has_logged(tmp_path), process)
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == 75
    assert status(tmp_path)["reason"] == "received SIGUSR1"
    assert (tmp_path / f"checkpoint/state-{metrics(tmp_path)[-1]['step']}.npz").exists()


@pytest.mark.parametrize("command", ["translate", "score", "evaluate"])
def test_ranks_use_a_model_as_one_process_does(nmt, toy, trained, command):
    files = ["--input", toy.src] if command == "translate" else ["--src", toy.src, "--dst", toy.dst]
    flags = [command, "--folder", trained, "--batch-size", 7, *files]
    result = run([*mpirun(2), *NMT, *flags])
    assert result.returncode == 0, result.stderr
    shared, alone = (text.partition('"speed"')[0] for text in (result.stdout, nmt(*flags)[1]))
    assert shared == alone != ""


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            {
                "OMPI_COMM_WORLD_RANK": "3",
                "OMPI_COMM_WORLD_SIZE": "8",
                "SLURM_PROCID": "1",
                "SLURM_STEP_NUM_TASKS": "2",
            },
            (3, 8),
        ),
        ({"PMI_RANK": "1", "PMI_SIZE": "4"}, (1, 4)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, (1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),  # A batch script, without srun.
    ],
)
def test_launchers_are_recognised(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert launch() == expected


@needs_horovod
def test_doctor_reports_each_rank_and_its_share_of_the_cores():
    result = run([*mpirun(2), *NMT, "doctor", "--device", "/cpu:0"])
    assert result.returncode == 0, result.stderr
    for fact in (f" {max(1, len(os.sched_getaffinity(0)) // 2)} CPU core", "Open MPI", "NCCL", "GPUs seen"):
        assert result.stdout.count(fact) == 2
    assert result.stdout.count("Gbit/s from each rank, through") == 1

"""The shipped job script under real Slurm, with two nodes and a rank on each. Tests wait for events, not for times."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import NMT, ROOT, distance, metrics, run, status, wait_until, weights

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("sbatch"), reason="needs root and Slurm: see .ci/run"),
]

PATIENCE = 600  # Seconds after which an event is given up on.
SETTINGS = {"hp": {"res_dropout": 0.2}, "num_batches": 16, "summary_every_steps": 1}
WAITER = """
import ctypes, signal, time
from dataclasses import dataclass
from tickmt import Ticker

@dataclass
class Waiter(Ticker):
    '''Before each of the updates in `steps`, the ranks say that they are there, and wait for a signal.'''

    steps: list
    slow_rank: int = -1

    def __post_init__(self):
        if 0 in self.steps:
            print("Waiting at step 0", flush=True)
            while True:
                time.sleep(0.1)

    def on_started(self, run):
        if run.ranks.rank == self.slow_rank:  # The process then lingers after MPI and Python have both ended.
            libc = ctypes.CDLL("libc.so.6")
            libc["__cxa_atexit"](libc.sleep, 3, None)

    def before_train_batch(self, run):
        if run.clock.step + 1 in self.steps:
            print(f"Waiting at step {run.clock.step + 1}", flush=True)
            stopper = run.tickers_by_key()["SignalStopper"]
            while not stopper.received:
                time.sleep(0.1)
            if run.ranks.rank == self.slow_rank:
                time.sleep(3)
"""

FAILING_WANDB = """
import json, os, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tickmt import Ticker

RUN = {"id": "1", "name": "run", "displayName": "run", "project": {"id": "1", "name": "toy", "entity": {"name": "me"}}}
ANSWER = {"viewer": {"id": "1", "entity": "me"}, "model": None, "upsertBucket": {"bucket": RUN, "inserted": True}}

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        is_upload = b"createRunFiles" in self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(503 if is_upload or os.path.exists("down") else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": ANSWER}).encode())

class FailingWandb(Ticker):
    '''Stands in for W&B's server, which takes no files and goes down for good at the first update.'''

    def __init__(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(WANDB_MODE="online", WANDB_BASE_URL=address, WANDB_API_KEY="0" * 40)

    def after_train_batch(self, run):
        open("down", "w").close()
"""


class Cluster:
    """Runs commands in the network of scripts/two-node-slurm.sh, which lasts until `process` loses its input."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "waiter.py").write_text(WAITER)
        (folder / "nmt").write_text(f'#!/bin/sh\nexec {shlex.join(NMT)} "$@"\n')
        (folder / "nmt").chmod(0o755)
        self.process = subprocess.Popen(
            [ROOT / "scripts/two-node-slurm.sh", "sh", "-c", 'echo "$SLURM_CONF"; exec cat'],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        config = self.process.stdout.readline().strip()
        assert config, self.process.stderr.read()
        self.environment = os.environ | {
            "SLURM_CONF": config,
            "PATH": os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(folder),
            "WANDB_MODE": "offline",
            "WANDB_ERROR_REPORTING": "false",
        }

    def run(self, *command, **options):
        spaces = f"/proc/{self.process.pid}/ns"
        enter = ["nsenter", f"--target={self.process.pid}", "--net", "--uts", "--ipc", "--mount"]
        enter += [f"--pid={spaces}/pid_for_children", f"--wd={self.folder}"]
        return run([*enter, *command], PATIENCE, env=self.environment, **options)

    def output(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def preempt_all(self, grace_seconds):
        self.output("scontrol", "update", "PartitionName=spare", f"GraceTime={grace_seconds}")
        self.output("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")


class Job:
    """A run of the shipped job script, whose ranks wait for a signal at each of the `steps`."""

    def __init__(self, cluster, toy, folder, steps=(), slow_rank=-1, **settings):
        self.cluster = cluster
        self.folder = folder
        self._log = folder.with_suffix(".log")
        self._log.touch()
        tickers = {f"{cluster.folder}/waiter.py:Waiter": {"steps": list(steps), "slow_rank": slow_rank}}
        resources = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=2", "--time=60", f"--output={self._log}"]
        flags = toy.flags(folder, **SETTINGS, **settings, tickers=tickers)
        self.id = cluster.output("sbatch", "--parsable", *resources, ROOT / "scripts/train.sbatch", *flags)

    @property
    def log(self):
        return self._log.read_text()

    def __getitem__(self, name):
        return re.search(rf"\b{name}=(\S+)", self.cluster.output("scontrol", "show", "job", self.id))[1]

    @property
    def has_ended(self):
        return self["JobState"] not in ("PENDING", "RUNNING", "COMPLETING")

    def wait_until(self, condition):
        """Also returns if the job ends, so that the assertions that follow can show why."""
        wait_until(lambda: condition() or self.has_ended, self.cluster.process, PATIENCE, pause=0.5)

    def wait_for_step(self, step):
        self.wait_until(lambda: self.log.count(f"Waiting at step {step}") == 2)
        assert self["JobState"] == "RUNNING", self.log

    def wait_for_restart(self, number):
        self.wait_until(lambda: self["Restarts"] == str(number) and self["JobState"] != "COMPLETING")
        assert self["Restarts"] == str(number), self.log

    def ending(self):
        self.wait_until(lambda: False)
        return self["JobState"], int(self["Restarts"])

    def set_time_limit(self, minutes):
        self.cluster.output("scontrol", "update", f"JobId={self.id}", f"TimeLimit={minutes}")


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.process.communicate(timeout=PATIENCE)


def test_time_limits_and_preemptions_requeue_a_job_that_ends_on_the_unbroken_weights(cluster, toy, tmp_path):
    plain = Job(cluster, toy, tmp_path / "plain", steps=[3, 6, 9])
    troubled = Job(cluster, toy, tmp_path / "troubled", steps=[3, 6, 9], slow_rank=1, wandb_project="toy")
    jobs = [plain, troubled]

    for job in jobs:
        job.wait_for_step(3)
    assert "CPUs=4 Tasks=2" in cluster.output("scontrol", "show", "step", f"{plain.id}.0")
    unbroken = Job(cluster, toy, tmp_path / "unbroken")
    for job in jobs:  # One at a time, or a job could start again with the short limit while the other is awaited.
        hours, minutes, _ = map(int, job["RunTime"].split(":"))
        job.set_time_limit(60 * hours + minutes + 5)  # The warning is then due.
        job.wait_for_restart(1)
        job.set_time_limit(60)
    assert unbroken.ending() == ("COMPLETED", 0), unbroken.log

    for restarts, step, grace_seconds in ((2, 6, PATIENCE), (3, 9, 0)):
        for job in jobs:
            job.wait_for_step(step)
        cluster.preempt_all(grace_seconds)
        for job in jobs:
            job.wait_for_restart(restarts)

    for job in jobs:
        assert job.ending() == ("COMPLETED", 3), job.log
        assert re.findall(r"Resuming from step (\d+)", job.log) == ["3", "6", "9"]
        assert re.findall(r"Stopped: received (\w+)", job.log) == ["SIGUSR1", "SIGTERM", "SIGTERM"]
        assert job.log.count("2 processes sum their gradients") == 4
        assert distance(weights(job.folder), weights(unbroken.folder)) == 0
        assert metrics(job.folder, "Train/loss") == metrics(unbroken.folder, "Train/loss")
    assert len(list(troubled.folder.glob("wandb/offline-run-*"))) == 4


def test_a_job_that_is_cancelled_or_refused_stays_so_but_one_signalled_as_it_starts_comes_back(cluster, toy, tmp_path):
    cancelled = Job(cluster, toy, tmp_path / "cancelled", steps=[3])
    refused = Job(cluster, toy, tmp_path / "refused", train_src="nowhere")
    starting = Job(cluster, toy, tmp_path / "starting", steps=[0])

    cancelled.wait_for_step(3)
    cluster.output("scancel", cancelled.id)
    starting.wait_for_step(0)
    cluster.output("scancel", "--signal=USR1", starting.id)
    starting.wait_for_restart(1)
    assert cancelled.ending() == ("CANCELLED", 0)
    assert status(cancelled.folder) == {"state": "stopped", "reason": "received SIGTERM", "step": 3}
    assert refused.ending() == ("FAILED", 0)
    assert (refused["ExitCode"], refused.log.count("cannot read nowhere")) == ("2:0", 1)


def test_a_wandb_server_that_goes_down_neither_holds_a_launch_nor_fails_the_next(cluster, toy, tmp_path):
    (tmp_path / "failing_wandb.py").write_text(FAILING_WANDB)
    settings = {"wandb_project": "toy", "tickers": {"failing_wandb.py:FailingWandb": None}}
    for updates, impatience in ((2, "WANDB_FINISH_TIMEOUT=2"), (4, "WANDB_INIT_TIMEOUT=2")):
        command = toy.command(tmp_path / "run", **settings, num_batches=updates)
        result = cluster.run("srun", "env", impatience, *command)
        assert (result.returncode, status(tmp_path / "run")["step"]) == (0, updates), result.stderr
        assert ("goes on without Weights & Biases" in result.stderr) == (updates == 4), result.stderr


@pytest.mark.parametrize(
    ("command", "remedy"), [("train --folder run", "give srun --mpi=pmix"), ("mkvoc", "with srun --ntasks 1")]
)
def test_plain_srun_is_told_the_remedy(cluster, command, remedy):
    result = cluster.run("srun", "--nodes=2", "nmt", *command.split())
    assert (result.returncode, remedy in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("mpi", ["none", "pmi2", "pmix"])
def test_a_command_in_sruns_shell_is_one_process_unless_srun_starts_it_again(cluster, toy, tmp_path, mpi):
    count = "from tickmt.distributed.ranks import connect; print('sees', connect().size)"
    (tmp_path / "count.sh").write_text(f"python -c {shlex.quote(count)}; exit")  # The rank is this shell's child.
    mkvoc = f"nmt mkvoc --text {toy.src} --n-words 20 --outvoc words.voc"
    typed = f"{mkvoc}; srun --overlap --mpi=pmix sh count.sh; exit\n"
    shell = f"srun --nodes=2 --mpi={mpi} --pty bash --norc"
    result = cluster.run("script", "--quiet", "--command", shell, "/dev/null", input=typed)
    assert (tmp_path / "words.voc").exists(), result.stdout
    assert result.stdout.count("sees 2") == 2, result.stdout

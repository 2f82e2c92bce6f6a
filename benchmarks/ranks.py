"""Two ranks on a core each against one rank on one core, and how fast rank 0 forms and deals batches."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import MULTI30K, NMT, compare, corpus_flags, generated_corpus, logged, run

from tickmt.data.packing import FewShapes, lay_out
from tickmt.data.stream import Position
from tickmt.distributed.dealing import RoundRobinIterator
from tickmt.distributed.ranks import connect
from tickmt.settings.sources import parse_flags
from tickmt.settings.training import Settings
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare

MPIRUN = [Path(sys.executable).with_name("mpirun"), *["--allow-run-as-root"] * (os.geteuid() == 0), "--bind-to", "core"]
WARM_UP, TIMED = 4, 18
GPU_BATCH, GPUS, DEALT_UPDATES = 24_000, 8, 1500


def training(ranks: int, provider: str) -> tuple[float, float]:
    """Each rank takes one batch for each update.

    The median update counts: a few one-off compilations would decide the mean of so short a run, either way.
    """
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "--config",
            "multi30k-tiny",
            "--folder",
            folder,
            *corpus_flags(MULTI30K / "train.en", MULTI30K / "train.de"),
        ]
        flags += ["--update-batches", ranks, "--mpi-provider", provider, "--batch-maker", "packed", "--dev-split", 0]
        finished = run(
            [*MPIRUN, "-np", ranks, *NMT, "train", *flags, "--num-batches", WARM_UP + TIMED, "--time-every-steps", 1]
        )
        speeds = [record["Time/tokens_per_second"] for record in logged(Path(folder))[WARM_UP:]]
        return statistics.median(speeds), finished.peak_mb


def dev_loss(ranks: int, seed: int, epochs: int, *more_flags: str) -> float:
    """Returns the last dev loss of a narrow `multi30k` model, with two batches in each update."""
    hp = {"hid_size": 64, "ff_size": 128, "num_layers_enc": 1, "num_layers_dec": 1}
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--config", "multi30k", "--hp", hp, "--folder", folder, "--seed", seed, "--epochs", epochs]
        flags += [*corpus_flags(MULTI30K / "train.en", MULTI30K / "train.de"), "--translate-dev", "false"]
        flags += ["--dev-src", MULTI30K / "valid.en", "--dev-dst", MULTI30K / "valid.de"]
        launcher = [*MPIRUN[:-1], "none", "--oversubscribe", "-np", ranks]
        run([*launcher, *NMT, "train", *flags, "--batch-len", 1000, "--update-batches", 2, *more_flags])
        return [record["Dev/loss"] for record in logged(Path(folder)) if "Dev/loss" in record][-1]


def deal(maker: str) -> None:
    """Runs under mpirun, with no model. The time includes forming the first buffer, and several epochs."""
    ranks, stream = connect(), None
    if ranks.is_master:
        flags = [*corpus_flags(*generated_corpus(1_000_000, 5, 45)), "--batch-len", GPU_BATCH, "--batch-maker", maker]
        stream = prepare(configure(parse_flags(Settings, list(map(str, flags)), "train", ""))).stream
    ranks.broadcast(None)
    started = time.monotonic()
    updates = RoundRobinIterator(ranks, stream, Position(), GPUS, lambda batch: batch)
    tokens = sum(next(updates).tokens for _ in range(DEALT_UPDATES))
    seconds = time.monotonic() - started
    samples = [batch for _ in range(10) for batch in next(updates).batches]
    started = time.monotonic()
    for batch in samples:
        lay_out(batch, FewShapes(GPU_BATCH))
    if ranks.is_master:
        each = 1000 * (time.monotonic() - started) / len(samples)
        print(
            f"{maker}: rank 0 deals {tokens / seconds:,.0f} target tokens/s; a rank lays a batch out in {each:.1f} ms"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dev-loss", type=int, metavar="EPOCHS", help="compare dev losses instead of speeds")
    parser.add_argument("--deal", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.deal:
        deal(args.deal)
    elif args.dev_loss:
        for ranks, seed, *flags in ((1, 1), (1, 2), (1, 3), (2, 1), (2, 1, "--fp16-compression")):
            loss = dev_loss(ranks, seed, args.dev_loss, *flags)
            print(f"{ranks} rank(s), seed {seed}", *flags, f"- dev loss {loss:.4f}", flush=True)
    else:
        for name in ("adaptive_windowed", "packed"):
            print(run([*MPIRUN, "-np", 2, sys.executable, __file__, "--deal", name]).output.strip(), flush=True)
        pairs = {f"2 ranks, {provider}": partial(training, 2, provider) for provider in ("horovod", "mpi4py")}
        compare(pairs | {"1 rank": partial(training, 1, "dummy")}, args.rounds)

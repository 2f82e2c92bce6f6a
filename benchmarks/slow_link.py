"""Two ranks on a core each, joined by a link on which summing the gradients in float32 takes as long as an update.

It needs root and iproute2. The hosts are two network namespaces, and `tc` slows the veth pair between them.
PyTorch's DDP gets a link that is slowed to the same ratio for its own model. A contender whose name ends in -16 sends
float16 even where it computes in float32.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml
from common import ROOT, corpus_flags, generated_corpus, link_package, logged, run

OURS = ["horovod", "horovod-16", "mpi4py", "mpi4py-16", "before"]
THEIRS = ["ddp", "ddp-16"]
WARM_UP = 2
ADDRESSES = ("10.77.0.1", "10.77.0.2")
CORES = sorted(os.sched_getaffinity(0))
PAYLOAD_SHARE = 1448 / 1514  # The rest of an Ethernet frame is headers.
WORDS = 10_000  # This is the size of Multi30k's joint vocabulary.
SENTENCE = 16  # All sentences are random and of this length, so that only the first update compiles.


class Hosts:
    """Two network namespaces with these `names`, each with one core."""

    def __init__(self, names: list[str], folder: Path) -> None:
        self.names = names
        self.agent = folder / "enter"  # mpirun calls this in the place of ssh.
        self.agent.write_text(
            f'#!/bin/sh\nwhile [ "$1" != {ADDRESSES[1]} ]; do shift; done; shift\n'
            f'exec {" ".join(self.on(1))} unshare --uts sh -c "hostname second && $*"\n'
        )
        self.agent.chmod(0o700)

    def on(self, host: int) -> list[str]:
        """Returns the words that run a command on that host and its core."""
        return ["ip", "netns", "exec", self.names[host], "taskset", "-c", str(CORES[host % len(CORES)])]

    def mpirun(self, ranks: int) -> list[object]:
        """Returns the words that start one or two ranks, which talk TCP."""
        launcher = [Path(sys.executable).with_name("mpirun"), "--allow-run-as-root", "--bind-to", "none"]
        hosts = ["-np", ranks, "--host", ",".join(ADDRESSES[:ranks]), "--prtemca", "plm_ssh_agent", self.agent]
        return [*self.on(0), *launcher, *hosts, "--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]

    @contextmanager
    def slowed(self, bytes_per_second: float) -> Iterator[None]:
        """Lets the link carry only so much payload in each direction."""
        limit = ["rate", f"{8 * bytes_per_second / PAYLOAD_SHARE:.0f}bit", "burst", "128kb", "latency", "50ms"]
        for name in self.names:
            run(["tc", "-n", name, "qdisc", "add", "dev", "wire", "root", "tbf", *limit])
        yield
        for name in self.names:
            run(["tc", "-n", name, "qdisc", "delete", "dev", "wire", "root"])


@contextmanager
def two_hosts() -> Iterator[Hosts]:
    """Makes the namespaces and their link, and removes them afterwards."""
    names = [f"tickmt-{letter}-{os.getpid()}" for letter in "ab"]
    try:
        for name in names:
            run(["ip", "netns", "add", name])
        run(["ip", "link", "add", "wire", "netns", names[0], "type", "veth", "peer", "name", "wire", "netns", names[1]])
        for name, address in zip(names, ADDRESSES):
            run(["ip", "-n", name, "address", "add", f"{address}/24", "dev", "wire"])
            for device in ("wire", "lo"):
                run(["ip", "-n", name, "link", "set", device, "up"])
        with tempfile.TemporaryDirectory() as folder:
            yield Hosts(names, Path(folder))
    finally:
        for name in names:
            run(["ip", "netns", "delete", name])


def hyperparameters(width: int) -> dict:
    """Returns the hyperparameters of `base`, at that width."""
    base = yaml.safe_load((ROOT / "configs/base.yaml").read_text())["hp"]
    return base | {"hid_size": width, "ff_size": width * 11 // 4, "num_heads": width // 64}


def ours(hosts: Hosts, args: argparse.Namespace, ranks: int, name: str) -> dict:
    """Trains with the provider `name`, or with the other checkout, and returns the medians over the timed updates."""
    provider, _, bits = name.partition("-")
    code = args.before.resolve() if provider == "before" else ROOT
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "run"
        flags = ["--config", "base", "--hp", hyperparameters(args.width), "--batch-len", args.batch_len]
        flags += ["--folder", folder, *corpus_flags(*generated_corpus(20_000, SENTENCE, SENTENCE), WORDS)]
        flags += ["--num-batches", WARM_UP + args.updates, "--time-every-steps", 1, "--dev-split", 0]
        flags += ["--tickers", {f"{ROOT}/benchmarks/optimizer_clock.py:OptimizerClock": {}}]
        if provider != "before":
            flags += ["--mpi-provider", provider]
        if bits:
            flags += ["--fp16-compression"]
        python_path = link_package(code, Path(temporary))
        launcher = [*hosts.mpirun(ranks), "-x", f"PYTHONPATH={python_path}"]
        finished = run([*launcher, sys.executable, code / "nmt.py", "train", *flags])
        records = [record for record in logged(folder)[WARM_UP:] if "Time/tokens_per_second" in record]
        totals = [record["Train/tokens"] for record in logged(folder)[WARM_UP - 1 :] if "Train/tokens" in record]
        with np.load(folder / "checkpoint/model-final.npz") as weights:
            size = sum(array.size for array in weights.values() if array.dtype == np.float32)
    result = {tag[5:]: statistics.median(x[tag] for x in records) for tag in records[0] if tag.startswith("Time/")}
    tokens = statistics.median(np.diff(totals))
    notes = [line.split(maxsplit=1)[1] for line in finished.output.splitlines() if "Muon" in line or "16 bits" in line]
    return result | {"seconds": tokens / result["tokens_per_second"], "weights": size, "notes": notes}


def theirs(hosts: Hosts, args: argparse.Namespace, ranks: int, name: str) -> dict:
    """Trains PyTorch's model, and returns the median over the timed updates."""
    flags = ["--width", args.width, "--batch-len", args.batch_len, "--updates", args.updates, "--torch-rank", name]
    environment = ["env", f"MASTER_ADDR={ADDRESSES[0]}", "MASTER_PORT=29500", "GLOO_SOCKET_IFNAME=wire"]
    output = run([*hosts.mpirun(ranks), *environment, sys.executable, __file__, *flags]).output
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def torch_rank(args: argparse.Namespace) -> None:
    """Runs under mpirun as one rank of DDP over gloo, with AdamW and in float32. Rank 0 prints the result."""
    import torch
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
    from torch_baseline import Transformer

    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    model = Transformer(hyperparameters(args.width), WORDS, SENTENCE)
    if ranks > 1:
        torch.distributed.init_process_group("gloo", rank=rank, world_size=ranks)
        # DDP's buckets have 25 MB, which suits a width of 512. A narrower model gets as many, but smaller ones.
        model = torch.nn.parallel.DistributedDataParallel(
            model, bucket_cap_mb=25 * (args.width / 512) ** 2, broadcast_buffers=False, gradient_as_bucket_view=True
        )
        if args.torch_rank == "ddp-16":
            model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    cells = torch.arange(args.batch_len).reshape(-1, 4 * SENTENCE)
    seconds = []
    for _ in range(WARM_UP + args.updates):
        sides = [
            torch.stack([torch.randint(WORDS, cells.shape), cells % SENTENCE, cells // SENTENCE + 1]) for _ in "st"
        ]
        began = time.monotonic()
        model(*sides).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.monotonic() - began)
    if rank == 0:
        median = statistics.median(seconds[WARM_UP:])
        size = sum(weight.numel() for weight in model.parameters())
        print(json.dumps({"tokens_per_second": ranks * args.batch_len / median, "seconds": median, "weights": size}))


def report(name: str, result: dict, alone: dict) -> None:
    """Prints a run's speed, its share of twice the speed of one rank `alone`, and what it waited for."""
    speed = result["tokens_per_second"]
    items = [f"{name}: {speed:,.0f} tokens/s", f"{result['seconds']:.2f} s an update"]
    if "optimizer_seconds" in result:
        items.append(f"{result['optimizer_seconds']:.2f} s in the optimizer")
        items.append(f"{result['optimizer_cpu_seconds']:.2f} s of the processor's there")
    if result is not alone:
        items.append(f"{speed / (2 * alone['tokens_per_second']):.1%} of twice one rank")
        items += [f"{tag} {share:.1%}" for tag, share in result.items() if tag.startswith("waiting")]
    print("; ".join([*items, *result.get("notes", [])]), flush=True)


def compare_links(hosts: Hosts, args: argparse.Namespace, measure, slow: list[str], fast: list[str]) -> None:
    """Has `measure` time one rank, and then two ranks of each contender on the `slow` link and on the `fast` one."""
    if not slow + fast:
        return
    alone = measure(hosts, args, 1, "dummy")
    report(f"one rank, {alone['weights']:,} weights", alone, alone)
    # In a sum between two ranks, each sends as many bytes as its gradients have.
    rate = 4 * alone["weights"] / alone["seconds"]
    with hosts.slowed(rate):
        for name in slow:
            report(f"{name}, {8 * rate / 1e6:.0f} Mbit/s", measure(hosts, args, 2, name), alone)
    for name in fast:
        report(f"{name}, unslowed", measure(hosts, args, 2, name), alone)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in OURS + THEIRS if name != "before"]
    contenders = {"nargs": "*", "choices": OURS + THEIRS, "default": usual}
    parser.add_argument("--slow", **contenders, help="what to run on the slowed link")
    parser.add_argument("--fast", **contenders, help="what to run on the unslowed link")
    parser.add_argument("--before", type=Path, help="the checkout of another version, for the contender of that name")
    parser.add_argument("--width", type=int, default=192, help="base has 512")
    parser.add_argument("--batch-len", type=int, default=3072, help="base has 8,192")
    parser.add_argument("--updates", type=int, default=7, help="how many to time in each run")
    parser.add_argument("--torch-rank", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if "before" in args.slow + args.fast and not args.before:
        parser.error("the contender before needs --before")
    if args.torch_rank:
        torch_rank(args)
        sys.exit()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The namespaces are then still removed.
    with two_hosts() as hosts:
        for measure, names in ((ours, OURS), (theirs, THEIRS)):
            slow = [name for name in args.slow if name in names]
            fast = [name for name in args.fast if name in names]
            compare_links(hosts, args, measure, slow, fast)

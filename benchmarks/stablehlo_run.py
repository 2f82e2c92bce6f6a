"""Times a folder from `stablehlo_export.py` beside plain PyTorch, and checks it if it holds TensorFlow's results.

This needs only JAX, NumPy and PyTorch. It is our step under JAX's build of XLA, without TensorFlow's runtime or our
input pipeline: every contender's batches are on the device already.
"""

import argparse
import json
import math
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch
from common import compare
from jax.extend import backend
from torch_baseline import trainer

TORCH_MODES = {"eager": "eager", "compile": "default", "graphs": "reduce-overhead"}  # The last uses CUDA graphs.


class Exported:
    def __init__(self, folder: Path, about: dict, batches: list[dict]) -> None:
        updates, self.device = about["updates"], jax.devices()[0]
        options = backend.get_compile_options(1, 1)

        def compiled(name: str):
            return backend.get_backend().compile_and_load((folder / name).read_text(), [self.device], options)

        names = {update["program"] for update in updates}
        with ThreadPoolExecutor() as threads:
            programs = dict(zip(names, threads.map(compiled, names)))
        self.calls = [
            (programs[update["program"]], jax.device_put([*batch.values(), *np.float32(update["rates"])]))
            for update, batch in zip(updates, batches)
        ]
        if (folder / "first.npz").exists():
            first = np.load(folder / "first.npz").values()
        else:  # Any weights of the same spread take the same time.
            draw = np.random.default_rng(0).normal
            first = (draw(mean, spread, shape).astype(kind) for shape, kind, mean, spread in about["state"].values())
        self.state = [jax.numpy.array(value) for value in first]

    def __call__(self, number: int) -> jax.Array:
        """One update, in the old state's memory. Returns its results, loss first, without waiting for them."""
        program, inputs = self.calls[number]
        results, *self.state = program.execute(inputs + self.state)
        return results


def check(step: Exported, folder: Path, about: dict) -> None:
    """Prints the loss's largest relative error, and the state's errors as shares of how far training moved it."""
    losses = [float(step(number)[0]) / update["results"]["loss"] for number, update in enumerate(about["updates"])]
    print(f"Difference from TensorFlow in loss: {np.abs(np.subtract(losses, 1)).max():.1e}")
    first, last = np.load(folder / "first.npz"), np.load(folder / "last.npz")
    ours = dict(zip(about["state"], map(np.array, step.state)))
    for group in ("weights", "optimizer/mean", "optimizer/square", "optimizer/velocity", "average"):
        if names := about["weights"] if group == "weights" else [name for name in ours if name.startswith(group)]:
            error, moved = (math.hypot(*(np.linalg.norm(x[n] - last[n]) for n in names)) for x in (ours, first))
            print(f"Difference from TensorFlow in {group}: {error / moved:.1e}")


def profile(step: Exported, updates: int) -> str:
    """A line for each GPU kernel, the slowest first: microseconds and launches in an update, and its name."""
    for number in range(updates):
        step(number).block_until_ready()
    microseconds, launches = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for number in range(updates):
                step(number).block_until_ready()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    streams = [line for plane in trace.planes for line in plane.lines if line.name.startswith("Stream")]
    for event in (event for stream in streams for event in stream.events):
        microseconds[event.name] += event.duration_ns / 1000 / updates
        launches[event.name] += 1 / updates
    return "".join(f"{time:9.1f} {launches[name]:6.1f} {name}\n" for name, time in microseconds.most_common())


def measure(update: Callable, memory: Callable[[], float], tokens: list[int], passes: int) -> tuple[float, float]:
    """Tokens/s and peak megabytes. Only the last update is waited for."""
    started = time.perf_counter()
    for number in [*range(len(tokens))] * passes:
        results = update(number)
    if not np.isfinite(results.tolist()).all():
        sys.exit("training diverged; export with a lower --learning-rate")
    return passes * sum(tokens) / (time.perf_counter() - started), memory() / 2**20


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--passes", type=int, default=8, help="over the batches, in each round")
    parser.add_argument("--torch", nargs="*", default=["eager", "compile"], choices=TORCH_MODES)
    parser.add_argument("--profile", type=Path, help="write the time of each of our step's GPU kernels to this file")
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX would leave PyTorch a quarter of the GPU.
    jax.config.update("jax_enable_x64", True)  # The optimizer counts updates in int64.
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    if args.torch and torch.cuda.is_available() != (device == "cuda"):
        sys.exit("only one of JAX and PyTorch can use the GPU; install the other's CUDA build")
    about = json.loads((args.folder / "about.json").read_text())
    tokens = [update["tokens"] for update in about["updates"]]
    batches = [dict(np.load(args.folder / f"batch-{number}.npz")) for number in range(len(tokens))]
    print(f"{jax.devices()[0].device_kind}, {about['precision']}, {np.mean(tokens):,.0f} tokens a batch;", end=" ")
    print(f"JAX {jax.__version__}, PyTorch {torch.__version__}", flush=True)
    step = Exported(args.folder, about, batches)
    if (args.folder / "last.npz").exists():
        check(step, args.folder, about)

    def memory(is_ours: bool) -> float:
        """Each library's peak on a GPU, and the whole process's on the CPU."""
        if device == "cpu":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return step.device.memory_stats()["peak_bytes_in_use"] if is_ours else torch.cuda.max_memory_allocated()

    if args.profile:
        args.profile.write_text(profile(step, len(tokens)))
    updates = {"tickmt": step} | {f"PyTorch {x}": trainer(about, batches, device, TORCH_MODES[x]) for x in args.torch}
    contenders = {name: partial(measure, x, partial(memory, x is step), tokens) for name, x in updates.items()}
    for contender in contenders.values():
        contender(1)  # Compiles, and warms up.
    compare({name: partial(contender, args.passes) for name, contender in contenders.items()}, args.rounds)

"""What the benchmarks share: data, peers, measured runs and their report."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
WORK = Path(os.environ.get("NMT_BENCHMARK_WORK", ROOT / "benchmarks/work"))
DATA = Path(os.environ.get("NMT_DATA", ROOT.parent / "shared/data"))
MULTI30K = DATA / "multi30k/bpe"
NMT = [sys.executable, str(ROOT / "nmt.py")]


class Finished(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(command: Sequence[object], **environment: str) -> Finished:
    started = time.monotonic()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{output}")
    return Finished(output, time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def peer(name: str, requirement: str) -> Path:
    """The bin folder of the peer's own environment, which is made on first use."""
    folder = WORK / "peers" / name
    if not (folder / "installed").exists():
        run([os.environ.get("PEER_PYTHON", "python3.11"), "-m", "venv", folder])
        run([folder / "bin/pip", "install", requirement])
        (folder / "installed").touch()
    return folder / "bin"


def opennmt() -> Path:
    return peer("opennmt-tf", "OpenNMT-tf[tensorflow]==2.32.0")


def link_package(checkout: Path, folder: Path) -> str:
    """Links the checkout's package into the folder, and returns the PYTHONPATH that imports it as `tickmt`."""
    (folder / "tickmt").symlink_to(checkout.resolve() / "lib")
    return str(folder)


def corpus_flags(source: Path, target: Path, words: int = 32_000) -> list[object]:
    """Makes a joint word vocabulary for the corpus."""
    voc = WORK / f"{source.parent.name}-{source.stem}.voc"
    if not voc.exists():
        run([*NMT, "mkvoc", "--text", source, "--text", target, "--n-words", words, "--outvoc", voc])
    return ["--train-src", source, "--train-dst", target, "--ivoc", voc, "--ovoc", voc, "--cache-dir", WORK / "cache"]


def generated_corpus(pairs: int, shortest: int, longest: int) -> tuple[Path, Path]:
    """Random sentences over 32,000 words with Zipf frequencies. A target is within 20% of its source's length."""
    paths = tuple(WORK / "generated" / f"{pairs}-{shortest}-{longest}.{side}" for side in ("src", "dst"))
    if not paths[1].exists():
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        words = np.frombuffer("".join(f"{word:04x} " for word in range(32_000)).encode(), np.uint8).reshape(-1, 5)
        lengths = rng.integers(shortest, longest + 1, pairs)
        for path in paths:
            with path.with_suffix(".partial").open("wb") as file:
                for part in np.array_split(lengths, pairs // 100_000 + 1):
                    text = words[(len(words) ** rng.random(part.sum())).astype(int)]
                    text[part.cumsum() - 1, -1] = ord("\n")
                    file.write(text.tobytes())
            path.with_suffix(".partial").rename(path)
            lengths = np.clip(np.rint(lengths * rng.uniform(0.8, 1.2, pairs)), shortest, longest).astype(int)
    return paths


def peak_mb() -> float:
    """Of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def logged(folder: Path) -> list[dict]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def speed_after(folder: Path, warm_up: int) -> float:
    """Real target tokens a second, by the wall clock, in a run that logged its speed at every update."""
    records = logged(folder)[warm_up - 1 :]
    tokens = np.diff([record["Train/tokens"] for record in records])
    return tokens.sum() / (tokens / [record["Time/tokens_per_second"] for record in records[1:]]).sum()


def compare(contenders: dict[str, Callable[[], tuple[float, float]]], rounds: int) -> None:
    """Alternates contenders, which return tokens/s and peak megabytes. Ratios are to the last of them."""
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            speed, memory = measure()
            speeds[name].append(speed)
            print(f"{name}: {speed:,.0f} tokens/s, {memory:,.0f} MB", flush=True)
    *others, base = contenders
    for name in others:
        ratios = np.array(speeds[name]) / speeds[base]
        medians = f"{statistics.median(speeds[name]):,.0f} / {statistics.median(speeds[base]):,.0f} tokens/s"
        print(f"{name} / {base} = {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f}); {medians}")

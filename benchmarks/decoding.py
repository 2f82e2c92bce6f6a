"""Decoding beside CTranslate2 and OpenNMT-tf, with the same weights and beam 4; and how it scales with the input.

Each engine is a process that stays loaded, and they take turns. Only tickmt's times include tokenising.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from common import MULTI30K, NMT, WORK, opennmt, run

BEAM, BATCH = 4, 64
CORES = len(os.sched_getaffinity(0))
BASE = {"hid_size": 512, "ff_size": 2048, "num_layers": 6, "num_heads": 8, "res_steps": "ldan"}
BASE |= {"rescale_emb": True, "share_emb": True, "dwwt": True}
BASE_WORDS, BASE_LINES, BASE_STEPS = 32_000, 128, 15
ENGINES = ("tickmt", "ctranslate2", "ctranslate2-int8", "opennmt-tf")
# The peers' threads, for a survey of their settings.
VARIANTS = ("ctranslate2-intra", "opennmt-tf-intra", "opennmt-tf-eigen")


def base_model() -> tuple[Path, list[str]]:
    """Random weights, and random sentences. Every engine is made to take the same number of steps."""
    from tickmt.data.voc import Voc
    from tickmt.settings.training import Settings
    from tickmt.task.model_set import ModelSet
    from tickmt.task.seq2seq.models.building import build_network
    from tickmt.task.seq2seq.spec import TranslationSpec
    from tickmt.train.folder import RunFolder

    folder, words = RunFolder(WORK / "decoding-base"), [f"w{index}" for index in range(BASE_WORDS - 3)]
    if not folder.config.exists():
        spec = TranslationSpec.create(
            "transformer", BASE, dict.fromkeys(("source", "target"), Voc("word", words)), typical_length=100
        )
        folder.checkpoints.write_weights("latest", {name: x.numpy() for name, x in build_network(spec).weights.items()})
        ModelSet.of_one(spec).save(folder, Settings())
    rng = np.random.default_rng(0)
    return folder.path, [" ".join(rng.choice(words, rng.integers(10, 21))) for _ in range(BASE_LINES)]


def write_task(folder: Path, lines: list[str], steps: int) -> Path:
    """All that an engine's process needs."""
    import tickmt
    from tickmt.task.loading import WeightsChoice, load_weights
    from tickmt.task.seq2seq.spec import TranslationSpec

    trained, path = load_weights(WeightsChoice(str(folder)), TranslationSpec, {}), WORK / "decoding"
    shutil.rmtree(path, ignore_errors=True)
    for name in ("float32", "int8"):
        tickmt.export(folder, path / name, "ctranslate2", int8=name == "int8")
    task = {"folder": str(folder), "weights": str(trained.path), "hp": vars(trained.spec.hp), "lines": lines}
    task |= {"ids": trained.spec.source.encode(lines).tolist(), "steps": steps, "beam": BEAM, "batch": BATCH}
    (path / "task.json").write_text(json.dumps(task))
    return path


def start_tickmt(task: dict) -> Callable[[list[int]], list]:
    from tickmt import Translator

    # A translation that reaches max_len gets one more step.
    limits = {"min_len": task["steps"] + 1, "max_len": task["steps"] - 1} if task["steps"] else {}
    translator = Translator(task["folder"], beam_size=BEAM, batch_size=BATCH, precision="float32", **limits)
    return lambda places: translator.translate([task["lines"][place] for place in places])


def start_ctranslate2(task: dict, path: Path, name: str) -> Callable[[list[int]], list]:
    import ctranslate2

    folder, lanes = path / ("int8" if "int8" in name else "float32"), 1 if "intra" in name else CORES
    translator = ctranslate2.Translator(str(folder), inter_threads=lanes, intra_threads=CORES // lanes)
    source, target = (json.loads((folder / f"{side}.json").read_text())["tokens"] for side in ("source", "target"))
    tokens, ids = [[source[index] for index in row[:-1]] for row in task["ids"]], {x: n for n, x in enumerate(target)}
    most = task["steps"] or 2 * max(map(len, task["ids"])) + 3
    options = {"beam_size": BEAM, "max_batch_size": BATCH, "min_decoding_length": task["steps"] or 1}

    def translate(places: list[int]) -> list:
        results = translator.translate_batch([tokens[place] for place in places], max_decoding_length=most, **options)
        return [[ids[token] for token in result.hypotheses[0]] for result in results]

    return translate


def serve(name: str, path: Path) -> None:
    task = json.loads((path / "task.json").read_text())
    translate = start_tickmt(task) if name == "tickmt" else start_ctranslate2(task, path, name)
    for request in sys.stdin:
        print(json.dumps(translate(json.loads(request))), flush=True)


class Engine:
    """Answers a list of line numbers with their translations, as text or ids."""

    def __init__(self, name: str, path: Path) -> None:
        command, started = [sys.executable, __file__, "--serve", name, "--folder", path], time.monotonic()
        if name.startswith("opennmt"):
            command = [opennmt() / "python", Path(__file__).with_name("decoding_opennmt.py"), path / "task.json", name]
        with (path / f"{name}.log").open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.name, self.log = name, log.name
        self.seconds([0])
        self.start_up = time.monotonic() - started

    def seconds(self, places: list[int]) -> float:
        started = time.monotonic()
        print(json.dumps(places), file=self.process.stdin, flush=True)
        self.output = json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} failed; see {self.log}"))
        return time.monotonic() - started


def speed(folder: Path, lines: list[str], steps: int, names: list[str], rounds: int) -> None:
    from tickmt.data.voc import load_voc

    path, voc = write_task(folder, lines, steps), load_voc(folder / "vocabulary/target.json")
    engines = [Engine(name, path) for name in names]
    latencies = [statistics.median(engine.seconds([n]) for n in range(1, 6 if steps else 31)) for engine in engines]
    times = np.array([[engine.seconds(list(range(len(lines)))) for engine in engines] for _ in range(rounds)])
    texts = [[x if isinstance(x, str) else voc.decode(x) for x in engine.output] for engine in engines]
    print(f"engine | sentences/s | {names[0]} / engine | same output | one sentence, ms | start-up, s")
    for engine, own, latency, output in zip(engines, times.T, latencies, texts):
        ratios = own / times[:, 0]
        # With a fixed number of steps, engines differ in whether the last one's token is shown.
        same = np.mean(
            [
                a.split()[: steps - 2 if steps else None] == b.split()[: steps - 2 if steps else None]
                for a, b in zip(output, texts[0])
            ]
        )
        print(
            f"{engine.name} | {len(lines) / np.median(own):.1f} | {np.median(ratios):.2f} ({ratios.min():.2f} to "
            f"{ratios.max():.2f}) | {same:.1%} | {1000 * latency:.1f} | {engine.start_up:.1f}"
        )
        engine.process.stdin.close()
        engine.process.wait()


def scale(folder: Path, lines: list[str]) -> None:
    """The whole command, greedy. One line gives the start-up time."""
    WORK.mkdir(parents=True, exist_ok=True)
    for count in (1, 10_000, 100_000):
        source = WORK / "decoding-input.txt"
        source.write_text("".join(f"{line}\n" for line in islice(cycle(lines), count)))
        flags = ["--folder", folder, "--beam-size", 1, "--input", source, "--output", source.with_suffix(".out")]
        finished = run([*NMT, "translate", *flags])
        print(f"{count:,} lines: {finished.seconds:.1f} s, {finished.peak_mb:.0f} MB at most", flush=True)


def multi30k(name: str) -> list[str]:
    return gzip.decompress((MULTI30K.parent / f"raw/{name}.en.gz").read_bytes()).decode().split("\n")[:-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="base", choices=("base", "multi30k", "scale"))
    parser.add_argument("--folder", type=Path, help="for multi30k and scale: a run trained on Multi30k's raw text")
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES + VARIANTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, args.folder)
    elif args.workload == "base":
        speed(*base_model(), BASE_STEPS, args.engines, args.rounds)
    elif not args.folder:
        parser.error(f"{args.workload} needs --folder")
    elif args.workload == "multi30k":
        speed(args.folder, multi30k("valid"), 0, args.engines, args.rounds)
    else:
        scale(args.folder, multi30k("train"))

"""A toy language, and ways to run the real commands."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tickmt.data.mkvoc import VocSettings, make_voc
from tickmt.data.voc import Voc
from tickmt.distributed.ranks import Ranks
from tickmt.settings import schema
from tickmt.settings.model import ProblemOptions
from tickmt.task.configure import configure
from tickmt.task.registry import task_of_model
from tickmt.task.training import train

ROOT = Path(__file__).parents[1]
NMT = [sys.executable, str(ROOT / "nmt.py")]
WORDS = dict(
    zip("one two three four five six seven eight".split(), "eins zwei drei vier fünf sechs sieben acht".split())
)
TINY_HP = {
    "hid_size": 16,
    "num_layers": 1,
    "num_heads": 2,
    "res_steps": "nlda",
    "normalize_out": True,
    "rescale_emb": True,
}


def toy_pairs(count, seed):
    """Rows of number words, translated word by word."""
    rng = random.Random(seed)
    sources = [rng.choices(list(WORDS), k=rng.randint(3, 8)) for _ in range(count)]
    return [" ".join(words) for words in sources], [" ".join(map(WORDS.get, words)) for words in sources]


def numbered_voc(size, first=0):
    return Voc("word", [f"w{index}" for index in range(first, first + size - 3)])


def spec_of(hp, source, target=None, kind="transformer"):
    """Vocabularies may be given as their sizes."""
    vocs = {"source": source, "target": target or source}
    return task_of_model(kind).spec_type.create(
        kind, hp, {role: numbered_voc(x) if isinstance(x, int) else x for role, x in vocs.items()}, typical_length=50
    )


def build(spec, seed=0):
    return task_of_model(spec.kind).build(spec, seed)


def problem_of(model, **options):
    from tickmt.task.problem import DefaultProblem, ProblemPart

    return DefaultProblem({"": ProblemPart(model, (0, 1), model.encoder.table.shape[0])}, ProblemOptions(**options))


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def read_lines(path):
    return path.read_bytes().decode().split("\n")[:-1]


def as_flags(settings):
    flags = []
    for name, value in settings.items():
        for item in value if isinstance(value, list) else [value]:
            flags += [f"--{schema.dashed(name)}", str(item)]
    return flags


class Toy:
    def __init__(self, folder, pairs=400):
        self.src, self.dst = map(write_lines, (folder / "train.en", folder / "train.de"), toy_pairs(pairs, 1))
        self.dev_src, self.dev_dst = map(write_lines, (folder / "dev.en", folder / "dev.de"), toy_pairs(20, 2))
        self.dev = {"dev_src": self.dev_src, "dev_dst": self.dev_dst}
        self.voc = folder / "joint.voc"
        make_voc(VocSettings(text=[str(self.src), str(self.dst)], n_words=100))[0].save(self.voc)

    def settings(self, folder, **changes):
        files = {"train_src": self.src, "train_dst": self.dst, "ivoc": self.voc, "ovoc": self.voc}
        hp = TINY_HP if changes.get("model") == "lm" else TINY_HP | {"beam_size": 3}
        small = {"hp": hp, "batch_len": 400, "dev_split": 0, "num_batches": 4, "compile": "off"}
        return schema.merge({"folder": folder, "end_of_params": True}, files, small, changes)

    def flags(self, folder, **changes):
        return as_flags(self.settings(folder, **changes))

    def train(self, folder, **changes):
        return train(configure(self.settings(folder, **changes)), Ranks())

    def command(self, folder, **changes):
        return [*NMT, "train", *self.flags(folder, **changes)]


def weights(folder, name="final"):
    with np.load(folder / f"checkpoint/model-{name}.npz", allow_pickle=False) as archive:
        return dict(archive)


def distance(first, second):
    assert first.keys() == second.keys()
    return max(float(np.abs(first[name] - second[name]).max()) for name in first)


def metrics(folder, tag=None):
    """The lines of metrics.jsonl, or one tag's values by step."""
    records = [json.loads(line) for line in read_lines(folder / "metrics.jsonl")]
    return {record["step"]: record[tag] for record in records if tag in record} if tag else records


def status(folder):
    return json.loads((folder / "status.json").read_text())


def mpirun(ranks=None):
    launcher = [str(Path(sys.executable).with_name("mpirun")), "--oversubscribe", "--bind-to", "none"]
    return launcher + ["--allow-run-as-root"] * (os.geteuid() == 0) + (["-np", str(ranks)] if ranks else [])


def run(command, timeout=180, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", timeout=timeout, **options)


def start(command, **options):
    return subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **options)


def wait_until(condition, process, timeout=120, pause=0.01):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(pause)


def has_logged(folder, lines=2):
    path = folder / "metrics.jsonl"
    return lambda: path.exists() and path.read_bytes().count(b"\n") >= lines

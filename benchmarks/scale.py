"""One million pairs against ten million: time to prepare, private memory in training, and time to resume."""

import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

from common import NMT, WORK, corpus_flags, generated_corpus, run

from tickmt.data.stream import Position
from tickmt.train.checkpoints import Checkpoints, read_label

SIZES = (1_000_000, 10_000_000)
MODEL = {"hid_size": 32, "num_layers": 1, "num_heads": 2, "share_emb": True, "dwwt": True}


def train_briefly(flags: list[object], folder: Path, updates: int) -> tuple[float, float]:
    """Seconds until the first new update is logged, and the most private memory in MB."""

    def logged() -> int:
        return (folder / "metrics.jsonl").read_bytes().count(b"\n") if (folder / "metrics.jsonl").exists() else 0

    started, before, first, peak = time.monotonic(), logged(), 0.0, 0
    process = subprocess.Popen([*NMT, "train", *map(str, [*flags, "--folder", folder])], stderr=subprocess.DEVNULL)
    while logged() < before + updates:
        assert process.poll() is None
        peak = max(peak, int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]))
        first = first or (time.monotonic() - started) * (logged() > before)
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 75
    return first, peak / 1024


def move_late(folder: Path, pairs: int) -> None:
    """Rewrites the newest checkpoint's position to the middle of epoch 20, which would take days to reach."""
    checkpoints = Checkpoints(lambda: folder / "checkpoint")
    step = checkpoints.steps()[-1]
    checkpoints.label, snapshot = read_label(checkpoints.state(step)), checkpoints.load(step)
    snapshot.progress |= {"position": Position(20, pairs // 2, pairs // 2 + pairs // 10), "epochs": 20.6}
    checkpoints.write(step, snapshot, [])


if __name__ == "__main__":
    voc_flags = corpus_flags(*generated_corpus(SIZES[0], 5, 45))
    for pairs in SIZES:
        source, target = generated_corpus(pairs, 5, 45)
        folder = WORK / "scale"
        shutil.rmtree(folder, ignore_errors=True)
        flags = [*voc_flags, "--train-src", source, "--train-dst", target, "--cache-dir", folder / "cache"]
        flags += ["--hp", MODEL, "--end-of-params"]
        prepared = run([*NMT, "prepare", *flags])
        cores = prepared.cpu_seconds / prepared.seconds
        print(f"{pairs:,} pairs: prepared in {prepared.seconds:.1f} s on {cores:.2f} cores", flush=True)
        print(f"  private memory in training: {train_briefly(flags, folder, 40)[1]:.0f} MB")
        early = [train_briefly(flags, folder, 2)[0] for _ in range(2)]
        move_late(folder, pairs)
        late = [train_briefly(flags, folder, 2)[0] for _ in range(2)]
        print(
            f"  seconds to resume: early {early[0]:.1f}, {early[1]:.1f}; late {late[0]:.1f}, {late[1]:.1f}", flush=True
        )
        shutil.rmtree(folder)

"""Training speed beside OpenNMT-tf: the same model, corpus and batch budget, through each one's own command."""

import argparse
import json
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import product
from pathlib import Path

import yaml
from common import MULTI30K, ROOT, compare, corpus_flags, generated_corpus, link_package, opennmt, run, speed_after

BATCH_LEN = 4096
CORES = len(os.sched_getaffinity(0))
# oneDNN, threads within an operation, threads between operations.
PEER_SETTINGS = {
    "onednn": (1, CORES, CORES),
    "onednn-intra": (1, CORES, 1),
    "onednn-inter": (1, 1, CORES),
    "eigen": (0, CORES, CORES),
}
PEER_MODEL = """
import opennmt
def model():
    return opennmt.models.Transformer(
        opennmt.inputters.WordEmbedder({hid_size}), opennmt.inputters.WordEmbedder({hid_size}),
        num_layers={num_layers}, num_units={hid_size}, num_heads={num_heads}, ffn_inner_dim={ff_size},
        dropout={res_dropout}, attention_dropout=0, ffn_dropout=0, pre_norm=False, output_layer_bias=False,
        share_embeddings=opennmt.models.EmbeddingsSharingLevel.ALL)
"""


@dataclass(frozen=True)
class Workload:
    hp: dict
    update_batches: int
    warm_up: int  # Updates that are not timed.
    timed: int  # A multiple of that.
    is_long: bool = False

    @property
    def corpus(self) -> tuple[Path, Path]:
        return generated_corpus(20_000, 20, 200) if self.is_long else (MULTI30K / "train.en", MULTI30K / "train.de")


TINY = {"hid_size": 128, "ff_size": 256, "num_layers": 4, "num_heads": 4, "res_dropout": 0.3}
BASE = {"hid_size": 512, "ff_size": 2048, "num_layers": 6, "num_heads": 8, "res_dropout": 0.1}
WORKLOADS = {"tiny": Workload(TINY, 2, 8, 16), "base": Workload(BASE, 1, 3, 6), "long": Workload(TINY, 1, 8, 16, True)}


def ours(work: Workload, precision: str, softmax_words: int = 0, checkout: Path = ROOT) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "run"
        flags = ["--config", "multi30k-tiny", "--hp", work.hp, "--folder", folder, *corpus_flags(*work.corpus)]
        flags += ["--batch-len", BATCH_LEN, "--update-batches", work.update_batches, "--precision", precision]
        flags += ["--num-batches", work.warm_up + work.timed, "--time-every-steps", 1, "--dev-split", 0]
        if softmax_words:  # An older checkout may not know this option.
            flags += ["--problem-opts", {"softmax_words": softmax_words}]
        command = [sys.executable, checkout / "nmt.py", "train", *flags]
        finished = run(command, PYTHONPATH=link_package(checkout, Path(temporary)))
        return speed_after(folder, work.warm_up), finished.peak_mb


def theirs(work: Workload, settings: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder, flags = Path(name), corpus_flags(*work.corpus)
        words = json.loads(flags[flags.index("--ivoc") + 1].read_text())["words"]
        (folder / "voc").write_text("\n".join(["<blank>", "<s>", "</s>", *words]) + "\n")
        (folder / "model.py").write_text(PEER_MODEL.format(**work.hp))
        data = dict(zip(("train_features_file", "train_labels_file"), map(str, work.corpus)))
        config = {
            "model_dir": str(folder / "run"),
            "data": data | dict.fromkeys(("source_vocabulary", "target_vocabulary"), str(folder / "voc")),
            "params": {
                "optimizer": "Adam",
                "learning_rate": 1e-5,
                "label_smoothing": 0.1,
                "average_loss_in_time": True,
            },
            "train": {
                "batch_type": "tokens",
                "batch_size": BATCH_LEN,
                "effective_batch_size": BATCH_LEN * work.update_batches,
                "length_bucket_width": 1,
                "sample_buffer_size": -1,
                "max_step": work.warm_up + work.timed,
                "save_summary_steps": work.warm_up,
            },
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        onednn, intra, inter = PEER_SETTINGS[settings]
        command = [opennmt() / "onmt-main", "--model", folder / "model.py", "--config", folder / "config.yaml"]
        command += ["--intra_op_parallelism_threads", intra, "--inter_op_parallelism_threads", inter, "train"]
        finished = run(command, TF_ENABLE_ONEDNN_OPTS=str(onednn))
    # It logs real target tokens, with EOS, for the time since its last line.
    lines = re.findall(r"^(\S+ \S+): .*Step = \d+ ;.* (\d+) target\)", finished.output, re.MULTILINE)
    lines = lines[-work.timed // work.warm_up - 1 :]
    moments = [datetime.fromisoformat(moment).timestamp() for moment, _ in lines]
    tokens = sum(int(speed) * (end - start) for (_, speed), start, end in zip(lines[1:], moments, moments[1:]))
    return tokens / (moments[-1] - moments[0]), finished.peak_mb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="tiny", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", nargs="+", default=["auto"], help="ours; the peer has only float32 on a CPU")
    parser.add_argument("--softmax-words", nargs="+", type=int, default=[0], help="ours; 0 is the exact softmax")
    parser.add_argument("--before", type=Path, help="the checkout of another version, to time with the exact softmax")
    parser.add_argument(
        "--peer", nargs="+", default=["onednn"], choices=PEER_SETTINGS, help="give several to find its best"
    )
    args = parser.parse_args()
    work = WORKLOADS[args.workload]
    peers = {f"OpenNMT-tf ({name})": partial(theirs, work, name) for name in args.peer}
    own = {
        f"tickmt ({precision}, softmax of {words or 'all'} words)": partial(ours, work, precision, words)
        for precision, words in product(args.precision, args.softmax_words)
    }
    if args.before:
        for precision in args.precision:
            own[f"tickmt before ({precision})"] = partial(ours, work, precision, checkout=args.before)
    compare(own | peers, args.rounds)

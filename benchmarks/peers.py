"""Gives OpenNMT-tf or Marian some minutes on iwslt15, and scores it as recipe.py scores tickmt.

The peer gets a small pre-norm Transformer with tied embeddings, a joint BPE vocabulary, and a schedule laid out for
those minutes. Only its training command is timed: the vocabulary and the trial that finds its pace are free.
"""

import argparse
import lzma
import os
import re
import shutil
from datetime import datetime
from pathlib import Path

import ctranslate2
import numpy as np
import sacrebleu
import sentencepiece
import yaml
from common import DATA, WORK, Finished, opennmt, peer, run
from ctranslate2.converters import MarianConverter

CORES = len(os.sched_getaffinity(0))
FOLDER = WORK / "peers-iwslt15"
SUBWORDS = 4000
BEAM = 5
TRIAL_UPDATES = 60
WARM_UP_SHARE = 0.15
OPENNMT_MODEL = """
import opennmt
def model():
    return opennmt.models.Transformer(
        opennmt.inputters.WordEmbedder({width}), opennmt.inputters.WordEmbedder({width}),
        num_layers=({encoder_layers}, 2), num_units={width}, num_heads=4, ffn_inner_dim=3 * {width},
        dropout={dropout}, attention_dropout=0, ffn_dropout=0, pre_norm=True,
        share_embeddings=opennmt.models.EmbeddingsSharingLevel.ALL)
"""


def prepare_text() -> sentencepiece.SentencePieceProcessor:
    """Writes the corpus as subwords, with a vocabulary in each peer's format."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    model = FOLDER / "bpe.model"
    if not (FOLDER / "marian.yml").exists():
        lines = {path.name: path.read_text().splitlines() for path in (DATA / "iwslt15").glob("[vt]*.en")}
        for name in ("train.en", "train.vi"):
            lines[name] = lzma.decompress((DATA / f"iwslt15/{name}.xz").read_bytes()).decode().splitlines()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines["train.en"] + lines["train.vi"]),
            model_prefix=model.with_suffix(""),
            vocab_size=SUBWORDS,
            model_type="bpe",
            character_coverage=1.0,
            normalization_rule_name="identity",
            minloglevel=2,
        )
        subwords = sentencepiece.SentencePieceProcessor(str(model))
        for name, text in lines.items():
            (FOLDER / name).write_text("".join(" ".join(line) + "\n" for line in subwords.encode(text, out_type=str)))
        pieces = [subwords.id_to_piece(index) for index in range(3, SUBWORDS)]
        (FOLDER / "opennmt.txt").write_text("\n".join(["<blank>", "<s>", "</s>", *pieces]) + "\n")
        # CTranslate2's converter needs bare numbers, and PyYAML would quote those along with the keys.
        keys = (yaml.safe_dump(piece, allow_unicode=True, default_style='"') for piece in ["</s>", "<unk>", *pieces])
        (FOLDER / "marian.yml").write_text("".join(f"{key.strip()}: {index}\n" for index, key in enumerate(keys)))
    return sentencepiece.SentencePieceProcessor(str(model))


class OpenNMT:
    """Adam, with a linear warm-up and a cosine decay to zero."""

    log_line = r"^(\S+ \S+): .*Step = (\d+) ;"

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder = folder
        self.args = args

    def train(self, updates: int) -> Finished:
        (self.folder / "model.py").write_text(OPENNMT_MODEL.format(**vars(self.args)))
        data = {"train_features_file": str(FOLDER / "train.en"), "train_labels_file": str(FOLDER / "train.vi")}
        config = {
            "model_dir": str(self.folder / "run"),
            "data": data | dict.fromkeys(("source_vocabulary", "target_vocabulary"), str(FOLDER / "opennmt.txt")),
            "params": {
                "optimizer": "Adam",
                "optimizer_params": {"beta_2": 0.98},
                "learning_rate": self.args.rate,
                "decay_type": "CosineAnnealing",
                "decay_params": {"max_step": updates, "warmup_steps": round(WARM_UP_SHARE * updates)},
                "label_smoothing": 0.1,
                "average_loss_in_time": True,
                "beam_width": BEAM,
                "length_penalty": 1.0,
            },
            "train": {
                "batch_type": "tokens",
                "batch_size": self.args.batch,
                "length_bucket_width": 4,
                "maximum_features_length": 100,
                "maximum_labels_length": 100,
                "sample_buffer_size": -1,
                "max_step": updates,
                "save_summary_steps": 10,
                "save_checkpoints_steps": updates,
            },
            "infer": {"batch_size": 32, "length_bucket_width": 5},
        }
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        return self._run("train")

    def translate(self, source: Path, output: Path) -> None:
        self._run("infer", "--features_file", source, "--predictions_file", output)

    def _run(self, *arguments: object) -> Finished:
        files = ["--model", self.folder / "model.py", "--config", self.folder / "config.yaml"]
        threads = ["--intra_op_parallelism_threads", CORES, "--inter_op_parallelism_threads", CORES]
        return run([opennmt() / "onmt-main", *files, *threads, *arguments], TF_ENABLE_ONEDNN_OPTS="1")


class Marian:
    """Adam, with a linear warm-up, a decay by the inverse square root, and a moving average of the weights."""

    log_line = r"^\[(\S+ \S+)\] Ep\. \d+ : Up\. (\d+) "

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder = folder
        self.args = args
        self.bin = peer("marian", "pymarian==1.12.42")

    def train(self, updates: int) -> Finished:
        warm_up = round(WARM_UP_SHARE * updates)
        config = {
            "vocabs": [str(FOLDER / "marian.yml")] * 2,
            "cpu-threads": CORES,
            "workspace": 1024,
            "model": str(self.folder / "model.npz"),
            "train-sets": [str(FOLDER / "train.en"), str(FOLDER / "train.vi")],
            "type": "transformer",
            "dim-emb": self.args.width,
            "enc-depth": self.args.encoder_layers,
            "dec-depth": 2,
            "transformer-heads": 4,
            "transformer-dim-ffn": 3 * self.args.width,
            "transformer-ffn-activation": "relu",
            "transformer-preprocess": "n",
            "transformer-postprocess": "da",
            "transformer-postprocess-top": "n",
            "transformer-dropout": self.args.dropout,
            "tied-embeddings-all": True,
            "label-smoothing": 0.1,
            "cost-type": "ce-mean-words",
            "max-length": 100,
            "mini-batch-words": self.args.batch,
            "maxi-batch": 100,
            "shuffle-in-ram": True,
            "sync-sgd": CORES > 1,
            "learn-rate": self.args.rate,
            "lr-warmup": warm_up,
            "lr-decay-inv-sqrt": [warm_up],
            "optimizer-params": [0.9, 0.98, 1e-9],
            "clip-norm": 0,
            "exponential-smoothing": min(1, 20 / updates),
            "after": f"{updates}u",
            "disp-freq": 10,
            "seed": 1,
        }
        (self.folder / "config.yml").write_text(yaml.safe_dump(config))
        return run([self.bin / "pymarian", "--config", self.folder / "config.yml"])

    def translate(self, source: Path, output: Path) -> None:
        """Searches with CTranslate2. Marian's own search gives nonsense for a pre-norm model.

        That search leaves the decoder's cached keys and values without the norm that they have in training.
        """
        arrays = dict(np.load(self.folder / "model.npz"))
        # Marian pads the stored config with zeros, and the converter expects just one.
        arrays["special:model.yml"] = np.append(np.trim_zeros(arrays["special:model.yml"]), np.int8(0))
        np.savez(self.folder / "trimmed.npz", **arrays)
        converted = str(self.folder / "ctranslate2")
        converter = MarianConverter(str(self.folder / "trimmed.npz"), [str(FOLDER / "marian.yml")])
        converter.convert(converted, force=True)
        translator = ctranslate2.Translator(converted, intra_threads=CORES)
        translator.translate_file(str(source), str(output), max_batch_size=32, beam_size=BEAM, patience=3)


def empty(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def affordable_updates(trainer: OpenNMT | Marian, seconds: float) -> int:
    """Runs a short trial, and returns how many updates would take so many `seconds`, start-up included."""
    trial = trainer.train(TRIAL_UPDATES)
    lines = re.findall(trainer.log_line, trial.output, re.MULTILINE)
    (began, first), (ended, last) = lines[1], lines[-1]
    pace = (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds() / (int(last) - int(first))
    empty(trainer.folder)
    return TRIAL_UPDATES + round((seconds - trial.seconds) / pace)


def main() -> None:
    peers = {"opennmt": OpenNMT, "marian": Marian}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--updates", type=int, help="train so many in place of --minutes, without a trial")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--encoder-layers", type=int, default=3)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--rate", type=float, default=0.004)
    parser.add_argument("--batch", type=int, default=2000, help="in tokens")
    parser.add_argument("--score", nargs="*", default=["valid"], choices=("valid", "test"))
    args = parser.parse_args()
    subwords = prepare_text()
    folder = empty(FOLDER / f"{args.peer}-{args.width}-{args.rate}-{args.batch}-{args.updates or args.minutes}")
    trainer = peers[args.peer](folder, args)
    updates = args.updates or affordable_updates(trainer, 60 * args.minutes)
    trained = trainer.train(updates)
    (folder / "train.log").write_text(trained.output)
    print(
        f"{folder.name}: {updates} updates in {trained.seconds:.0f} s, {trained.cpu_seconds:.0f} s of CPU", flush=True
    )
    for name in args.score:
        trainer.translate(FOLDER / f"{name}.en", folder / name)
        output = [subwords.decode(line.split()) for line in (folder / name).read_text().splitlines()]
        references = (DATA / f"iwslt15/{name}.vi").read_text().splitlines()
        print(name, sacrebleu.corpus_bleu(output, [references], tokenize="none", force=True), flush=True)


if __name__ == "__main__":
    main()

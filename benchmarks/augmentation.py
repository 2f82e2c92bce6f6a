"""Measures what augmentation costs rank 0: its start-up, and the target tokens that it forms in a CPU-second."""

import argparse
import time
from itertools import islice

from tickmt.data.stream import Position
from tickmt.process import keeping_freed_memory
from tickmt.settings import schema
from tickmt.settings.augmentation import AugmentationSettings
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare
from tickmt.task.rules import AUGMENTATIONS

SHARES = AUGMENTATIONS | {"subword_dropout": 0}


def measure(name: str, shares: dict[str, float], args: argparse.Namespace) -> None:
    """The time is that of all threads, and includes forming the buffers of the epochs that are dealt, and one more."""
    files = {"train_src": args.src, "train_dst": args.dst, "ivoc": args.voc, "ovoc": args.voc}
    none = dict.fromkeys(schema.fields(AugmentationSettings), 0)
    started = time.process_time()
    stream = prepare(configure(files | none | shares | {"config": "multi30k", "batch_len": args.batch_len})).stream
    prepared = time.process_time()
    batches = islice(stream.batches(Position()), args.tokens // args.batch_len)
    tokens = sum(batch.tokens([-1]) for batch, _ in batches)
    speed = tokens / (time.process_time() - prepared)
    print(f"{name}: {prepared - started:.1f} s to start, then {speed:,.0f} target tokens/s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--src", required=True)
    parser.add_argument("--dst", required=True)
    parser.add_argument("--voc", required=True, help="a joint vocabulary from nmt mkvoc --type bpe --stand-ins")
    parser.add_argument("--batch-len", type=int, default=24_000)
    parser.add_argument("--tokens", type=int, default=15_000_000)
    args = parser.parse_args()
    with keeping_freed_memory():  # As `nmt train` does.
        measure("No augmentation", {}, args)
        measure("Augmentation", SHARES, args)
        measure("With subword dropout", AUGMENTATIONS, args)

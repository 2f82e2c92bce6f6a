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

SHARES = {
    "augment_stand_ins": 0.1,
    "augment_names": 0.05,
    "augment_casing": 0.02,
    "augment_typos": 0.2,
    "augment_final_stops": 0.03,
    "augment_single_words": 0.02,
}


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
        measure("With subword dropout", SHARES | {"subword_dropout": 0.1}, args)

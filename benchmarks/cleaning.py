"""Writes Multi30k with a fifth of its pairs spoilt, or times `nmt prepare` with and without cleaning.

python benchmarks/cleaning.py noise
python benchmarks/cleaning.py time 1000000 10000000
"""

import argparse
import gzip
import json
import random
import shutil
from collections import Counter
from pathlib import Path

from common import DATA, NMT, WORK, run

FOLDER = WORK / "cleaning"
NOISE_SHARE = 0.2
NOISE_KINDS = ("misaligned", "copied", "repeated")
REPEATED_PAIRS = 20  # Like the boilerplate of a crawl, a few pairs come again and again.
SUBWORDS = 4000
Pair = tuple[str, str]


def multi30k() -> list[Pair]:
    sides = (gzip.decompress((DATA / f"multi30k/raw/train.{code}.gz").read_bytes()).decode() for code in ("en", "de"))
    return list(zip(*(side.removesuffix("\n").split("\n") for side in sides)))


def write(name: str, pairs) -> list[object]:
    """Writes two aligned files, and returns the flags that name them."""
    paths = [FOLDER / f"{name}.{code}" for code in ("en", "de")]
    with paths[0].open("w", encoding="utf-8") as sources, paths[1].open("w", encoding="utf-8") as targets:
        for source, target in pairs:
            sources.write(f"{source}\n")
            targets.write(f"{target}\n")
    return ["--train-src", paths[0], "--train-dst", paths[1]]


def spoil(pairs: list[Pair]) -> tuple[list[Pair], list[str]]:
    """Returns the pairs with a fifth of them replaced, and what became of each."""
    rng = random.Random(0)
    boilerplate = rng.sample(pairs, REPEATED_PAIRS)
    noisy = list(pairs)
    kinds = ["intact"] * len(pairs)
    for count, line in enumerate(rng.sample(range(len(pairs)), int(NOISE_SHARE * len(pairs)))):
        source, _ = pairs[line]
        kinds[line] = NOISE_KINDS[count % len(NOISE_KINDS)]
        replacements = {
            "misaligned": (source, rng.choice(pairs)[1]),
            "copied": (source, source),
            "repeated": rng.choice(boilerplate),
        }
        noisy[line] = replacements[kinds[line]]
    return noisy, kinds


def prepare(flags: list[object], clean: bool):
    """Runs `nmt prepare` with an empty cache."""
    voc = FOLDER / "joint.voc"
    if not voc.exists():
        _, source, _, target = write("clean", multi30k())
        texts = ["--text", source, "--text", target]
        run([*NMT, "mkvoc", *texts, "--type", "bpe", "--n-words", SUBWORDS, "--outvoc", voc])
    cache = FOLDER / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    finished = run([*NMT, "prepare", *flags, "--ivoc", voc, "--ovoc", voc, "--cache-dir", cache, "--clean", clean])
    shutil.rmtree(cache)
    return finished


def noise() -> None:
    """Writes the clean corpus, the noisy one and its intact part, and prints what cleaning drops of each kind."""
    pairs = multi30k()
    noisy, kinds = spoil(pairs)
    write("intact", (pair for pair, kind in zip(noisy, kinds) if kind == "intact"))
    rejected = FOLDER / "rejected.jsonl"
    for name, corpus, labels in (("clean", pairs, ["intact"] * len(pairs)), ("noisy", noisy, kinds)):
        prepare([*write(name, corpus), "--dev-split", 0, "--epochs", 1, "--rejected", rejected], clean=True)
        dropped = Counter(labels[json.loads(line)["line"] - 1] for line in rejected.read_bytes().splitlines())
        print(f"{FOLDER / name}.en and .de")
        for kind, count in sorted(Counter(labels).items()):
            print(f"  dropped {dropped[kind]:,} of {count:,} {kind} pairs ({dropped[kind] / count:.2%})")


def large_corpus(size: int):
    """Yields the noisy corpus again and again, each time with another number at the end, so that it is no duplicate."""
    noisy, _ = spoil(multi30k())
    for line in range(size):
        turn, place = divmod(line, len(noisy))
        yield tuple(f"{side} {turn}" for side in noisy[place])


def timing(size: int) -> None:
    flags = write("large", large_corpus(size))
    plain, cleaned = (prepare(flags, clean) for clean in (False, True))
    for name, finished in (("without", plain), ("with", cleaned)):
        cost = f"{finished.seconds:.1f} s, {finished.cpu_seconds:.1f} CPU-s, {finished.peak_mb:,.0f} MB"
        print(f"{size:,} pairs {name} cleaning: {cost}")
    print(f"  ratio {cleaned.seconds / plain.seconds:.2f}", flush=True)
    for path in flags[1::2]:
        Path(path).unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["noise", "time"])
    parser.add_argument("sizes", type=int, nargs="*", default=[1_000_000, 10_000_000], help="numbers of pairs to time")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if arguments.job == "noise":
        noise()
    else:
        for size in arguments.sizes:
            timing(size)

"""Trains `default` on a published corpus with no flags but the data and a budget, and scores its published set."""

import argparse
import gzip
import random
import sys
from pathlib import Path

from common import DATA, NMT, WORK, run

# The folder, the training files, the scored files, and the options of the sacrebleu command.
CORPORA = {
    "multi30k": ("multi30k/raw", "train.en.gz train.de.gz", "test2016.en.gz test2016.de.gz", ""),
    "iwslt15": ("iwslt15", "train.en.xz train.vi.xz", "test.en test.vi", "--tokenize none --force"),
    "kftt": ("kftt", "train.en.xz train.ja.xz", "test.en test.ja", "--tokenize char"),
    **{
        code: (f"americasnlp/{code}", f"train.es.xz train.{code}.xz", f"dev.es dev.{code}", "")
        for code in ("gn", "nah", "hch")
    },
}


def sample(paths: list[Path], pairs: int) -> list[Path]:
    """Writes the same random lines of each gzipped file."""
    samples = [WORK / "recipe" / f"{pairs}-{path.stem}" for path in paths]
    for path, copy in zip(paths, samples):
        lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
        copy.write_bytes(b"".join(random.Random(0).sample(lines, pairs)))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --budget, go to nmt train.")
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("--pairs", type=int, help="take so many pairs of multi30k")
    parser.add_argument("--name", help="the run folder's name, if not the corpus's")
    arguments, flags = parser.parse_known_args()
    place, training, scored, options = CORPORA[arguments.corpus]
    files = [DATA / place / name for name in training.split()]
    source, reference = (DATA / place / name for name in scored.split())
    folder = WORK / "recipe" / (arguments.name or arguments.corpus)
    folder.parent.mkdir(parents=True, exist_ok=True)
    if arguments.pairs:
        files = sample(files, arguments.pairs)
    if not folder.exists():
        text = ["--train-src", files[0], "--train-dst", files[1], "--cache-dir", folder.with_suffix(".cache")]
        trained = run([*NMT, "train", "--folder", folder, *text, *flags])
        print(f"{folder.name}: trained in {trained.seconds:.0f} s, with {trained.peak_mb:,.0f} MB")
    output = folder.with_suffix(".txt")
    run([*NMT, "translate", "--folder", folder, "--input", source, "--output", output])
    scoring = [sys.executable, "-m", "sacrebleu", reference, "-i", output, "-m", "bleu", "chrf", "-w", 2, "-f", "text"]
    print(run([*scoring, *options.split()]).output)


if __name__ == "__main__":
    main()

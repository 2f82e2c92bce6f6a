"""The other kinds of run on Multi30k: their speed beside the plain Transformer's, and the language model's quality."""

import argparse
import shutil
import statistics
import tempfile
from collections import Counter
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from common import MULTI30K, WORK, compare, logged, peak_mb

import tickmt
from tickmt.data.voc import BOS, load_voc

ENGLISH, GERMAN, FOLDER = MULTI30K / "train.en", MULTI30K / "train.de", WORK / "models"
VOC = FOLDER / "joint.voc"
WARM_UP, TIMED = 3, 11


def kinds() -> dict[str, dict]:
    """A word's factor is its length."""
    lines = (" ".join(f"{word}|||{len(word)}" for word in line.split()) for line in ENGLISH.read_text().splitlines())
    (FOLDER / "factored.en").write_text("\n".join(lines))
    tickmt.mkvoc(FOLDER / "factor.voc", text=FOLDER / "factored.en", index=1, n_words=100)
    plain = {"config": "multi30k", "train_src": ENGLISH, "train_dst": GERMAN}
    corpora = {tag: {"src": ENGLISH, "dst": GERMAN, "tag": tag, "weight": n} for n, tag in enumerate(("<a>", "<b>"), 1)}
    return {
        "pointer-generator": plain | {"model": "pointer_generator"},
        "both directions": plain | {"models": {"forth": {}, "back": {"translation_mode": "dst2src"}}},
        "a factor": plain | {"train_src": FOLDER / "factored.en", "feat_vocs": FOLDER / "factor.voc"},
        "two corpora": {"config": "multi30k", "corpora": corpora},
        "language model": {"config": "lm", "train_src": GERMAN, "ovoc": ""},
        "R-Drop": plain | {"hp": {"r_drop": 1.25}},
        "plain": plain,
    }


def speed(settings: dict) -> tuple[float, float]:
    """Of the median update, which leaves out one-off compilations."""
    with tempfile.TemporaryDirectory() as folder:
        short = {"num_batches": WARM_UP + TIMED, "time_every_steps": 1, "dev_split": 0, "checkpoint_every_steps": 0}
        tickmt.train_model(folder, **{"ivoc": VOC, "ovoc": VOC, "cache_dir": WORK / "cache"} | short | settings)
        return statistics.median(x["Time/tokens_per_second"] for x in logged(Path(folder))[WARM_UP:]), peak_mb()


def bigram_perplexity(part: str, discount: float) -> float:
    """Interpolated Kneser-Ney, over the same ids as the language model's."""
    voc = load_voc(VOC)
    train, test = (
        Counter(pair for ids in voc.encode(path.read_text().splitlines()).tolist() for pair in pairwise([BOS, *ids]))
        for path in (GERMAN, MULTI30K / f"{part}.de")
    )
    firsts, seconds = np.array(list(train)).T
    totals, followers = (np.bincount(firsts, weights, len(voc)) for weights in (list(train.values()), None))
    novelty = (np.bincount(seconds, minlength=len(voc)) + 0.1) / (len(train) + 0.1 * len(voc))

    def probability(a: int, b: int) -> float:
        mass = max(train[a, b] - discount, 0) + discount * followers[a] * novelty[b]
        return mass / totals[a] if totals[a] else novelty[b]

    return np.exp(-sum(count * np.log(probability(*pair)) for pair, count in test.items()) / test.total())


def language_model(epochs: int) -> None:
    folder, test = FOLDER / "lm", (MULTI30K / "test2016.de").read_text().splitlines()
    shutil.rmtree(folder, ignore_errors=True)
    tickmt.train_model(folder, config="lm", train_src=GERMAN, dev_src=MULTI30K / "valid.de", ivoc=VOC, epochs=epochs)
    for window, stride in ((256, 192), (16, 4), (5, 5)):
        print(window, stride, tickmt.LanguageModel(folder, window=window, stride=stride).evaluate(test))
    discount = min((0.6, 0.7, 0.8, 0.9), key=partial(bigram_perplexity, "valid"))
    print(f"Bigram perplexity, with a discount of {discount}: {bigram_perplexity('test2016', discount):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "lm"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    tickmt.mkvoc(VOC, text=[ENGLISH, GERMAN], joiner="@@", tag=["<a>", "<b>"], n_words=10_000)
    if args.what == "lm":
        language_model(args.epochs)
    else:
        compare({name: partial(speed, settings) for name, settings in kinds().items()}, args.rounds)

"""Settings for each kind of run beside the plain one, on the toy language."""

import random

from helpers import WORDS, read_lines, toy_pairs, write_lines

import tickmt

BOTH_WAYS = {"forth": {}, "back": {"translation_mode": "dst2src", "hp": {"ff_size": 24}}}
# Enough for a model to learn the toy language.
LEARNS = {
    "hp": {"hid_size": 32, "ff_size": 64, "res_dropout": 0.0, "rotary_base": 100},
    "optimizer": "muon",
    "learning_rate": 0.02,
    "decay_policy": "warmup_linear",
    "decay_steps": "10%",
    "num_batches": 250,
}


def factored_pairs(count, seed):
    """A word whose factor is `keep` stays as it is, and the others are translated."""
    rng = random.Random(seed)
    rows = [[(word, rng.choice(("keep", "turn"))) for word in line.split()] for line in toy_pairs(count, seed)[0]]
    targets = [" ".join(word if factor == "keep" else WORDS[word] for word, factor in row) for row in rows]
    return [" ".join(map("|||".join, row)) for row in rows], targets


def factors(toy, folder):
    src, dst = map(write_lines, (folder / "factored.en", folder / "factored.de"), factored_pairs(400, 1))
    tickmt.mkvoc(folder / "factor.voc", text=src, index=1, n_words=10)
    return {"train_src": src, "train_dst": dst, "feat_vocs": folder / "factor.voc"}


def corpora(toy, folder):
    """<de> translates, and <en> copies."""
    voc, few = folder / "tagged.voc", write_lines(folder / "few.en", read_lines(toy.src)[:150])
    tickmt.mkvoc(voc, text=[toy.src, toy.dst], tag=["<de>", "<en>"], n_words=100)
    entries = {
        "german": {"src": str(toy.src), "dst": str(toy.dst), "weight": 3, "tag": "<de>"},
        "english": {"src": str(few), "dst": str(few), "weight": 2, "tag": "<en>"},
    }
    return {"corpora": entries, "train_src": "", "train_dst": "", "ivoc": voc, "ovoc": voc}


def language_model(toy, folder):
    return {"model": "lm", "train_dst": "", "ovoc": "", "hp": {"window": 6, "stride": 4}}


KINDS = {
    "pointer-generator": lambda toy, folder: {"model": "pointer_generator"},
    "both ways": lambda toy, folder: {"models": BOTH_WAYS},
    "factors": factors,
    "corpora": corpora,
    "language model": language_model,
}

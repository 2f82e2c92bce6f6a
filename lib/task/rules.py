"""The rules by which the configs `default` and `finetune` choose their settings.

Nearly everything follows from two numbers: the tokens in the corpus, and the tokens that the run will see.
docs/recipe.md says where the rules were measured, and where they extrapolate.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..settings.layering import override_hp
from ..settings.schema import merge
from ..settings.training import Settings

SELF_CHOOSING = ("default", "finetune")
DEV_TRANSLATION_COST = 4  # Translating a token with a beam takes about as long as training on so many.
MIN_PAIRS_FOR_LENGTH_PENALTY = 50  # Fewer dev pairs would choose it by chance.
_HOUR = 3600
_TOKENS_PER_WEIGHT = 4  # A larger model is better only if the run shows it this many tokens for each weight.
_R_DROP_PASSES = 80  # From here on, half as many passes with R-Drop are better.
_EXACT_SOFTMAX_PASSES = 10  # With fewer, the further passes that a sampled softmax buys are worth more.
_MAX_BATCH_LEN = 8192  # A larger update is added up from several batches.
_MIN_BATCH_LEN = 512
_DEV_SHARE = 0.04  # Translating the dev sets takes about this share of the time.


class Size(NamedTuple):
    """A model's width and layers, and the fewest target tokens that a corpus needs in order to deserve it."""

    width: int
    encoder_layers: int
    decoder_layers: int
    corpus_tokens: float


SIZES = (
    Size(64, 2, 2, 0),
    Size(96, 3, 2, 0),
    Size(128, 4, 2, 1e5),
    Size(160, 4, 2, 3e5),
    Size(192, 4, 2, 1e6),
    Size(256, 4, 2, 2e6),
    Size(320, 6, 3, 3e6),
    Size(512, 6, 6, 2.5e7),  # Transformer base.
    Size(1024, 6, 6, 4e8),  # Transformer big.
)
AUGMENTATIONS = {
    "augment_stand_ins": 0.05,
    "augment_names": 0.05,
    "augment_casing": 0.01,
    "augment_typos": 0.15,
    "augment_final_stops": 0.02,
    "augment_single_words": 0.02,
    "subword_dropout": 0.05,
}
_SUBWORD_DROPOUT_PASSES = 20  # It lengthens the text, which pays only in a run that repeats the corpus so often.


@dataclass(frozen=True)
class Situation:
    """What the rules go by. The defaults stand in for a corpus that has not been read yet."""

    corpus_tokens: float = 1e6  # The target tokens in an epoch.
    longest: int = _MAX_BATCH_LEN  # A batch must hold a sentence of so many tokens.
    dev_pairs: int = 0
    dev_tokens: int = 0
    vocabulary: int = 8000
    is_joint: bool = False  # Whether every model has one vocabulary for both sides.
    augmentations: Collection[str] = ()  # These suit the vocabularies and the models.
    ranks: int = 1
    work: float | None = None  # What the budget buys on this machine, in the units of `cost_per_token`.


def vocabulary_size(text_bytes: float, budget_seconds: float) -> int:
    """Returns the number of joint subwords for a corpus with so much text on both sides together.

    A large output layer is slow, so a short budget gets a smaller one. The machine has no say in this, so that
    `nmt prepare` can run on another than `nmt train`.
    """
    for_corpus = 2400 * (text_bytes / 1e5) ** 0.33
    for_budget = 8000 * max(1, budget_seconds / (2 * _HOUR)) if budget_seconds else math.inf
    return int(round(min(max(for_corpus, 1000), for_budget, 32_000), -2))


def usual_speed(cores: int, gpus: int, precision: str) -> float:
    """Returns the work that one rank usually does in a second. It stands until some updates have been timed."""
    if gpus:
        return 2e13
    return (9e10 if precision == "float32" else 2.7e11) * cores**0.9


def softmax_size(vocabulary: int, softmax_words: int) -> int:
    """Returns how many words get a logit in training: those of a sampled softmax, or else the whole vocabulary."""
    return min(vocabulary, softmax_words or vocabulary)


def cost_per_token(hp: Mapping[str, Any], vocabulary: int) -> float:
    """Returns the work of training on a target token and a source token, as operations in large matrix products.

    Each weight takes six operations. A narrow model takes longer than that, as more of its work is element-wise.
    """
    width = hp["hid_size"]
    passes = 2 if hp.get("r_drop") else 1
    return passes * 6 * (_layer_weights(hp) + vocabulary * width) * (1 + 90 / width)


def choose_for_new_model(situation: Situation, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings of `default` that vary. They suit what the user has `given`, which overrides them."""
    given_hp = given.get("hp", {})
    softmax_words = given.get("problem_opts", {}).get("softmax_words", _softmax_words(situation, given))
    situation = replace(situation, vocabulary=softmax_size(situation.vocabulary, softmax_words))
    hp = _architecture(_choose_size(situation, given), given_hp) | {"share_emb": situation.is_joint}
    tokens = _tokens_seen(situation, given, override_hp(hp, given_hp))
    is_plain_transformer = given.get("model", Settings.model) == "transformer" and not given.get("models")
    if is_plain_transformer and situation.work and tokens >= _R_DROP_PASSES * situation.corpus_tokens:
        hp["r_drop"] = 1.25
    final_hp = override_hp(hp, given_hp)
    tokens = _tokens_seen(situation, given, final_hp)
    chosen = {
        "hp": hp,
        "problem_opts": {"softmax_words": softmax_words},
        "learning_rate": _learning_rate(final_hp["hid_size"], tokens, given.get("optimizer", "muon")),
        "fit_len_alpha": situation.dev_pairs >= MIN_PAIRS_FOR_LENGTH_PENALTY and not given.get("models"),
    }
    regularisation = _regularisation(situation, final_hp, tokens / situation.corpus_tokens)
    return merge(chosen, regularisation, _schedule(situation, given, tokens, _passes_from_scratch(situation)))


def choose_for_fine_tuning(situation: Situation, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings of `finetune` that vary. What is `given` includes the parent's hp."""
    passes = round(_clip(2e5 / situation.corpus_tokens, 4, 40))
    hp = override_hp(_architecture(SIZES[0], {}), given.get("hp", {}))
    tokens = min(_tokens_seen(situation, given, hp, passes), most_passes("finetune") * situation.corpus_tokens)
    unsuited = {name: 0 for name in AUGMENTATIONS if name not in situation.augmentations}  # The rest are inherited.
    return unsuited | _schedule(situation, given, tokens, passes)


def most_passes(config: str) -> float:
    """Returns the passes over the corpus at which a run ends although some of its budget is left."""
    return {"default": 400, "finetune": 40}.get(config, math.inf)


def _passes_from_scratch(situation: Situation) -> float:
    """Returns the length of a run for which the user gave none."""
    passes = _clip(20 * (4e5 / situation.corpus_tokens) ** 0.35, 10, 100)
    return float(f"{min(passes, 1e10 / situation.corpus_tokens):.2g}")


def _softmax_words(situation: Situation, given: Mapping[str, Any]) -> int:
    """Returns the size of a sampled softmax, or 0 for the exact one, which is better unless time is short."""
    hp = override_hp(_architecture(_choose_size(situation, given), {}), given.get("hp", {}))
    tokens = _tokens_seen(situation, given, hp)
    batch_len, _ = _batches(situation, given, tokens)
    labels = 20 * batch_len**0.5  # A batch has about so many different ones.
    words = 256 * round((labels + situation.vocabulary / 8) / 256)
    is_short_of_time = situation.work and tokens < _EXACT_SOFTMAX_PASSES * situation.corpus_tokens
    saves_much = 2 * words < situation.vocabulary and hp["hid_size"] < 512
    return words if is_short_of_time and saves_much else 0


def _learning_rate(width: int, tokens: float, optimizer: str) -> float:
    """Returns the highest rate, which is lower for a wider model and for a longer run."""
    updates = tokens / _update_tokens(tokens)
    rate = 0.01 * (128 / width) ** 0.5 * min(1, 3500 / updates) ** 0.3
    return float(f"{min(rate, 0.012 if optimizer == 'muon' else 0.002):.2g}")


def _regularisation(situation: Situation, hp: Mapping[str, Any], passes: float) -> dict[str, Any]:
    """Returns dropout, label smoothing, weight decay and augmentation. The more passes, the more of them."""
    has_r_drop = bool(hp.get("r_drop"))
    can_memorise = 2 * _layer_weights(hp) > situation.corpus_tokens
    most_dropout = (0.2 if has_r_drop else 0.3) if can_memorise else 0.1
    repeats_often = can_memorise and passes >= 10
    shares = {name: share for name, share in AUGMENTATIONS.items() if name in situation.augmentations}
    if passes < _SUBWORD_DROPOUT_PASSES or not can_memorise:
        shares.pop("subword_dropout", None)
    return shares | {
        "hp": {
            "res_dropout": round(_clip(0.065 * math.log2(passes / 3), 0.0, most_dropout), 2),
            "label_smoothing": 0.2 if repeats_often and not has_r_drop else 0.1,
        },
        "optimizer_opts": {"weight_decay": 0.2 if repeats_often else 0.1},
    }


def _choose_size(situation: Situation, given: Mapping[str, Any]) -> Size:
    """Returns the largest model that the corpus deserves, and that the run is long enough for."""
    chosen = SIZES[0]
    for size in SIZES:
        hp = _architecture(size, {})
        tokens = _tokens_seen(situation, given, hp)
        if situation.corpus_tokens >= size.corpus_tokens and tokens >= _TOKENS_PER_WEIGHT * _layer_weights(hp):
            chosen = size
    return chosen


def _architecture(size: Size, given_hp: Mapping[str, Any]) -> dict[str, Any]:
    width = given_hp.get("hid_size", size.width)
    # Rotary positions need heads of an even width.
    head_counts = (width // 64 if width > 256 else 4, 4, 6, 5, 3, 2)
    return {
        "hid_size": width,
        "ff_size": 2 * width if width < 512 else 11 * width // 4,
        "num_heads": next((count for count in head_counts if width % (2 * count) == 0), 1),
        "num_layers_enc": size.encoder_layers,
        "num_layers_dec": size.decoder_layers,
    }


def _layer_weights(hp: Mapping[str, Any]) -> int:
    """Returns about how many weights a model has outside its embedding tables."""
    width = hp["hid_size"]
    attention = 4 * width**2
    feed_forward = 3 * width * (hp.get("ff_size") or width)
    encoder_layers, decoder_layers = (
        hp.get(f"num_layers_{stack}") or hp.get("num_layers", 6) for stack in ("enc", "dec")
    )
    return encoder_layers * (attention + feed_forward) + decoder_layers * (2 * attention + feed_forward)


def _tokens_seen(situation: Situation, given: Mapping[str, Any], hp: Mapping[str, Any], passes: float = 0) -> float:
    """Returns the target tokens of the whole run, by the budget or by the user's limits.

    Without either, it makes those `passes`, or else as many as suit a new model.
    """
    if situation.work:
        affordable = situation.work / cost_per_token(hp, situation.vocabulary)
        return min(affordable, most_passes("default") * situation.corpus_tokens)
    limits = []
    if given.get("epochs"):
        limits.append(given["epochs"] * situation.corpus_tokens)
    if updates := given.get("num_batches"):
        tokens = 1e7
        for _ in range(10):  # The size of an update depends on the result, which settles in a few rounds.
            batch_len, batches = _batches(situation, given, tokens)
            tokens = updates * batch_len * batches
        limits.append(tokens)
    return min(limits, default=(passes or _passes_from_scratch(situation)) * situation.corpus_tokens)


def _update_tokens(tokens: float) -> float:
    """Returns the best size of an update, in a run that sees so many tokens."""
    return 4.2 * tokens**0.42


def _batches(situation: Situation, given: Mapping[str, Any], tokens: float) -> tuple[int, int]:
    """Returns the tokens in a batch and the batches in an update, which give every rank the same share."""
    wanted = min(_update_tokens(tokens), situation.corpus_tokens)
    each_rank = math.ceil(wanted / situation.ranks / given.get("batch_len", _MAX_BATCH_LEN))
    each_rank = given.get("optimizer_opts", {}).get("sync_every_steps") or (1 if "batch_len" in given else each_rank)
    batches = given.get("update_batches") or each_rank * situation.ranks
    batch_len = max(
        round(min(wanted / batches, _MAX_BATCH_LEN), -2), _MIN_BATCH_LEN, min(situation.longest, _MAX_BATCH_LEN)
    )
    return given.get("batch_len", int(batch_len)), batches


def _schedule(situation: Situation, given: Mapping[str, Any], tokens: float, passes: float) -> dict[str, Any]:
    """Returns the batches, the dev intervals and the length, which is `passes` unless the user gave one."""
    batch_len, batches = _batches(situation, given, tokens)
    affordable = _DEV_SHARE * tokens / (DEV_TRANSLATION_COST * max(1, situation.dev_tokens))
    translations = max(count for count in (2, 4, 5, 10, 20) if count <= max(2, affordable))
    if situation.dev_tokens < 2000:  # The scores of so few sentences would pick the best weights by chance.
        translations = 2
    has_length = given.get("epochs") or given.get("num_batches")
    has_own_sum = given.get("optimizer_opts", {}).get("sync_every_steps")
    return {
        "batch_len": batch_len,
        "update_batches": 0 if batches == situation.ranks or has_own_sum else batches,
        "epochs": 0.0 if has_length else float(passes),
        "num_batches": Settings.num_batches,
        "score_dev_every": f"{min(10, 100 / translations):g}%",
        "translate_dev_every": f"{100 / translations:g}%",
    }


def _clip(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)

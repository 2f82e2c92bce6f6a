"""A translation model's hyperparameters, and those of its search. Checking them needs no TensorFlow."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from ...data.lengths import LENGTH_OFFSET
from ...settings.model import ModelHp
from ...settings.original import IdleHp
from ...settings.schema import setting

MAX_OUTPUT_TOKENS = 10_000  # The search sets memory aside for the longest translation that it allows.
_LENGTH_MARGIN = 1.25  # The limits lie this many times beyond the ratios that are usual in training.
_MAX_CHARS_PER_TOKEN = 16
_PARTS = 64  # Ratios are whole numbers of these parts, so that the limits need only integer arithmetic.


class LengthRatios(NamedTuple):
    """Bounds on a translation's length over its source's. They are never narrower than these, the original's."""

    least: float = 0.25
    most: float = 2.0

    @staticmethod
    def around(least: float, most: float) -> LengthRatios:
        """Returns bounds that leave a margin around the ratios that are usual in a corpus."""
        narrowest = LengthRatios()
        least = math.floor(least / _LENGTH_MARGIN * _PARTS) / _PARTS
        most = math.ceil(most * _LENGTH_MARGIN * _PARTS) / _PARTS
        return LengthRatios(min(least, narrowest.least), max(most, narrowest.most))

    @staticmethod
    def between(source_kind: str, target_kind: str) -> LengthRatios:
        """Returns bounds for a model whose training pairs are unknown, from the kinds of its vocabularies."""
        if (source_kind == "char") == (target_kind == "char"):
            return LengthRatios()
        return LengthRatios(most=_MAX_CHARS_PER_TOKEN) if target_kind == "char" else LengthRatios(least=0)


@dataclass(frozen=True)
class SearchSettings:
    """These settings steer the search. A run stores them among its hp, and a command's flags override them."""

    TITLE: ClassVar[str] = "Search"
    STORED_IN_RUN: ClassVar[bool] = True  # So --help shows none of these defaults.

    beam_size: int = setting(12, "Hypotheses kept at each step; 1 is greedy search.", least=1, below=1025)
    beam_spread: float = setting(3.0, "Drop hypotheses this far behind the best finished one.")
    len_alpha: float = setting(1.0, "A score is the log-probability over (1 + length/6) to this power.")
    len_norm: Literal["offset", "length"] = setting("offset", "length puts the length itself in that place.")
    attn_beta: float = setting(0.0, "Weight of the penalty for source tokens that got little attention.")
    max_len: int | None = setting(
        None, "The most output tokens, if not as the training pairs suggest.", least=1, below=MAX_OUTPUT_TOKENS + 1
    )
    min_len: int | None = setting(None, "The fewest, with EOS, likewise.", below=MAX_OUTPUT_TOKENS + 1)
    replace: bool = setting(False, "Put the most attended source word in the place of _UNK_.")
    length_ratios: LengthRatios = LengthRatios()  # The model's spec fills these in.

    def length_limits(self, source: Any) -> tuple[Any, Any]:
        """Returns the fewest and the most output tokens, for a source length with EOS or a tensor of such lengths."""
        fewest_parts, most_parts = (round(ratio * _PARTS) for ratio in self.length_ratios)
        least = source * fewest_parts // _PARTS - 1
        most = (source * most_parts + round(LENGTH_OFFSET * most_parts)) // _PARTS
        if self.min_len is not None:
            least = 0 * source + self.min_len  # The product gives it the shape of `source`.
        if self.max_len is not None:
            most = 0 * source + self.max_len
        return least, most


@dataclass(frozen=True)
class SamplingSettings:
    """These settings ask for several translations of a line, or for random ones."""

    n_best: int = setting(1, "Translations of each line; the beam is widened to at least this.", least=1, below=1025)
    sample: bool = setting(False, "Draw each token at random from the model, in place of beam search.")
    temperature: float = setting(1.0, "Sampling: the logits are divided by this.", least=0.001)
    top_k: int = setting(0, "Sampling: draw from this many of the likeliest tokens; 0 for all.")
    top_p: float = setting(
        1.0, "Sampling: draw from the likeliest tokens that add up to this.", least=1e-6, below=1.001
    )
    seed: int = setting(42, "Sampling: the seed.", below=2**32)


@dataclass(frozen=True)
class TranslationHp(IdleHp, SearchSettings, ModelHp):
    """A translation model's hyperparameters are the Transformer's, and the defaults for its search."""

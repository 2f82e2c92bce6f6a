"""A translation model's hyperparameters, and those of its search. Checking them needs no TensorFlow."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ...settings.model import ModelHp
from ...settings.schema import setting

BATCH_SIZE = 64  # Sentences that are translated at a time.


@dataclass(frozen=True)
class SearchSettings:
    """Search"""

    beam_size: int = setting(12, "Hypotheses kept at each step; 1 is greedy search.", least=1, below=1025)
    beam_spread: float = setting(3.0, "Drop hypotheses this far behind the best finished one.")
    len_alpha: float = setting(1.0, "A score is the log-probability over (1 + length/6) to this power.")
    len_norm: Literal["offset", "length"] = setting("offset", "length puts the length itself in that place.")
    attn_beta: float = setting(0.0, "Weight of the penalty for source tokens that got little attention.")
    max_len: int | None = setting(None, "The most output tokens, if not 2 x source + 3.", least=1)
    min_len: int | None = setting(None, "The fewest, with EOS, if not source / 4 - 1.")
    replace: bool = setting(False, "Put the most attended source word in the place of _UNK_.")

    def length_limits(self, source: Any) -> tuple[Any, Any]:
        """The fewest and the most output tokens, for a source's length or a tensor of lengths."""
        least = source // 4 - 1 if self.min_len is None else 0 * source + self.min_len
        return least, 2 * source + 3 if self.max_len is None else 0 * source + self.max_len


@dataclass(frozen=True)
class Variety:
    """Several translations, and random ones"""

    n_best: int = setting(1, "Translations of each line; the beam is widened to at least this.", least=1, below=1025)
    sample: bool = setting(False, "Draw each token at random from the model, in place of beam search.")
    temperature: float = setting(1.0, "Sampling: the logits are divided by this.", least=0.001)
    top_k: int = setting(0, "Sampling: draw from this many of the likeliest tokens; 0 for all.")
    top_p: float = setting(
        1.0, "Sampling: draw from the likeliest tokens that add up to this.", least=1e-6, below=1.001
    )
    seed: int = setting(42, "Sampling: the seed.", below=2**32)


@dataclass(frozen=True)
class Hp(SearchSettings, ModelHp):
    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(
        ("concrete_heads", "alive_heads"), "is not supported: heads cannot be pruned"
    )

    translator: Literal["ingraph"] = setting("ingraph", "Search always runs in the graph.")

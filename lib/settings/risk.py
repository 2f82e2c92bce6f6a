"""Defines the options of minimum risk training."""

from dataclasses import dataclass
from typing import Any, Literal

from ..errors import UsageError
from . import schema
from .schema import setting

_MAX_SAMPLES = 10_000
_MAX_BEAM = 1024


@dataclass(frozen=True)
class CandidateSearch:
    """The keys of `hypo_inference_flags`, which say how a sentence's candidate translations are found."""

    mode: Literal["sample", "greedy", "beam_search"] = setting("sample", "beam_search gives the num_hypos best.")
    sampling_strategy: Literal["random", "greedy"] = setting("random", "greedy makes the mode sample greedy too.")
    sampling_temperature: float = setting(1.0, "When sampling, the logits are divided by this.", least=0.001)

    @property
    def is_greedy(self) -> bool:
        """Whether it finds only one translation, by taking the likeliest token at each step."""
        return self.mode == "greedy" or (self.mode == "sample" and self.sampling_strategy == "greedy")


@dataclass(frozen=True)
class RiskOptions:
    """The keys of `problem-opts` that only minimum risk training reads."""

    num_hypos: int = setting(100, "mrt: translations drawn for each source.", least=1, below=_MAX_SAMPLES + 1)
    alpha: float = setting(0.005, "mrt: candidates are weighted by their probabilities to this power.", least=1e-6)
    target_in_hypos: bool = setting(True, "mrt: the reference is a candidate too.")
    mean_over_seq: bool = setting(False, "mrt: divide each log-probability by the candidate's length.")
    score: Literal["BLEU", "chrF", "token_bleu"] = setting(
        "BLEU", "mrt: what a candidate earns. token_bleu counts ids, not text, and is MRTProblem's default."
    )
    loss_type: Literal["minus_bleu", "one_minus_bleu"] = setting("minus_bleu", "mrt: a candidate's cost, by its score.")
    hypo_inference_flags: dict[str, Any] = setting({}, "mrt: how the candidates are found.")

    def __post_init__(self) -> None:
        search = self.candidate_search
        if search.mode == "beam_search" and self.num_hypos > _MAX_BEAM:
            raise UsageError(f"with the mode beam_search, num_hypos may be {_MAX_BEAM} at most")
        if self.translations == 1 and not self.target_in_hypos:
            raise UsageError("one candidate has none to be compared with; draw more, or turn target_in_hypos on")

    @property
    def candidate_search(self) -> CandidateSearch:
        """The checked `hypo_inference_flags`."""
        return schema.load(CandidateSearch, self.hypo_inference_flags, "key of hypo_inference_flags")

    @property
    def translations(self) -> int:
        """How many translations the search gives for each source."""
        return 1 if self.candidate_search.is_greedy else self.num_hypos

"""What the decoder asks of an engine, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ....data.batching import by_size
from ....data.ragged import Array
from ...loading import TOKENS_PER_SENTENCE

_MAX_HYPOTHESES = 4096  # A batch with a very wide beam has fewer sentences.


@dataclass
class Job:
    """One sentence, or one piece of a long line."""

    source: list[int]  # With EOS.
    factors: list[list[int]] = field(default_factory=list)  # Each as long as the source.
    tag_length: int = 0  # The source starts with a corpus tag of so many tokens.
    key: int = 0  # Seed for sampling.
    prefix: list[int] = field(default_factory=list)
    terms: list[list[int]] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)  # The text of the ids past the vocabulary's end.


class Hypothesis(NamedTuple):
    ids: list[int]  # With EOS, unless the length limit cut it off.
    focus: list[int]  # The source position, after any tag, that each token attended to most.
    token_log_probs: list[float]
    log_prob: float
    score: float
    is_cut: bool  # The length limit ended it, or a likelier translation.


class Engine(Protocol):
    def search(self, jobs: Sequence[Job]) -> list[list[Hypothesis]]:
        """Each job's translations, the best first. All ranks call it with the same jobs, and share the work."""


def batches_of(jobs: Sequence[Job], batch_size: int, beam: int) -> list[Array]:
    """Places in `jobs`. The longest come first, so that lanes finish together and memory runs out at once."""
    sizes = np.array([len(job.source) for job in jobs], np.int64)
    count = max(1, min(batch_size, _MAX_HYPOTHESES // beam))
    return by_size(sizes, count * TOKENS_PER_SENTENCE, count, descending=True)


def in_order(batches: Sequence[Array], results: Sequence[list[list[Hypothesis]]]) -> list[list[Hypothesis]]:
    found = {place: result for index, batch in zip(batches, results) for place, result in zip(index.tolist(), batch)}
    return [found[place] for place in range(len(found))]

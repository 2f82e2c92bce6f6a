"""What the translation pipeline asks of an engine, and what it gets back."""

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
    """What an engine translates as a unit: the ids of one sentence, or of one piece of a long line."""

    source: list[int]  # These ids end in EOS.
    factors: list[list[int]] = field(default_factory=list)  # Each is as long as the source.
    tag_length: int = 0  # The source starts with a corpus tag of so many tokens.
    seed: int = 0  # Sampling draws from this, so that a sample does not depend on its batch.
    needs_focus: bool = False  # Without this, an engine may leave a hypothesis's `focus` empty.
    prefix: list[int] = field(default_factory=list)  # The translation must start with these ids.
    terms: list[list[int]] = field(default_factory=list)  # The translation must hold each of these runs of ids.
    # A prefix or a term may have tokens that the vocabulary lacks. They get the ids past its end, in this order.
    extra_tokens: list[str] = field(default_factory=list)


class Hypothesis(NamedTuple):
    """One translation of a job, as ids."""

    ids: list[int]  # They end in EOS, unless the length limit cut it off.
    focus: list[int]  # This is the source position, after any tag, that each token attended to most.
    token_log_probs: list[float]
    log_prob: float
    score: float  # This is the log-probability after the length and coverage penalties.
    is_cut: bool  # The length limit ended it, or a likelier translation.


class Engine(Protocol):
    """An engine runs a model's search on jobs. It knows ids, and nothing of text."""

    lanes: int  # It can search this many batches side by side.

    def with_n_best(self, n_best: int) -> Engine:
        """Returns an engine that shares this one's weights, and gives up to `n_best` translations of each job."""

    def search(self, jobs: Sequence[Job]) -> list[list[Hypothesis]]:
        """Returns each job's translations, the best first. All ranks call it with the same jobs, and share the work."""


def batches_of(jobs: Sequence[Job], batch_size: int, beam_size: int) -> list[Array]:
    """Groups jobs of similar length, and returns each batch as its places in `jobs`.

    The longest come first, so that lanes finish together, and so that any lack of memory shows at once.
    """
    lengths = np.array([len(job.source) for job in jobs], np.int64)
    max_sentences = max(1, min(batch_size, _MAX_HYPOTHESES // beam_size))
    return by_size(lengths, max_sentences * TOKENS_PER_SENTENCE, max_sentences, descending=True)


def in_order(batches: Sequence[Array], results: Sequence[list[list[Hypothesis]]]) -> list[list[Hypothesis]]:
    """Returns the n-best lists in the order of the jobs, given each batch's places and each batch's results."""
    by_place: dict[int, list[Hypothesis]] = {}
    for places, n_best_lists in zip(batches, results):
        by_place.update(zip(places.tolist(), n_best_lists))
    return [by_place[place] for place in range(len(by_place))]

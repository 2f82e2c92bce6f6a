"""The problem of minimum risk training.

Before each update, a rank draws candidates for its pairs, scores them, and runs the model over them once without
gradients. That gives the risk's gradient for each candidate's log-probability. The candidates are then ordinary
examples with that number as their weight, so they can be cut up between micro-batches and lanes at will.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from ....data.packing import Side
from ....data.ragged import Array, Batch, Ragged, offsets, ranges
from ....data.shuffle import scramble
from ....distributed.ranks import Ranks
from ....hardware import Hardware
from ....layers.mode import Mode
from ....layers.model import Model, Sides, labels_of
from ....settings.model import ProblemOptions
from ....train.scoring import Scorer
from ...problem import DefaultProblem, ProblemPart
from ..models.transformer import Transformer
from ..spec import TranslationSpec
from .candidates import Candidate, CandidateFinder, length_limit
from .objective import sentence_risk
from .scores import score_candidates

_CANDIDATES_AT_ONCE = 4096  # So many are held as lists, before they become arrays.
_TOKENS_PER_LANE = 2304  # A micro-batch of candidates has at most so many on a CPU.
_TOKENS_ON_GPU = 8192
_SCORED_TOKENS_ON_CPU = 1024
_WORK_PER_CANDIDATE = 2  # Drawing and scoring a candidate take about as long as its gradient.


class _Values(NamedTuple):
    """The candidates' `Batch.values`. All but `gradient` are a sentence's, and only its first candidate has them."""

    gradient: Array  # The risk's gradient for the candidate's log-probability.
    risk: Array
    tokens: Array  # The reference's length.
    expected_score: Array  # This and the next are multiplied by that length, since all counters are divided by it.
    candidates: Array


class MinimumRiskProblem(DefaultProblem):
    """Minimises the expected cost of a translation model's own candidates, for each token of the references."""

    value_count = len(_Values._fields)
    has_gate_noise = False  # Candidates are weighed with the heads that they were drawn with.

    def __init__(self, parts: dict[str, ProblemPart], options: ProblemOptions) -> None:
        super().__init__(parts, replace(options, softmax_words=0))  # Log-probabilities need the whole softmax.
        (self.part,) = parts.values()
        self.work_per_token = _WORK_PER_CANDIDATE * (options.translations + options.target_in_hypos)
        # This brings the candidates' gradients to about the size of a cross-entropy's, so that float16 holds them.
        self._gradient_scale = options.translations / options.alpha

    def example_maker(self, hardware: Hardware) -> CandidateMaker:
        """Returns what turns an update's pairs into weighted candidates."""
        return CandidateMaker(self, hardware)

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns the logits [target tokens, vocabulary] of the same pass that `loss` makes."""
        return self.part.model.logits(self.after_word_dropout(self.part, sides), mode)

    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        """Returns the sums over a batch of candidates. `loss` has the risk's value, and the risk's gradient, scaled."""
        target = sides[-1]
        values = _Values(*target.values)

        def total(by_token: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.where(target.positions == 0, by_token, 0.0))

        weighted = -self._cross_entropy(sides, self._gradient_scale * values.gradient, mode)
        return {
            "loss": total(values.risk) + (weighted - tf.stop_gradient(weighted)),
            "tokens": total(values.tokens),
            "expected_score": total(values.expected_score),
            "candidates": total(values.candidates),
        }

    def divisor(self, tokens: tf.Tensor) -> tf.Tensor:
        """Returns the usual divisor for references with that many `tokens`, and undoes the scale of `loss`."""
        return super().divisor(tokens) * self._gradient_scale

    def _cross_entropy(self, sides: Sides, weights: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Returns minus the target tokens' log-probabilities, summed with `weights` [tokens]."""
        model = self.part.model
        labels, _ = labels_of(sides[-1])
        if type(model).logits is not Model.logits:  # Its distribution is not the output layer's, as with a pointer.
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(sides, mode))
            return tf.reduce_sum(weights * losses)
        states = model.states(self.after_word_dropout(self.part, sides), mode)
        return model.output.loss(model.project(states, mode), labels, weights, 0.0, mode)


class CandidateMaker:
    """Turns the pairs that one rank has for an update into its candidates. It sends no message to another rank."""

    def __init__(self, problem: MinimumRiskProblem, hardware: Hardware) -> None:
        self.options = problem.options
        self.spec = cast(TranslationSpec, problem.part.spec)
        self.batch_len = _TOKENS_ON_GPU if hardware.is_gpu else _TOKENS_PER_LANE * hardware.lanes
        self.find = CandidateFinder(cast(Transformer, problem.part.model), self.spec, self.options, hardware)
        scored_tokens = _TOKENS_ON_GPU if hardware.is_gpu else _SCORED_TOKENS_ON_CPU
        self._scorer = Scorer(problem, hardware, Ranks(), scored_tokens, training=True)

    def __call__(self, batches: Sequence[Batch]) -> Batch:
        """Returns the candidates of all the `batches`, with their `_Values`."""
        pairs = Batch.join(batches)
        limits = np.concatenate([np.full(len(batch), length_limit(batch)) for batch in batches])
        group_count = math.ceil(len(pairs) * self.options.translations / _CANDIDATES_AT_ONCE)
        weighted = []
        for index in np.array_split(np.argsort(pairs.sizes, kind="stable"), min(group_count, len(pairs))):
            group = pairs.take(index)
            weighted.append(self.weigh(group, self.find(group, limits[index])))
        return Batch.join(weighted)

    def weigh(self, pairs: Batch, candidates: Sequence[Sequence[Candidate]]) -> Batch:
        """Returns each pair's distinct `candidates` as examples with their `_Values`."""
        references = pairs.sides[-1].tolist()
        scores = [score_candidates(self.options.score, self.spec.target, *pair) for pair in zip(references, candidates)]
        counts = np.array([len(own) for own in candidates])
        bounds = offsets(counts)
        examples = _as_examples(pairs, candidates, counts)

        # If all of a sentence's candidates score alike, their weights do not matter, and none has a gradient.
        has_gradient = np.repeat([np.ptp(own) > 0 for own in scores], counts)
        log_probs = np.zeros(len(examples))
        if has_gradient.any():
            log_probs[has_gradient] = self._scorer.log_probs(examples.take(np.flatnonzero(has_gradient)))

        lengths = examples.sides[-1].lengths
        values = _Values(*np.zeros((len(_Values._fields), len(examples))))
        for first, end, own_scores, reference in zip(bounds, bounds[1:], scores, references):
            result = sentence_risk(log_probs[first:end], lengths[first:end], own_scores, self.options)
            values.gradient[first:end] = result.gradient * has_gradient[first]
            values.risk[first] = result.risk
            values.tokens[first] = len(reference)
            values.expected_score[first] = result.expected_score * len(reference)
            values.candidates[first] = len(own_scores) * len(reference)
        return replace(examples, values=tuple(values)).take(np.flatnonzero(has_gradient | (values.tokens > 0)))


def _as_examples(pairs: Batch, candidates: Sequence[Sequence[Candidate]], counts: Array) -> Batch:
    """Returns an example for each of the pairs' `counts` [pairs] candidates, each with its own key for dropout."""
    repeated = pairs.take(np.repeat(np.arange(len(pairs)), counts))
    targets = Ragged.of([ids for own in candidates for ids in own])
    places = ranges(np.zeros_like(counts), counts).astype(np.uint64)
    return Batch((*repeated.sides[:-1], targets), scramble(repeated.keys) + places)

"""Fits the search's length penalty to a finished model, because a weak one writes too little."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...console import log
from ...train.checkpoints import read_arrays
from ...train.evalset import EvalSet
from ...train.run import Run
from ...train.tickers.base import Ticker
from .decoding.pipeline import TranslationPipeline
from .decoding.tensorflow_engine import TensorFlowEngine
from .metrics import Scoring

_STRONGER_PENALTIES = (1.3, 1.6, 2.0)
_LONG_ENOUGH = 0.98  # Of the references' length.


class Trial(NamedTuple):
    """What a length penalty gave on the dev set."""

    len_alpha: float
    scores: dict[str, float]  # These are BLEU and chrF.
    length_ratio: float  # The translations' characters over the references'.


def best_trial(try_out: Callable[[float], Trial]) -> Trial:
    """Raises the penalty from 1, for as long as the translations are too short and BLEU plus chrF goes up."""
    best = try_out(1.0)
    for len_alpha in _STRONGER_PENALTIES:
        if best.length_ratio >= _LONG_ENOUGH:
            break
        trial = try_out(len_alpha)
        if sum(trial.scores.values()) <= sum(best.scores.values()):
            break
        best = trial
    return best


@dataclass
class LengthPenaltyTicker(Ticker):
    """Once the run is finished, tries penalties on a dev set with the best weights, and stores the one to use."""

    engines: dict[str, TensorFlowEngine]  # The test set is translated with these, so the result is put there.
    dev_set: EvalSet

    def on_finished(self, run: Run) -> None:
        """Chooses the penalty, and writes it into config.yaml."""
        if not run.is_finished:
            return
        with run.step.using_weights(run.ranks.on_master(lambda: read_arrays(run.folder.checkpoints.find())[0])):
            best = best_trial(lambda len_alpha: self._try_out(run, len_alpha))
        self.engines[self.dev_set.model] = self._engine_with(best.len_alpha)
        run.ranks.on_master(lambda: run.folder.store_len_alpha(best.len_alpha))
        scores = ", ".join(f"{self.dev_set.name}/{name} {score:.4g}" for name, score in best.scores.items())
        log.info("The length penalty is len_alpha %g, which gives %s", best.len_alpha, scores)

    def _engine_with(self, len_alpha: float) -> TensorFlowEngine:
        engine = self.engines[self.dev_set.model]
        if engine.spec.hp.len_alpha == len_alpha:
            return engine
        spec = replace(engine.spec, hp=replace(engine.spec.hp, len_alpha=len_alpha))
        return TensorFlowEngine(engine.model, spec, engine.hardware, engine.ranks)

    def _try_out(self, run: Run, len_alpha: float) -> Trial:
        engine = self._engine_with(len_alpha)
        sources, references = self.dev_set.scored_columns()
        outputs: Sequence[str] = []
        if run.ranks.is_master or engine.ranks is run.ranks:
            outputs = TranslationPipeline(engine, engine.spec, tag=self.dev_set.tag, name="").translate(sources)
        references = [engine.spec.target.rejoin(line) for line in references]

        def judge() -> Trial:
            scores, _ = Scoring.suiting(references).score(outputs, [references])
            return Trial(len_alpha, scores, sum(map(len, outputs)) / sum(map(len, references)))

        return run.ranks.on_master(judge)

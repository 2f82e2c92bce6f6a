"""Scores translation models on their dev and test sets as training goes."""

from collections.abc import Mapping
from typing import Any

from ...atomic import write_text
from ...console import log
from ...distributed.ranks import Ranks
from ...hardware import Hardware
from ...train.evalset import EvalSet
from ...train.run import Run
from ...train.scoring import Scorer
from ...train.tickers.dev import DevTicker
from ..model_set import ModelSet
from .decoding.pipeline import Translation, TranslationPipeline
from .decoding.tensorflow_engine import TensorFlowEngine
from .metrics import Scoring
from .pictures import summaries
from .signatures import store_signatures
from .spec import TranslationSpec

_SAMPLES = 4  # This many of a set's first lines are shown in TensorBoard.


class TranslateTicker(DevTicker):
    """Translates the dev sets at each interval, for BLEU and chrF."""

    is_slow = True


class LossMeasure:
    """Gives the loss and the accuracies of a set, with the network that the set is for."""

    def __init__(self, networks: Mapping[str, Any], hardware: Hardware, ranks: Ranks, batch_len: int) -> None:
        self._scorers = {name: Scorer(network, hardware, ranks, batch_len) for name, network in networks.items()}

    def __call__(self, run: Run, eval_set: EvalSet) -> dict[str, float]:
        """Scores the set's references, given its sources."""
        return self._scorers[eval_set.model].summary(eval_set.batch)


class TranslationMeasure:
    """Translates a set, keeps the output in the run folder, and scores it against the references as they were read.

    The `ranks` share the translating. They are the run's, or a single one to leave it all to rank 0.
    """

    def __init__(
        self, models: ModelSet[TranslationSpec], networks: Mapping[str, Any], hardware: Hardware, ranks: Ranks
    ) -> None:
        self.engines = {
            model.name: TensorFlowEngine(networks[model.name], model.spec, hardware, ranks)
            for model in models.models
            if model.options.translation_mode is not None
        }
        self._sets_with_logged_signatures: set[str] = set()

    def __call__(self, run: Run, eval_set: EvalSet) -> dict[str, float]:
        """Returns BLEU and chrF, or nothing for a model that is not translated."""
        if not (engine := self.engines.get(eval_set.model)):
            return {}
        sources = eval_set.lines[0]
        outputs: list[str] = []
        samples: list[Translation] = []
        if run.ranks.is_master or engine.ranks is run.ranks:
            outputs = TranslationPipeline(engine, engine.spec, tag=eval_set.tag, name=eval_set.name).translate(sources)
            quiet_pipeline = TranslationPipeline(engine, engine.spec, tag=eval_set.tag, name="")
            samples = [n_best[0] for n_best in quiet_pipeline.search(sources[:_SAMPLES])]
        if run.ranks.is_master:
            _show_samples(run, engine.spec, eval_set, samples)
        return run.ranks.on_master(lambda: self._score(run, engine.spec, eval_set, outputs))

    def _score(self, run: Run, spec: TranslationSpec, eval_set: EvalSet, outputs: list[str]) -> dict[str, float]:
        path = run.folder.path / "translations" / f"{eval_set.name}-{run.clock.step}.txt"
        write_text(path, "".join(f"{line}\n" for line in outputs))
        assert eval_set.scored_lines is not None
        references = [spec.target.rejoin(eval_set.lines[1][index]) for index in eval_set.scored_lines]
        scored_outputs = [outputs[index] for index in eval_set.scored_lines]
        scores, signatures = Scoring.suiting(references).score(scored_outputs, [references])
        if eval_set.name not in self._sets_with_logged_signatures:
            by_tag = {f"{eval_set.name}/{metric}": signature for metric, signature in signatures.items()}
            store_signatures(run.folder, by_tag)
            for tag, signature in by_tag.items():
                log.info("%s signature: %s", tag, signature)
            self._sets_with_logged_signatures.add(eval_set.name)
        return scores


def _show_samples(run: Run, spec: TranslationSpec, eval_set: EvalSet, samples: list[Translation]) -> None:
    """Sends the first lines' translations and alignments to TensorBoard."""
    source_words = spec.text_fields[0].text(eval_set.lines[0][:_SAMPLES], eval_set.name)
    sources = [spec.source.rejoin(line) for line in source_words]
    references = [spec.target.rejoin(line) for line in eval_set.lines[1][:_SAMPLES]]
    for summary in summaries(eval_set.name, sources, samples, references):
        run.notify("on_summary", summary)

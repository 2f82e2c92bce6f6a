"""Translates the dev sets as training goes."""

from ...console import log
from ...files import write_text
from ...train.evalset import EvalSet
from ...train.run import Run
from ...train.tickers.dev import DevTicker
from .decoder import Decoder
from .engine import TensorFlowEngine
from .metrics import Scoring
from .pictures import summaries

_SAMPLES = 4  # The first lines of each set are shown in TensorBoard.


class TranslateTicker(DevTicker):
    """BLEU and chrF."""

    is_slow = True


class TranslationMeasure:
    """Translates a set, keeps the output, and scores it against the reference text as it was read."""

    def __init__(self, engine: TensorFlowEngine) -> None:
        self.engine, self.spec = engine, engine.spec
        self._signed: set[str] = set()

    def __call__(self, run: Run, part: EvalSet) -> dict[str, float]:
        decoder = Decoder(self.engine, self.spec, tag=part.tag, name=part.name)
        takes_part = run.ranks.is_master or self.engine.ranks is run.ranks
        outputs = decoder.translate(part.lines[0]) if takes_part else []
        samples = (
            Decoder(self.engine, self.spec, tag=part.tag, name="").search(part.lines[0][:_SAMPLES])
            if takes_part
            else []
        )
        if run.ranks.is_master:
            sources, references = (
                list(map(reading.voc.rejoin, reading.text(lines[:_SAMPLES], part.name)))
                for reading, lines in zip((self.spec.readings[0], self.spec.readings[-1]), part.lines)
            )
            for summary in summaries(part.name, sources, [found[0] for found in samples], references):
                run.notify("on_summary", summary)
        return run.ranks.on_master(lambda: self._score(run, part, outputs))

    def _score(self, run: Run, part: EvalSet, outputs: list[str]) -> dict[str, float]:
        path = run.folder.path / "translations" / f"{part.name}-{run.clock.step}.txt"
        write_text(path, "".join(f"{line}\n" for line in outputs))
        assert part.scored_lines is not None
        references = [self.spec.target.rejoin(part.lines[1][index]) for index in part.scored_lines]
        scored_outputs = [outputs[index] for index in part.scored_lines]
        scores, signatures = Scoring.suiting(references).score(scored_outputs, [references])
        if part.name not in self._signed:
            log.info("Signatures of %s: %s", part.name, "; ".join(f"{name} {x}" for name, x in signatures.items()))
            self._signed.add(part.name)
        return scores

"""Scores translations with sacreBLEU, in the way that suits their references' script and length."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...console import log
from ...data.ragged import Array
from ...errors import UsageError

TRANSLATION_SCORES = ("BLEU", "chrF")
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3040-\u30ff\uff66-\uff9f"
_OTHER_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\ua000-\ua48f"  # Thai, Lao, Tibetan, Burmese, Khmer, Yi.
# Text that was segmented beforehand has few runs this long.
_UNSPACED_RUN = re.compile(f"[{_HAN}{_KANA}{_OTHER_UNSPACED}]{{5,}}")
_UNSPACED_SHARE = 0.2  # Of all characters. A little of such text among words between spaces does not count.
_CHINESE_SHARE = 0.95  # Of the characters in those runs that are Han.
_BLEU_ORDER = 4


@dataclass(frozen=True)
class Scoring:
    """How translations are scored against some references."""

    tokenizer: Literal["13a", "zh", "char"]  # sacreBLEU's, for BLEU.
    main_metric: str  # The one to go by.

    @staticmethod
    def suiting(references: Sequence[str]) -> Scoring:
        """Splits scripts without spaces into characters, and goes by chrF if most lines are too short for BLEU."""
        import sacrebleu

        unspaced = "".join(run for line in references for run in _UNSPACED_RUN.findall(line))
        tokenizer: Literal["13a", "zh", "char"] = "13a"
        if len(unspaced) > _UNSPACED_SHARE * sum(map(len, references)):
            is_chinese = len(re.findall(f"[{_HAN}]", unspaced)) >= _CHINESE_SHARE * len(unspaced)
            tokenizer = "zh" if is_chinese else "char"
        tokenize = sacrebleu.BLEU(tokenize=tokenizer).tokenizer
        long_enough = sum(len(tokenize(line).split()) >= _BLEU_ORDER for line in references)
        return Scoring(tokenizer, "BLEU" if 2 * long_enough >= len(references) else "chrF")

    def metrics(self, with_ter: bool = False) -> dict[str, Any]:
        """Returns sacreBLEU's metrics by their names. TER is too slow for every dev run."""
        import sacrebleu

        metrics = {"BLEU": sacrebleu.BLEU(force=True, tokenize=self.tokenizer), "chrF": sacrebleu.CHRF()}
        if with_ter:
            is_unspaced = self.tokenizer != "13a"
            metrics["TER"] = sacrebleu.TER(normalized=is_unspaced, asian_support=is_unspaced)
        return metrics

    def score(
        self, outputs: Sequence[str], references: Sequence[Sequence[str]], with_ter: bool = False
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Returns the scores and their signatures, given `references` [files, lines] in which blanks are missing."""
        metrics = self.metrics(with_ter)
        present = without_blanks(references)
        scores = {name: metric.corpus_score(outputs, present).score for name, metric in metrics.items()}
        return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}


def without_blanks(references: Sequence[Sequence[str]]) -> list[list[str | None]]:
    """Returns `references` [files, lines] with None for each blank one, which sacreBLEU takes as missing."""
    return [[line if line.strip() else None for line in lines] for lines in references]


def scorable_lines(sources: Sequence[str], references: Sequence[str], name: str) -> Array:
    """Returns the indices of the pairs in which neither side is blank, and reports how many others `name` has."""
    scorable = np.flatnonzero([bool(source.strip() and target.strip()) for source, target in zip(sources, references)])
    if not len(scorable):
        raise UsageError(f"every pair of {name} has a blank side, so there is nothing to score")
    if blank := len(sources) - len(scorable):
        log.warning("%d of the %d pairs of %s have a blank side and are not scored", blank, len(sources), name)
    return scorable

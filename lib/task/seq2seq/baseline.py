"""Tests whether a model's scores differ from a baseline's by more than chance, with sacreBLEU's paired bootstrap."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...console import log
from ...errors import UsageError
from ...plugins import is_users_class
from ...train.folder import RunFolder
from ..model_set import ModelSet
from .metrics import Scoring, without_blanks
from .spec import TranslationSpec

SIGNIFICANCE_LEVEL = 0.05
MAX_PAIRS = 50_000  # sacreBLEU holds all resamples at once, in 72 kB for each pair.
# Even if one model wins on every line that differs, a coin does that too often on fewer: 2 in 2**5 is over 0.05.
_MIN_DIFFERING_LINES = 6


def baseline_options(folder: str | Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the baseline's keywords for `Translator`, from those that were `given` for the model that is tested.

    Both translate in the same way. The baseline has its own best weights, and no name, class or tag that it cannot use.
    """
    models = ModelSet.load(RunFolder(folder), TranslationSpec)
    spec = (models.find(given.get("model_name", "")) or models.first).spec
    applies = {
        "checkpoint": False,
        "ensemble": False,
        "model_name": bool(models.first.name),
        "model": is_users_class(spec.kind),
        "tag": any(spec.tags),
    }
    return {name: value for name, value in given.items() if applies.get(name, True)} | {"folder": str(folder)}


def check_size(pairs: int) -> None:
    """Refuses a test set that is too large to resample."""
    if pairs > MAX_PAIRS:
        raise UsageError(f"--baseline takes {MAX_PAIRS:,} pairs at most, not {pairs:,}; give it a sample of the set")


def paired_test(
    scoring: Scoring, outputs: Sequence[str], baseline_outputs: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """Returns the baseline's BLEU and chrF, each with the difference and its p-value, and logs what they mean.

    `references` are [files, lines].
    """
    from sacrebleu.significance import PairedTest

    systems = [("baseline", baseline_outputs), ("model", outputs)]
    metrics = scoring.metrics()
    signatures, results = PairedTest(systems, metrics, without_blanks(references), test_type="bs")()
    differing_lines = sum(ours != theirs for ours, theirs in zip(outputs, baseline_outputs))
    comparison: dict[str, Any] = {"differing_lines": differing_lines}
    for name, (full_name, signature) in zip(metrics, signatures.items()):  # sacreBLEU's name for chrF is chrF2.
        theirs, ours = results[full_name]
        difference = ours.score - theirs.score
        p_value = ours.p_value if difference else 1.0  # For equal outputs sacreBLEU gives its lowest p-value.
        is_significant = p_value < SIGNIFICANCE_LEVEL and differing_lines >= _MIN_DIFFERING_LINES
        comparison[name.lower()] = {
            "score": theirs.score,
            "difference": difference,
            "p_value": p_value,
            "significant": is_significant,
            "signature": str(signature),
        }
        verdict = "not significant"
        if is_significant:
            verdict = "significantly better" if difference > 0 else "significantly worse"
        log.info("%s %.2f against the baseline's %.2f: %s (p = %.3f)", name, ours.score, theirs.score, verdict, p_value)
    return comparison

"""Scores of translations, from sacreBLEU with its defaults."""

from collections.abc import Sequence

TRANSLATION_SCORES = ("BLEU", "chrF")


def score_translations(
    outputs: Sequence[str], references: Sequence[str], with_ter: bool = False
) -> tuple[dict[str, float], dict[str, str]]:
    """The scores, and their signatures. TER is too slow for every dev run."""
    import sacrebleu

    metrics = dict(zip(TRANSLATION_SCORES, (sacrebleu.BLEU(force=True), sacrebleu.CHRF())))
    metrics |= {"TER": sacrebleu.TER()} if with_ter else {}
    scores = {name: metric.corpus_score(outputs, [references]).score for name, metric in metrics.items()}
    return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}

"""Logs a dev or test run's scores in lines that a terminal can hold."""

from collections.abc import Mapping

from ...console import MESSAGE_WIDTH, log

# The log leaves these out, as it does the scores of token classes. They are all in metrics.jsonl.
_MINOR_SCORES = {"known_accuracy", "top5_accuracy", "top10_accuracy", "sentence_accuracy", "tokens"}


def is_main_score(tag: str) -> bool:
    """Tells whether a tag such as `Dev/BLEU` names one of the few scores that people go by."""
    return tag.count("/") == 1 and tag.partition("/")[2] not in _MINOR_SCORES


def log_scores(scores: Mapping[str, float], best_metric: str, step: int | None = None) -> None:
    """Logs the main scores and that of the `best_metric`. Each set starts a line, and each line names the `step`."""
    start = [] if step is None else [f"step {step}"]
    best_score = best_metric.split("/", 1)[-1]  # The name of its set may be left out.
    lines_by_set: dict[str, list[list[str]]] = {}
    for tag, value in scores.items():
        set_name, _, score = tag.partition("/")
        if is_main_score(tag) or score == best_score:
            item = f"{tag} {value:.4g}"
            lines = lines_by_set.setdefault(set_name, [])
            if not lines or len(" | ".join([*lines[-1], item])) > MESSAGE_WIDTH:
                lines.append(list(start))
            lines[-1].append(item)
    for lines in lines_by_set.values():
        for items in lines:
            log.info("%s", " | ".join(items))

"""Tells the user what a run is about to do, and what has come of it."""

import logging
import shlex
from collections import Counter
from datetime import datetime, timedelta
from typing import Any

from ..console import log
from ..data.voc import EOS
from ..settings import schema
from ..settings.augmentation import AugmentationSettings
from ..settings.duration import describe_duration
from ..train.checkpoints import read_label
from ..train.run import Run
from .corpora import Prepared
from .plan import Forecast, Launch
from .registry import task_of_run

_LABEL_COLUMNS = 14
_TEXT_COLUMNS = 74  # With the time and the label, a line has under 100.
_SAMPLED_PAIRS = 100
_LONG_RUN_SECONDS = 3600


def announce_plan(run: Run, prepared: Prepared, forecast: Forecast) -> dict[str, str]:
    """Logs the plan, a sample pair and the finishing time. Returns the plan, for the run folder."""
    summary = _summary(run, prepared, forecast)
    log.info("The plan; a flag or an --hp key overrides any of these choices:")
    for label, text in summary.items():
        log.info("%s", _row(label, text))
    sample = _sample(prepared)
    for label, text in zip(("Source sample", "Target sample") if len(sample) > 1 else ["Sample"], sample):
        # This logger's lines do not reach train.log, as the run folder must hold no training text.
        logging.getLogger("tickmt").info("%s", _row(label, text))
    end = datetime.now() + timedelta(seconds=min(forecast.seconds, 1e9))
    when = f"{end:%H:%M}" if end.date() == datetime.now().date() else f"{end:%H:%M on %Y-%m-%d}"
    log.info("The run will finish at about %s, in %s", when, describe_duration(forecast.seconds))
    if forecast.seconds > _LONG_RUN_SECONDS and not run.settings.budget:
        log.info("For a model in less time, start a new folder with a budget, such as --budget 30m")
    return summary


def announce_result(run: Run, launch: Launch, suggests_commands: bool) -> None:
    """Logs a finished run's best score, and perhaps the commands that a user wants next."""
    label = read_label(run.folder.checkpoints.model("best"))
    if (metric := launch.plan.best_metric) and "score" in label:
        log.info("The best weights are those of step %d, with %s %.4g", label["step"], metric.tag, label["score"])
        if label["step"] == 0:
            log.warning("Training did not improve on the starting weights, so commands use those")
    if not suggests_commands:
        return
    folder = shlex.quote(str(run.folder.path))
    log.info("For a report: nmt report --folder %s --output report.html", folder, extra={"is_command": True})
    log.info("Next: %s", task_of_run(vars(run.settings)).next_command.format(folder=folder), extra={"is_command": True})


def corpus_facts(prepared: Prepared) -> list[dict[str, Any]]:
    """Returns each corpus's name, its number of training pairs, and the numbers left out by reason."""
    return [
        {
            "name": text.name,
            "is_plain": not text.extract,
            "pairs": len(selection.kept),
            "dropped": dict(Counter(text.left_out) + Counter(selection.dropped)),
        }
        for text, selection in zip(prepared.texts, prepared.selections)
    ]


def _summary(run: Run, prepared: Prepared, forecast: Forecast) -> dict[str, str]:
    settings = run.settings
    spec = prepared.models.first.spec
    hp = spec.hp
    pairs = sum(len(selection.kept) for selection in prepared.selections)
    tokens = sum(selection.target_tokens for selection in prepared.selections)
    languages = ", from {} into {}".format(*prepared.languages) if all(prepared.languages) else ""
    sizes = {voc.fingerprint: f"{len(voc):,}" for voc in (spec.vocs[role] for role in spec.ROLES)}
    layers = f"{hp.num_layers_enc} encoder and {hp.num_layers_dec} decoder" if len(spec.ROLES) > 1 else hp.num_layers
    batches = settings.batches_per_update(run.ranks.size)
    rows = {
        "Corpus": f"{pairs:,} examples with {tokens:,} target tokens{languages}",
        "Vocabulary": f"{' and '.join(sizes.values())} tokens",
        "Model": f"width {hp.hid_size}, {layers} layers",
        "Length": f"{forecast.updates:,} updates, which are {forecast.epochs:.1f} passes over the corpus",
        "Updates": f"{batches * settings.batch_len:,} tokens each, with the optimizer {settings.optimizer}",
        "Learning rate": f"{settings.learning_rate:g}, with the policy {settings.decay_policy}",
        "Regularisation": f"dropout {hp.res_dropout:g}, label smoothing {hp.label_smoothing:g}",
    }
    if words := settings.problem_options.softmax_words:
        rows["Vocabulary"] += f", of which each batch's softmax takes about {words:,}"
    if hp.r_drop:
        rows["Regularisation"] += f", R-Drop {hp.r_drop:g}"
    if changes := [name for name in schema.fields(AugmentationSettings) if getattr(settings, name)]:
        rows["Augmentation"] = ", ".join(schema.dashed(name.removeprefix("augment_")) for name in changes)
    if prepared.plan.dev_sets:
        rows["Dev runs"] = f"loss every {settings.score_dev_every.plain()}"
        if settings.translate_dev:
            rows["Dev runs"] += f", translation every {settings.translate_dev_every.plain()}"
        if settings.fit_len_alpha:
            rows["Dev runs"] += "; then the length penalty"
    return rows


def _sample(prepared: Prepared) -> list[str]:
    """Returns the columns of a training example of middling length, so that the user sees how the files were read."""
    selection = prepared.selections[0]
    lines = selection.kept[:: max(1, len(selection.kept) // _SAMPLED_PAIRS)]
    by_length = lines[selection.corpus.sides[-1].lengths_of(lines).argsort(kind="stable")]
    middling = by_length[[len(by_length) // 3]]
    columns: dict[int, str] = {}
    for side, text_field in zip(selection.corpus.sides, selection.corpus.source.text_fields):
        text = text_field.voc.decode([index for index in side.take(middling).ids.tolist() if index != EOS])
        columns.setdefault(text_field.column, "".join(char if char.isprintable() else " " for char in text))
    return [text if len(text) <= _TEXT_COLUMNS else f"{text[: _TEXT_COLUMNS - 1]}…" for text in columns.values()]


def _row(label: str, text: str) -> str:
    return f"  {label:<{_LABEL_COLUMNS}} {text}"

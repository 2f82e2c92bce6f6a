"""Writes a package's README.md, in the form of a model card on the Hugging Face Hub.

It is made of numbers and choices alone. The names of corpora and files never reach it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import yaml

from .. import __version__
from ..data.languages import Languages
from ..plugins import is_users_class
from ..settings import schema
from ..settings.augmentation import AugmentationSettings
from ..settings.sources import shipped_configs
from ..train.checkpoints import read_label
from .loading import LoadedWeights, WeightsChoice
from .model_set import ModelSet, NamedModel
from .redacting import without_paths
from .report import tables
from .report.stored_run import StoredRun
from .run_languages import languages_of_model

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")  # An underscore within a word is plain.


def model_card(choice: WeightsChoice, loaded: LoadedWeights[Any]) -> str:
    """Returns the card of the chosen model: its languages, its use, its recipe, and the scores of these weights."""
    run = StoredRun.read(choice.folder, "")
    model = run.models.find(choice.model_name) or run.models.first
    languages = languages_of_model(run.folder, choice.model_name)
    translates = "target" in model.spec.ROLES
    sections = [
        _metadata(languages, translates),
        f"# {_escaped(_title(languages, translates))}",
        *_usage(loaded, translates),
        "## Recipe",
        _table(("", ""), _recipe(run, loaded).items()),
        "## Scores",
        *_scores(run, model, loaded),
    ]
    return "\n\n".join(sections) + "\n"


def _metadata(languages: Languages, translates: bool) -> str:
    """Returns the YAML header by which the Hub lists the model. It knows languages without their regions."""
    task = "translation" if translates else "text-generation"
    codes = list(dict.fromkeys(code.partition("-")[0] for code in languages if code))
    values = {"library_name": "tickmt", "pipeline_tag": task} | ({"language": codes} if codes else {})
    return f"---\n{yaml.safe_dump(values, sort_keys=False)}---"


def _title(languages: Languages, translates: bool) -> str:
    if translates:
        return f"Translation from {languages}" if any(languages) else "Translation model"
    return f"Language model of {languages.source}" if languages.source else "Language model"


def _usage(loaded: LoadedWeights[Any], translates: bool) -> list[str]:
    spec = loaded.spec
    use = "nmt translate --folder MODEL --input FILE" if translates else "nmt score --folder MODEL --src FILE"
    paragraphs = [
        f"This package was made by tickmt {__version__}. MODEL is its folder, or `hf://OWNER/NAME`.",
        f"    {use}\n    nmt train --init-from MODEL --folder runs/tuned ...",
    ]
    if is_users_class(spec.kind):
        kind = _escaped(without_paths(spec).kind)
        paragraphs.append(f"It needs the class {kind}, which is not in the package; give that as `--model`.")
    if tags := [tag for tag in (*spec.tags, *spec.older_tags) if tag]:
        paragraphs.append(f"`--tag` takes these corpus tags: {_escaped(', '.join(tags))}.")
    return paragraphs


def _recipe(run: StoredRun, loaded: LoadedWeights[Any]) -> dict[str, str]:
    rows = tables.plan_from_settings(replace(run, models=ModelSet.of_one(without_paths(loaded.spec))))
    rows["Weights"] = f"{sum(array.size for array in loaded.weights.values()):,}"
    if isinstance(step := read_label(loaded.path).get("step"), int) and step:
        rows["Weights"] += f", after update {step:,}"
    if (config := (run.about.get("recipe") or {}).get("config")) in shipped_configs():
        rows["Config"] = config
    if pairs := sum(corpus.pairs for corpus in tables.corpus_counts(run)):
        rows["Training text"] = f"{pairs:,} examples"
    if run.settings.get("init_from") or run.settings.get("pre_init_model_checkpoint"):
        rows["Start"] = "the weights of another model"
    if changes := [name for name in schema.fields(AugmentationSettings) if run.settings.get(name)]:
        rows["Augmentation"] = ", ".join(schema.dashed(name.removeprefix("augment_")) for name in changes)
    return rows


def _scores(run: StoredRun, model: NamedModel[Any], loaded: LoadedWeights[Any]) -> list[str]:
    scores = _scores_of_weights(run, model, loaded)
    if not scores:
        return ["Training did not score these weights. `nmt evaluate` does."]
    rows = [(tag, format(x, tables.SCORE_FORMATS.get(tag.partition("/")[2], ".4g"))) for tag, x in scores.items()]
    paragraphs = ["Training measured these on its own dev and test sets.", _table(("Score", "Value"), rows)]
    if signatures := [f"    {tag}  {_one_line(run.signatures[tag])}" for tag in scores if tag in run.signatures]:
        paragraphs.append(f"The search had a beam of {model.spec.hp.beam_size}. sacreBLEU's signatures are:")
        paragraphs.append("\n".join(signatures))
    return paragraphs


def _scores_of_weights(run: StoredRun, model: NamedModel[Any], loaded: LoadedWeights[Any]) -> Mapping[str, float]:
    """Returns those of the model's scores that are known to be of the packaged weights, by tags such as Dev/BLEU.

    The dev scores of the best weights' step are theirs. The test set is scored with the run's default weights at its
    end, so that score is out of date if they are from a later step.
    """
    checkpoints = run.folder.checkpoints
    is_best = loaded.path == checkpoints.model("best")
    is_default = is_best or (loaded.path == checkpoints.model("latest") and not checkpoints.model("best").exists())
    step = read_label(loaded.path).get("step")
    if not (is_default and isinstance(step, int)):
        return {}
    own_tag = re.compile(rf"(?P<set>Dev\d*|Test){re.escape(model.options.dev_suffix or '')}/(?P<score>\w+)")
    scores = {}
    for match in filter(None, map(own_tag.fullmatch, tables.score_tags(run))):
        is_test = match["set"] == "Test"
        scored_at, value = run.series[match[0]].at_or_last(None if is_test else step)
        if scored_at >= step if is_test else is_best and scored_at == step:
            scores[match[0]] = value
    return scores


def _table(header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| {_escaped(label)} | {_escaped(text)} |" for label, text in (header, *rows)]
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


def _escaped(text: str) -> str:
    """Returns Markdown that shows the text as it is."""
    return _MARKUP.sub(r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return " ".join(str(text).split())

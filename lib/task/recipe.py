"""A run's recipe: the settings that lie beneath the user's own flags and config file.

They come from a shipped config and its rules, the preset, or the run that is fine-tuned. The run folder keeps them,
so that the same command resumes the run after any of those has changed.
"""

import json
from collections.abc import Callable, Container, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal, get_origin

from ..console import log
from ..errors import UsageError
from ..settings import schema, training
from ..settings.augmentation import AugmentationSettings
from ..settings.duration import parse_duration
from ..settings.layering import override
from ..settings.model import ModelHp, ProblemOptions, model_options
from ..settings.problems import problem_kind
from ..settings.sources import read_yaml, shipped_configs
from ..settings.span import Span
from ..settings.training import Draft, OptimizerOptions, Recipe, Settings
from ..train.folder import RunFolder
from .model_set import factor_roles, voc_path
from .registry import task_of_model, task_of_run
from .rules import SELF_CHOOSING, Situation, choose_for_fine_tuning, choose_for_new_model

LIMITS = ("num_batches", "epochs")
# What fine-tuning inherits. Nothing here names a file or a service, and classes must be named again.
_INHERITED = {
    *schema.fields(AugmentationSettings),
    *schema.fields(training.BatchSettings),
    *schema.fields(training.OptimizerSettings),
    *("model", "models", "hp", "problem", "problem_opts", "max_srclen", "max_dstlen"),
    *("num_batches", "epochs", "patience", "checkpoint_every_steps", "keep_checkpoints_max"),
    *("score_dev_every", "translate_dev", "translate_dev_every"),
} - {"dump_dir", "reset_horizon"}
_CHOICE_OF_PAIRS = ("clean", "drop_duplicates", "max_length_ratio", "dev_split")
# A run folder may have been downloaded, so its recipe is not trusted with other settings that are text.
RECIPE_SETTINGS = {*_INHERITED, "best_metric"} | {
    name
    for name, field in schema.fields(Settings).items()
    if field.type in (bool, int, float, Span) or get_origin(field.type) is Literal
}


def choose_recipe(given: dict[str, Any], config: str, resumed: RunFolder | None) -> tuple[Recipe | None, Draft | None]:
    """Returns the recipe for a command with the user's `given` settings and the shipped `config`, if it names one.

    A run that is resumed keeps its own, unless the command names another config.
    There is a draft too if rules or a budget have yet to complete the recipe.
    """
    if not resumed:
        parent = RunFolder(given["init_from"]) if given.get("init_from") else None
        config = config or _implied_config(given, parent)
        rules = _rules_of(config, parent)
        recipe = _compose(given, rules or config, parent, read_shipped)
        if config == "default" and parent:  # It lends fine-tuning its cleaning.
            recipe.settings["clean"] = True
        if rules == "finetune" and parent:  # A rate above the parent's own would undo its training.
            rate = recipe.settings["learning_rate"]
            recipe.settings["learning_rate"] = min(rate, inherited_settings(parent).get("learning_rate", rate))
        if rules == "default" and given.get("pre_init_model_checkpoint") and "hid_size" not in given.get("hp", {}):
            raise UsageError("default would choose a model that the starting weights do not fit; give --init-from")
        draft = Draft(rules, recipe.settings, given) if rules or given.get("budget") else None
        return recipe._replace(config=config or recipe.config), draft
    stored, about = resumed.read_config()
    kept = about.get("recipe")
    _refuse_other_budget(given.get("budget", ""), (kept or {}).get("budget", ""), resumed)
    if kept and config in ("", kept["config"]):
        checked = schema.check(Settings, kept["settings"])
        settings = {name: checked[name] for name in checked if name in RECIPE_SETTINGS}
        return Recipe(kept["config"], settings, kept.get("budget", ""), kept.get("is_fitted", False)), None
    if kept and config in SELF_CHOOSING:
        raise UsageError(f"{resumed.path} did not begin with --config {config}; use a new folder, or remove that flag")
    parent = resumed if stored.get("init_from") else None
    recipe = _compose(given, config, parent, read_shipped if kept else _read_unrecorded)
    return (recipe if recipe.settings else None), None


def fit(recipe: Recipe, draft: Draft, situation: Situation, measured: Mapping[str, Any] | None = None) -> Settings:
    """Returns the settings that the draft's rules choose in this situation, with the `measured` ones over those."""
    given = _with_checked_numbers(draft.given)
    chosen: dict[str, Any] = {}
    if draft.rules == "default":
        chosen = choose_for_new_model(situation, given)
    elif draft.rules == "finetune":
        inherited: dict[str, Any] = {
            name: draft.fixed[name] for name in ("hp", "optimizer_opts") if name in draft.fixed
        }
        chosen = choose_for_fine_tuning(situation, override(inherited, given))
        chosen["translate_dev"] = len(task_of_run(override(draft.fixed, given)).spec_type.ROLES) > 1
    settings = override(draft.fixed, schema.check(Settings, schema.merge(chosen, measured or {})))
    recipe = Recipe(recipe.config, settings, draft.given.get("budget", ""), is_fitted=True)
    return Settings(**override(beneath(recipe, draft.given), draft.given), recipe=recipe, draft=draft)


def beneath(recipe: Recipe | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recipe's settings, less those for which the user has `given` something to take their place.

    What is given for the whole run is taken out of each model's own options.
    """
    settings = dict(recipe.settings) if recipe else {}
    # Rules, pruning and minimum risk training only propose a length, so either of the user's limits replaces both.
    is_length_a_guess = recipe and (recipe.is_fitted or problem_kind(settings).config)
    if is_length_a_guess and any(given.get(name) for name in LIMITS):
        settings = _without(settings, LIMITS)
    if "len_alpha" in given.get("hp", {}) or not given.get("translate_dev", True):
        settings.pop("fit_len_alpha", None)
    if "models" in settings:
        settings["models"] = {
            name: _without(options, ["class"] if given.get("model") else [])
            | {"hp": _without(options.get("hp", {}), given.get("hp", {}))}
            for name, options in settings["models"].items()
        }
    return settings


def names_vocabulary(given: Mapping[str, Any]) -> bool:
    """Tells whether the settings name a source vocabulary, as the original's scripts do."""
    return bool(given.get("ivoc")) or any(options.inp_voc for options in model_options(given).values())


def _with_checked_numbers(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings with the nested ones checked too, since the rules compute with those."""
    return dict(given) | {
        "hp": schema.check(ModelHp, schema.subset(ModelHp, given.get("hp", {})), "hp"),
        "optimizer_opts": schema.check(OptimizerOptions, given.get("optimizer_opts", {}), "optimizer option"),
        "problem_opts": schema.check(ProblemOptions, given.get("problem_opts", {}), "problem option"),
    }


def _implied_config(given: Mapping[str, Any], parent: RunFolder | None) -> str:
    """Returns the self-choosing config of a command that names none, or nothing if it does not get one."""
    if parent and (config := problem_kind(given).config):
        return config
    if parent:
        return "" if parent.lends_schedule and not (given.get("budget") or given.get("train")) else "default"
    has_own_model = given.get("config") and given.get("hp")
    if names_vocabulary(given) or has_own_model:
        return ""
    return task_of_model(given.get("model", Settings.model)).self_choosing_config


def _rules_of(config: str, parent: RunFolder | None) -> str:
    """Returns the config whose rules apply. A parent's model is given, so only the rules of fine-tuning are left."""
    if config not in SELF_CHOOSING:
        return ""
    return "finetune" if parent else config


def _refuse_other_budget(budget: str, first_budget: str, folder: RunFolder) -> None:
    if budget and not (first_budget and parse_duration(budget) == parse_duration(first_budget)):
        raise UsageError(
            f"{folder.path} was planned {f'for --budget {first_budget}' if first_budget else 'without --budget'}; "
            "restore that, or use a new --folder. To train it for longer, give more --num-batches with --reset-horizon"
        )


def vocabularies_of(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that name the folder's copies of those vocabularies that are not `given`."""
    stored = folder.read_config()[0]
    factors = factor_roles(len(stored.get("feat_vocs", ())))
    values: dict[str, Any] = {}
    for name, options in model_options(stored).items():
        values["feat_vocs"] = [str(voc_path(folder, name, role)) for role in factors]
        flags = options.voc_flags
        roles = task_of_model(options.class_).spec_type.ROLES
        paths = ["" if given.get(flag) else str(voc_path(folder, name, role)) for flag, role in zip(flags, roles)]
        if name:
            values.setdefault("models", {})[name] = dict(zip(("inp_voc", "out_voc"), paths))
        else:
            values |= dict(zip(flags, paths))
    return values


def read_shipped(name: str) -> dict[str, Any]:
    """Returns the settings of a shipped config."""
    return schema.check(Settings, read_yaml(shipped_configs()[name]))


def _read_unrecorded(name: str) -> dict[str, Any]:
    """Returns a shipped config as it was before run folders recorded their recipes. That file must never change."""
    recipes = json.loads(resources.files("tickmt.configs").joinpath("unrecorded-recipes.json").read_bytes())
    name_then = "default" if name == "small" else name
    return schema.check(Settings, recipes[name_then]) if name_then in recipes else read_shipped(name)


def _compose(
    given: Mapping[str, Any], config: str, parent: RunFolder | None, read: Callable[[str], dict[str, Any]]
) -> Recipe:
    settings = read(config) if config else {}
    kind = problem_kind(override(settings, given))
    settings = override(kind.settings, settings)
    if parent:
        if kind.config:  # Such a problem goes on with the parent's pairs, and must hold the same ones out.
            settings = choice_of_pairs(parent) | settings
        is_own_folder = parent.path == Path(given.get("folder", ""))
        return Recipe(config, override(inherited_settings(parent, keeps_frozen=is_own_folder), settings))
    values = override(settings, given)
    # The hp concrete_heads alone does not describe a model, so such a run still needs the preset.
    if any(options.hp.keys() - {"concrete_heads"} for options in model_options(values).values()):
        return Recipe(config, settings)
    preset = task_of_model(values.get("model", Settings.model)).preset
    log.info("No --hp was given, so the run starts from the config %r", preset)
    return Recipe(config or preset, override(read(preset), settings))


def inherited_settings(folder: RunFolder, keeps_frozen: bool = False) -> dict[str, Any]:
    """Returns the settings that a run takes from the folder whose model it fine-tunes."""
    values = {name: value for name, value in folder.read_config()[0].items() if name in _INHERITED}
    if not (kind := problem_kind(values)).is_inherited:
        values |= {"problem": "default", "problem_opts": _without(values.get("problem_opts", {}), kind.own_options)}
    if not keeps_frozen:  # What the parent held still was its own choice.
        values["optimizer_opts"] = _without(values.get("optimizer_opts", {}), ("variables", "frozen", "rate_factors"))
    return values


def choice_of_pairs(folder: RunFolder) -> dict[str, Any]:
    """Returns the settings by which the folder's run dropped pairs, and held some out."""
    return {name: value for name, value in folder.read_config()[0].items() if name in _CHOICE_OF_PAIRS}


def _without(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}

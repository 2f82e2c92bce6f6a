"""A run's recipe: the settings that lie beneath the user's own flags and config file.

They come from a shipped config, the preset, or the run that is fine-tuned. The run folder keeps them, so that the
same command resumes the run after any of those has changed.
"""

import json
from collections.abc import Callable, Container, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal, get_origin

from ..console import log
from ..settings import schema, training
from ..settings.layering import override
from ..settings.model import model_options
from ..settings.sources import read_yaml, shipped_configs
from ..settings.span import Span
from ..settings.training import Recipe, Settings
from ..train.folder import RunFolder
from .model_set import factor_roles, voc_path
from .registry import task_of_model

# What fine-tuning inherits. Nothing here names a file or a service, and classes must be named again.
_INHERITED = {
    *schema.fields(training.BatchSettings),
    *schema.fields(training.OptimizerSettings),
    *("model", "models", "hp", "problem", "problem_opts", "max_srclen", "max_dstlen"),
    *("num_batches", "epochs", "patience", "checkpoint_every_steps", "keep_checkpoints_max"),
    *("score_dev_every", "translate_dev", "translate_dev_every"),
} - {"dump_dir", "reset_horizon"}
# A run folder may have been downloaded, so its recipe is not trusted with other settings that are text.
RECIPE_SETTINGS = {*_INHERITED, "best_metric"} | {
    name
    for name, field in schema.fields(Settings).items()
    if field.type in (bool, int, float, Span) or get_origin(field.type) is Literal
}


def choose_recipe(given: Mapping[str, Any], config: str, resumed: RunFolder | None) -> Recipe | None:
    """Returns the recipe for a command with the user's `given` settings and the shipped `config`, if it names one.

    A run that is resumed keeps its own, unless the command names another config.
    """
    if not resumed:
        parent = RunFolder(given["init_from"]) if given.get("init_from") else None
        return _compose(given, config, parent, read_shipped)
    stored, about = resumed.read_config()
    kept = about.get("recipe")
    if kept and config in ("", kept["config"]):
        settings = schema.check(Settings, kept["settings"])
        return Recipe(kept["config"], {name: settings[name] for name in settings if name in RECIPE_SETTINGS})
    parent = resumed if stored.get("init_from") else None
    recipe = _compose(given, config, parent, read_shipped if kept else _read_unrecorded)
    return recipe if recipe.settings else None


def beneath(recipe: Recipe | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recipe's settings. What is `given` for the whole run is taken out of each model's own options."""
    settings = dict(recipe.settings) if recipe else {}
    if "models" in settings:
        settings["models"] = {
            name: _without(options, ["class"] if given.get("model") else [])
            | {"hp": _without(options.get("hp", {}), given.get("hp", {}))}
            for name, options in settings["models"].items()
        }
    return settings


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
    return schema.check(Settings, recipes[name]) if name in recipes else read_shipped(name)


def _compose(
    given: Mapping[str, Any], config: str, parent: RunFolder | None, read: Callable[[str], dict[str, Any]]
) -> Recipe:
    settings = read(config) if config else {}
    if parent:
        is_own_folder = parent.path == Path(given.get("folder", ""))
        return Recipe(config, override(_inherit(parent, keeps_frozen=is_own_folder), settings))
    values = override(settings, given)
    if any(options.hp for options in model_options(values).values()):
        return Recipe(config, settings)
    preset = task_of_model(values.get("model", Settings.model)).preset
    log.info("No hp was given, so the run starts from the preset %r", preset)
    return Recipe(config or preset, override(read(preset), settings))


def _inherit(folder: RunFolder, keeps_frozen: bool) -> dict[str, Any]:
    values = {name: value for name, value in folder.read_config()[0].items() if name in _INHERITED}
    if not keeps_frozen:  # What the parent held still was its own choice.
        values["optimizer_opts"] = _without(values.get("optimizer_opts", {}), ("frozen", "rate_factors"))
    return values


def _without(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}

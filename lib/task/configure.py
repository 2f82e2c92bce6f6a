"""Resolves a training run's settings from the preset, a run to start from, a config and the flags."""

from collections.abc import Container, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..console import log
from ..data.batching import idle_settings
from ..errors import UsageError, missing_extra
from ..settings import schema, training
from ..settings.model import ProblemOptions, model_options
from ..settings.sources import find_config, read_yaml
from ..settings.training import Settings
from ..train.folder import ABOUT, RunFolder
from .cast import factor_roles, forerunner, voc_path
from .kinds import check_problem, is_users, model_kind

# What fine-tuning inherits. Nothing here names a file or a service, and classes must be named again.
_INHERITED = {
    *schema.fields(training.BatchSettings),
    *schema.fields(training.OptimizerSettings),
    *("model", "hp", "problem", "problem_opts", "max_srclen", "max_dstlen", "num_batches", "epochs", "patience"),
    *("checkpoint_every_steps", "keep_checkpoints_max", "score_dev_every", "translate_dev", "translate_dev_every"),
} - {"dump_dir", "reset_horizon"}


def configure(given: Mapping[str, Any]) -> Settings:
    values = schema.check(Settings, given)
    if values.get("config"):
        values = schema.merge(_read_config(values["config"]), values)
    if values.get("init_from") and (parent := forerunner(values.get("folder", ""), values["init_from"])):
        named = _classes(values)
        values = schema.merge(_inherit(parent, values), values)
        if unnamed := sorted(filter(is_users, _classes(values) - named)):
            raise UsageError(f"{parent.path} was trained with {unnamed[0]}; if you trust that code, name it here too")
    elif not any(options.hp for options in model_options(values).values()):
        preset = model_kind(values.get("model", Settings.model)).preset
        log.info("No hp was given, so the run starts from the preset %r", preset)
        values = schema.merge(_read_config(preset), values)
    settings = Settings(**values)
    check_problem(settings.problem)
    schema.check(ProblemOptions, settings.problem_opts, "problem option")
    if settings.wandb_project and not find_spec("wandb"):
        raise missing_extra("Weights & Biases", "wandb")
    for options in model_options(values).values():
        model_kind(options.class_).load_hp(options.hp)
    for name in idle_settings(settings):
        log.info("--%s has no effect with the batch maker %s", schema.dashed(name), settings.batch_maker)
    for name in settings.idle_optimizer_options:
        log.info("%s has no effect with the optimizer %s", name, settings.optimizer)
    return settings


def _read_config(name: str) -> dict[str, Any]:
    path = find_config(name)
    values = _without(read_yaml(path), [ABOUT])
    try:
        if values.get("config"):
            raise UsageError("a config cannot name another config")
        return schema.check(Settings, values)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _classes(values: Mapping[str, Any]) -> set[str]:
    return {values.get("problem", Settings.problem), *(options.class_ for options in model_options(values).values())}


def _without(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _inherit(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """The vocabularies are the folder's copies. What is `given` for the whole run holds for each of its models."""
    stored = folder.read_config()[0]
    values = {name: value for name, value in stored.items() if name in _INHERITED}
    if folder.path != Path(given.get("folder", "")):  # What the parent held still was its own choice.
        values["optimizer_opts"] = _without(values.get("optimizer_opts", {}), ("frozen", "rate_factors"))
    for name, options in model_options(stored).items():
        factors = factor_roles(len(stored.get("feat_vocs", ())))
        values["feat_vocs"] = [str(voc_path(folder, name, role)) for role in factors]
        flags, roles = options.voc_flags, model_kind(options.class_).spec.ROLES
        paths = ["" if given.get(flag) else str(voc_path(folder, name, role)) for flag, role in zip(flags, roles)]
        if name:
            own = _without(stored["models"][name], ["class"] if given.get("model") else [])
            own["hp"] = _without(own["hp"], given.get("hp", {}))
            values.setdefault("models", {})[name] = own | dict(zip(("inp_voc", "out_voc"), paths))
        else:
            values |= dict(zip(flags, paths))
    return values

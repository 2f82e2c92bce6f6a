"""Resolves a training run's settings from the preset, a run to start from, a config and the flags."""

from collections.abc import Mapping
from typing import Any

from ...console import log
from ...data.batching import idle_settings
from ...errors import UsageError
from ...settings import schema, training
from ...settings.sources import find_config, read_yaml
from ...settings.training import Settings
from ...train.folder import ABOUT, RunFolder
from .hp import load_hp, load_problem_options
from .spec import voc_paths

PRESET = "default"
# What fine-tuning inherits. Nothing here names a file, a service or code to import.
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
    if values.get("init_from"):
        values = schema.merge(_inherit(parent_of(values.get("folder", ""), values["init_from"])), values)
    elif not values.get("hp"):
        log.info("No hp was given, so the run starts from the preset %r", PRESET)
        values = schema.merge(_read_config(PRESET), values)
    settings = Settings(**values)
    load_hp(settings.model, settings.hp)
    load_problem_options(settings.problem, settings.problem_opts)
    for name in idle_settings(settings):
        log.info("--%s has no effect with the batch maker %s", schema.dashed(name), settings.batch_maker)
    for name in settings.idle_optimizer_options:
        log.info("%s has no effect with the optimizer %s", name, settings.optimizer)
    return settings


def _read_config(name: str) -> dict[str, Any]:
    path = find_config(name)
    values = {key: value for key, value in read_yaml(path).items() if key != ABOUT}
    try:
        if values.get("config"):
            raise UsageError("a config cannot name another config")
        return schema.check(Settings, values)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parent_of(folder: str, init_from: str) -> RunFolder:
    """Once a fine-tuning run has a checkpoint, it inherits from itself, and no longer needs the other."""
    own = RunFolder(folder)
    return own if folder and own.checkpoints.steps() else RunFolder(init_from)


def _inherit(folder: RunFolder) -> dict[str, Any]:
    stored = {name: value for name, value in folder.read_config()[0].items() if name in _INHERITED}
    return stored | dict(zip(("ivoc", "ovoc"), map(str, voc_paths(folder))))

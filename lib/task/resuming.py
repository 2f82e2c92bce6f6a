"""Decides from which checkpoint a run goes on, and refuses the settings that cannot take effect there."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..console import log
from ..data.selection import lowest_checksums
from ..data.stream import Position
from ..errors import UsageError
from ..files import fingerprint
from ..settings import schema, training
from ..settings.model import model_options
from ..settings.training import Settings
from ..train.checkpoints import Snapshot, read_label
from ..train.folder import RunFolder
from ..train.health import DIVERGENCE_ADVICE, Health
from ..train.history import Change, History
from ..train.run import Limits
from .plan import Plan
from .registry import task_of_model

_STARTING_WEIGHTS = ("init_from", "pre_init_model_checkpoint", "pre_init_state_checkpoint")
# These leave no trace in the weights, or name files whose contents are compared instead.
_NOT_COMPARED = {
    *("folder", "config", "end_of_params", "cache_dir", "dump_dir", "dump_first_n", "time_limit_minutes"),
    *("profile", "profile_level", "tfdbg", "wandb_project", "reset_horizon", "resume_from", "budget"),
    *("fit_len_alpha", "first_weights"),
    *("model", "models", "hp", "ivoc", "ovoc", "feat_vocs", "train_src", "train_dst", "corpora"),
    *("dev_src", "dev_dst", "dev_classes", "test_src", "test_dst", "test_tag"),
    *("train", "dev", "test", "src_lang", "dst_lang", "columns"),
}
# A change in these asks for no other training.
_HOUSEKEEPING = {
    *schema.fields(training.HardwareSettings),
    *schema.fields(training.RankSettings),
    *("checkpoint_every_minutes", "keep_checkpoints_max", "average_checkpoints", "no_skip", "ranks"),
    "kept examples",  # Either a setting has changed these, or the user did not ask for it.
}
# A user who changes one of these, or an hp, while the loss is high is taken to be mending a divergence.
_REMEDIES = {*schema.fields(training.OptimizerSettings), *schema.fields(training.BatchSettings)}
_LIMITS = set(schema.fields(training.StopSettings))


def plan_resumption(settings: Settings, plan: Plan, folder: RunFolder, ranks: int) -> Settings:
    """Fills in the plan's history, and its origin if the folder has a checkpoint to go on from.

    Returns the settings as config.yaml must record them.
    """
    plan.history = History(_describe(settings, plan), ranks, settings.resume_from, plan.trained_sample)
    newest = folder.checkpoints.load_newest()
    if not newest:
        _plan_first_launch(settings, plan, folder)
        return settings
    earlier = _history_of(newest, folder)
    settings = _with_starting_weights_of(earlier, settings, folder)
    plan.history.settings = _describe(settings, plan)
    step = _step_to_go_back_to(settings, plan.history, earlier, newest, folder)
    if step is not None and step < newest.progress["step"]:
        plan.goes_back_to = step
    if plan.goes_back_to == 0:
        return settings
    snapshot = folder.checkpoints.load(plan.goes_back_to) if plan.goes_back_to else newest
    earlier = _history_of(snapshot, folder)
    _refuse_other_data(settings, plan, earlier, snapshot, folder)
    plan.history.ranks = max(ranks, earlier.ranks)
    plan.history.trained_sample = lowest_checksums(earlier.trained_sample, plan.trained_sample)
    changes = plan.history.changes_since(earlier, snapshot.progress["step"])
    plan.history.changes = earlier.changes + changes
    has_ended = folder.read_status().get("state") == "finished" and snapshot is newest
    ignored = _HOUSEKEEPING if has_ended or _has_overshot(settings, snapshot) else _HOUSEKEEPING | _LIMITS
    plan.changes_that_need_training = [change for change in changes if change.setting not in ignored]
    _adapt_schedule(settings, earlier, snapshot, folder)
    _adapt_data_position(settings, plan, earlier, snapshot)
    _adapt_health(changes, snapshot)
    plan.origin = snapshot
    return settings


def refuse_idle_changes(plan: Plan, folder: RunFolder, reason: str) -> None:
    """Refuses new settings in a run that will make no further update, for that `reason`."""
    if plan.changes_that_need_training:
        raise UsageError(
            f"{folder.path} is finished ({reason}), so nothing would be trained with "
            f"{', '.join(map(str, plan.changes_that_need_training[:5]))}; use a new --folder, or raise the limit that "
            "ended the run (--num-batches, --epochs or --patience), or go back with --resume-from STEP"
        )


def _describe(settings: Settings, plan: Plan | None) -> dict[str, Any]:
    """Returns what a run is trained with, as one level of JSON values."""
    facts = {name: value for name, value in schema.dump(settings).items() if name not in _NOT_COMPARED}
    for model, options in model_options(vars(settings)).items():
        prefix = f"{model}/" if model else ""
        facts[f"{prefix}model class"] = options.class_.rpartition(":")[2].rpartition("/")[2]  # Its file may move.
        inference_hp = task_of_model(options.class_).spec_type.INFERENCE_HP
        facts |= {f"hp {prefix}{name}": value for name, value in options.hp.items() if name not in inference_hp}
    facts["corpus weights"] = [corpus.weight for corpus in settings.corpus_options.values()]
    facts["dev files"] = settings.dev_set_count
    if plan:
        facts["corpus"] = plan.corpus
        facts["kept examples"] = plan.kept_examples
        facts["dev set"] = plan.best_metric.dev_set if plan.best_metric else None
        facts["text of the dev sets"] = fingerprint([dev_set.lines for dev_set in plan.dev_sets])
    return json.loads(json.dumps(facts, default=str))


def _history_of(snapshot: Snapshot, folder: RunFolder) -> History:
    if "history" in snapshot.progress:
        return History.of(snapshot.progress["history"])
    # A checkpoint without a history has only the folder's other files to tell what it was trained with.
    described = _describe(Settings(**folder.read_config()[0]), None) if folder.config.exists() else {}
    return History(described | {"corpus": snapshot.progress["corpus"]}, folder.logged_ranks())


def _health_of(snapshot: Snapshot) -> Health:
    """Returns a checkpoint's health. One that has none knows of no healthy step."""
    return Health(**snapshot.progress["health"]) if "health" in snapshot.progress else Health(healthy_step=None)


def _plan_first_launch(settings: Settings, plan: Plan, folder: RunFolder) -> None:
    """Refuses to start from the beginning in a folder without a checkpoint, if the run in it had got further."""
    if settings.resume_from is not None:
        raise UsageError(f"{folder.path} has no checkpoint to resume from; remove --resume-from")
    status = folder.read_status()
    for path in folder.checkpoints.path.glob("model-*.npz"):
        label = read_label(path)
        if "best" in path.name and label.get("step") == 0:
            continue  # Only the first weights are scored before there is a checkpoint.
        # Best weights without a loss in their label are from a release that did not write a checkpoint before them.
        died_early = "score" in label and "loss" not in label and status.get("state") == "running"
        if not died_early:
            raise UsageError(f"{path.parent} has weights but no state to resume; use --init-from and a new folder")
        plan.goes_back_to = 0
    if step := status.get("step"):
        raise UsageError(f"{folder.path} got to step {step}, but its checkpoints are gone; use a new folder")


def _with_starting_weights_of(earlier: History, settings: Settings, folder: RunFolder) -> Settings:
    """Refuses other starting weights than the run had. Those may have been moved, or may no longer be named."""
    for name in _STARTING_WEIGHTS:
        path = getattr(settings, name)
        first = earlier.settings.get(name, path)
        if path and (not first or (Path(first).exists() and Path(first).resolve() != Path(path).resolve())):
            flag = f"--{schema.dashed(name)}"
            raise UsageError(f"{folder.path} did not begin with {flag} {path}; use a new folder, or remove that flag")
        settings = replace(settings, **{name: path or first})
    return settings


def _step_to_go_back_to(
    settings: Settings, history: History, earlier: History, newest: Snapshot, folder: RunFolder
) -> int | None:
    """Returns the step that the user asks for, or the last healthy one of a run that has diverged, or else None."""
    steps = folder.checkpoints.resumable_steps()
    changed = {change.setting for change in history.changes_since(earlier, 0)} - _HOUSEKEEPING - _LIMITS
    # The command that went back is also the one that resumes the run, and must not go back again.
    if settings.resume_from is not None and (settings.resume_from != earlier.resumed_from or changed):
        if settings.resume_from not in steps:
            raise UsageError(f"{folder.path} has no checkpoint of step {settings.resume_from}; {_choices(steps)}")
        return settings.resume_from
    status = folder.read_status()
    health = _health_of(newest)
    if status.get("state") == "failed" and DIVERGENCE_ADVICE in status.get("reason", ""):
        step = status.get("healthy_step")
    elif health.is_diverged and any(name in _REMEDIES or name.startswith("hp ") for name in changed):
        step = health.healthy_step
    else:
        return None
    if step != 0 and step not in steps:
        raise UsageError(f"{folder.path} has diverged, and no checkpoint is known to be healthy; {_choices(steps)}")
    log.info("The run diverged after step %d, and goes back there", step)
    return step


def _choices(steps: list[int]) -> str:
    return f"give --resume-from one of {', '.join(map(str, steps[-12:]))}"


def _refuse_other_data(settings: Settings, plan: Plan, earlier: History, snapshot: Snapshot, folder: RunFolder) -> None:
    before = earlier.settings
    if snapshot.progress["corpus"] != plan.corpus and not settings.no_skip:
        files = " and ".join(settings.train or [corpus.src for corpus in settings.corpus_options.values()])
        raise UsageError(
            f"the corpus {files} ({plan.corpus}) is not the one that {folder.path} began with "
            f"({snapshot.progress['corpus']}); add --no-skip to go on with it"
        )
    if before.get("seed", settings.seed) != settings.seed and settings.resume_from is None:
        raise UsageError(
            f"{folder.path} has --seed {before['seed']}, which made its first weights; restore that, or use a new "
            f"folder, or give --resume-from {snapshot.progress['step']} to go on with another order of the data"
        )
    if not settings.dev_set_count and before.get("dev files"):
        raise UsageError(
            f"{folder.path} has a dev set, which picks its best weights; give its --dev-src again, or its --dev"
        )
    if not settings.dev_set_count and before.get("dev_split", settings.dev_split) != settings.dev_split:
        raise UsageError(
            f"{folder.path} has trained on all pairs but those of --dev-split {before['dev_split']}; "
            "restore that, or give --dev-src"
        )
    if not set(plan.held_out_checksums).isdisjoint(earlier.trained_sample):
        raise UsageError(
            f"a dev set split off this corpus would hold pairs that {folder.path} has trained on; give --dev-src"
        )


def _has_overshot(settings: Settings, snapshot: Snapshot) -> bool:
    """Tells whether the limits would have ended the run before the checkpoint's last update."""
    step, epochs, _ = snapshot.progress["previous"]
    return Limits.of(settings).share(step, epochs) >= 1


def _adapt_schedule(settings: Settings, earlier: History, snapshot: Snapshot, folder: RunFolder) -> None:
    """A schedule that depends on the run's length keeps that length, unless it is reset."""
    horizon = Limits(*snapshot.progress["horizon"])
    limits = Limits.of(settings)
    if settings.reset_horizon or not (settings.needs_horizon and _needed_horizon(earlier.settings)):
        snapshot.progress["horizon"] = limits
    elif limits.exceeds(horizon):
        raise UsageError(
            f"the schedule of {folder.path} was laid out for {horizon}, not for {limits}; use a new --folder to train "
            "from the start, or add --reset-horizon to stretch the schedule and go on"
        )


def _needed_horizon(described: Mapping[str, Any]) -> bool:
    return training.needs_horizon(described) or "decay_policy" not in described


def _adapt_data_position(settings: Settings, plan: Plan, earlier: History, snapshot: Snapshot) -> None:
    """`no-skip` begins a new epoch when it is first given, and whenever the corpus changes."""
    progress = snapshot.progress
    if settings.no_skip and (progress["corpus"] != plan.corpus or not earlier.settings.get("no_skip")):
        position = Position(*progress["position"])
        epoch = position.epoch + 1 if position.taken else position.epoch
        progress["position"] = Position(epoch)
        progress["past_epochs"] = progress["epochs"] - epoch
        log.info("Starting a new pass over the training data")


def _adapt_health(changes: list[Change], snapshot: Snapshot) -> None:
    """Losses do not compare across corpora, regularisation or problems."""
    health = _health_of(snapshot)
    health.unjudged_steps = sorted({*health.unjudged_steps, snapshot.progress["step"]})
    if any(change.setting.startswith(("corpus", "hp ", "problem")) for change in changes):
        health.mean_loss = health.lowest_mean = None
    snapshot.progress["health"] = asdict(health)

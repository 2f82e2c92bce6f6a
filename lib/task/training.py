"""`nmt train` from start to end: rank 0 checks and plans everything, and only then do the ranks load TensorFlow."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import hardware
from ..console import log, recorded_log
from ..data.stream import CostBufferIterator
from ..distributed.ranks import Ranks
from ..settings.sources import require
from ..settings.training import Settings
from ..train.checkpoints import Snapshot, Start
from ..train.folder import RunFolder
from ..train.run import Ending, Run
from .corpora import dump_batches, prepare
from .model_set import ModelSet
from .plan import Plan
from .registry import load_models
from .resuming import plan_resumption, refuse_idle_changes


def train(settings: Settings, ranks: Ranks) -> Ending:
    """Begins or resumes the run in `settings.folder`, and returns how this launch ended. All ranks call it."""
    started = time.monotonic()
    folder = RunFolder(settings.folder)
    stream: CostBufferIterator | None = None  # Only rank 0 has the training data.
    with ExitStack() as stack:
        write_log_to = stack.enter_context(recorded_log())

        def plan_launch() -> tuple[Settings, ModelSet[Any], Plan]:
            nonlocal stream
            require(settings, "folder")
            with ranks.all_cores():
                prepared = prepare(settings)
            stream = prepared.stream
            models = prepared.models
            plan = prepared.plan
            stack.enter_context(folder.claim(models.identity))
            resolved = plan_resumption(models.resolve(settings), plan, folder, ranks.size)
            plan.origin = plan.origin or _read_start(resolved, models)
            if settings.dump_dir:
                dump_batches(prepared, Path(settings.dump_dir), settings.dump_first_n)
            return resolved, models, plan

        resolved, models, plan = ranks.on_master(plan_launch)
        machine = hardware.start(resolved, ranks.local_rank, ranks.local_size)
        from .assembly import assemble_run, reason_to_stay_finished, train_run

        run = assemble_run(resolved, models, plan, machine, ranks, folder, started)
        if reason := reason_to_stay_finished(run):
            ranks.on_master(lambda: refuse_idle_changes(plan, folder, reason))
        if ranks.is_master:
            _open_folder(run, models, plan)
            write_log_to(folder.path / "train.log")
            stack.enter_context(folder.running(lambda: run.health.healthy_step))
        ending = train_run(run, stream)
        state = "finished" if ending.is_finished else "stopped"
        log.info("%s: %s%s", state.title(), ending.reason, "" if ending.is_finished else "; the same command resumes")
        ranks.on_master(lambda: folder.write_status(state, ending.reason, run.clock.step))
        return ending


def _open_folder(run: Run, models: ModelSet[Any], plan: Plan) -> None:
    """Makes this launch's first changes to the folder, once nothing can be refused any more."""
    folder = run.folder
    if plan.goes_back_to is not None:
        folder.checkpoints.set_aside(plan.goes_back_to, folder.path / "metrics.jsonl", folder.config)
        run.wants_checkpoint = run.clock.step > 0  # That brings model-latest.npz back.
    for change in plan.history.changes:
        if change.step == run.clock.step:
            log.info("Going on with %s", change)
    if plan.history.ranks > run.ranks.size:
        log.info("An update still has %d batches", run.settings.batches_per_update(plan.history.ranks))
    changes = [change._asdict() | {"setting": change.name} for change in plan.history.changes]
    models.save(folder, run.settings, changes=changes)


def _read_start(settings: Settings, models: ModelSet[Any]) -> Start | None:
    """Reads what a new run takes from another, if the settings name one."""
    parent_models = None
    if settings.pre_init_model_checkpoint:
        path = Path(settings.pre_init_model_checkpoint)
    elif settings.init_from:
        parent_run = RunFolder(settings.init_from)
        path = parent_run.checkpoints.find()
        parent_models = load_models(parent_run)
    else:
        return None
    start = Start(path, models.read_weights(path, settings.pre_init_partial, parent_models))
    if settings.pre_init_state_checkpoint:
        snapshot = Snapshot.read(path, Path(settings.pre_init_state_checkpoint))
        start.state = snapshot.state
        start.step = snapshot.progress["step"]
    return start

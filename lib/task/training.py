"""`nmt train` from start to end: rank 0 checks and plans everything, and only then do the ranks load TensorFlow."""

import time
from contextlib import ExitStack
from pathlib import Path

from .. import hardware
from ..console import log, recorded_log
from ..distributed.ranks import Ranks
from ..settings.training import Settings
from ..train.checkpoints import Snapshot
from ..train.folder import RunFolder
from ..train.run import Ending, Run
from .announcements import announce_plan, announce_result, corpus_facts
from .corpora import dump_batches
from .planner import Planner
from .resuming import refuse_idle_changes


def train(settings: Settings, ranks: Ranks, suggests_commands: bool = True) -> Ending:
    """Begins or resumes the run in `settings.folder`, and returns how this launch ended. All ranks call it."""
    started = time.monotonic()
    folder = RunFolder(settings.folder)
    planner = Planner(folder, ranks)
    with ExitStack() as stack:
        write_log_to = stack.enter_context(recorded_log())
        launch = ranks.on_master(lambda: planner.begin(settings, stack))
        machine = hardware.start(launch.settings, ranks.local_rank, ranks.local_size)
        from ..train.microbatches import MicroBatcher
        from .assembly import assemble_run, build_step, reason_to_stay_finished, set_first_weights, train_run
        from .budget import fit_to_machine

        forecast = None
        if settings.draft and not isinstance(launch.plan.origin, Snapshot):
            launch, batcher, forecast = fit_to_machine(planner, launch, machine, started)
        else:
            batcher = MicroBatcher(build_step(launch, machine, planner), launch.settings)
            set_first_weights(launch, batcher.step, planner)
        run = assemble_run(launch, batcher, ranks, folder, started)
        if reason := reason_to_stay_finished(run):
            ranks.on_master(lambda: refuse_idle_changes(launch.plan, folder, reason))
        if ranks.is_master:
            summary = announce_plan(run, planner.prepared, forecast) if forecast else None
            _open_folder(run, planner, summary)
            write_log_to(folder.path / "train.log")
            stack.enter_context(folder.running(lambda: run.health.healthy_step))
        ending = train_run(run, batcher, planner.stream)
        state = "finished" if ending.is_finished else "stopped"
        log.info("%s: %s%s", state.title(), ending.reason, "" if ending.is_finished else "; the same command resumes")
        ranks.on_master(lambda: folder.write_status(state, ending.reason, run.clock.step))
        if ranks.is_master and ending.is_finished:
            announce_result(run, launch, suggests_commands)
        return ending


def _open_folder(run: Run, planner: Planner, summary: dict[str, str] | None) -> None:
    """Makes this launch's first changes to the folder, once nothing can be refused any more.

    A new run stores the `summary` of its plan, if it has one. A resumed run keeps its own.
    """
    folder = run.folder
    prepared = planner.prepared
    plan = prepared.plan
    if run.settings.dump_dir:
        dump_batches(prepared, Path(run.settings.dump_dir), run.settings.dump_first_n)
    if not summary and run.clock.step and folder.config.exists():
        summary = folder.read_config()[1].get("plan")
    if plan.goes_back_to is not None:
        folder.checkpoints.set_aside(plan.goes_back_to, folder.path / "metrics.jsonl", folder.config)
        run.wants_checkpoint = run.clock.step > 0  # That brings model-latest.npz back.
    for change in plan.history.changes:
        if change.step == run.clock.step:
            log.info("Going on with %s", change)
    if plan.history.ranks > run.ranks.size:
        log.info("An update still has %d batches", run.settings.batches_per_update(plan.history.ranks))
    changes = [change._asdict() | {"setting": change.name} for change in plan.history.changes]
    facts = {"plan": summary or {}, "corpora": corpus_facts(prepared), "changes": changes}
    prepared.models.save(folder, planner.with_lasting_paths(run.settings), **facts)

"""`nmt train`: rank 0 checks everything, and only then do the ranks load TensorFlow."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from .. import hardware
from ..console import log, recorded_log
from ..data.stream import CostBufferIterator
from ..distributed.ranks import Ranks
from ..plugins import user_class
from ..settings.sources import require
from ..settings.training import Settings
from ..train.checkpoints import Snapshot, Start
from ..train.evalset import EvalSet
from ..train.folder import RunFolder
from ..train.plan import Plan, user_tickers
from ..train.run import Ending, Run
from ..train.schedule import Schedule
from .cast import Cast
from .corpora import dump_batches, prepare
from .kinds import is_users
from .resuming import plan_resumption, refuse_idle_changes


def train(settings: Settings, ranks: Ranks) -> Ending:
    started, folder = time.monotonic(), RunFolder(settings.folder)
    stream: CostBufferIterator | None = None
    with ExitStack() as stack:
        write_log_to = stack.enter_context(recorded_log())

        def settle() -> tuple[Cast, Plan]:
            nonlocal stream, settings
            require(settings, "folder")
            with ranks.all_cores():
                prepared = prepare(settings)
            stream = prepared.stream
            stack.enter_context(folder.claim(prepared.cast.identity))
            settings = plan_resumption(prepared.cast.resolve(settings), prepared.plan, folder, ranks.size)
            prepared.plan.origin = prepared.plan.origin or _start(settings, prepared.cast)
            if settings.dump_dir:
                dump_batches(prepared, Path(settings.dump_dir), settings.dump_first_n)
            return prepared.cast, prepared.plan

        cast, plan = ranks.on_master(settle)
        run = _assemble(settings, cast, plan, ranks, folder, started)
        from ..train.launch import reason_to_stay_finished, train_run

        if reason := reason_to_stay_finished(run):
            ranks.on_master(lambda: refuse_idle_changes(plan, folder, reason))
        if ranks.is_master:
            _open_folder(run, cast, plan)
            write_log_to(folder.path / "train.log")
            stack.enter_context(folder.running(lambda: run.health.healthy_step))
        ending = train_run(run, stream)
        state = "finished" if ending.is_finished else "stopped"
        log.info("%s: %s%s", state.title(), ending.reason, "" if ending.is_finished else "; the same command resumes")
        ranks.on_master(lambda: folder.write_status(state, ending.reason, run.clock.step))
        return ending


def _open_folder(run: Run, cast: Cast, plan: Plan) -> None:
    """Makes this launch's first changes to the folder, once nothing can be refused any more."""
    folder = run.folder
    if plan.goes_back_to is not None:
        folder.checkpoints.set_aside(plan.goes_back_to, folder.path / "metrics.jsonl", folder.config)
        run.wants_checkpoint = run.clock.step > 0  # That brings model-latest.npz back.
    changes = [change._asdict() | {"setting": change.name} for change in plan.history.changes]
    for change in plan.history.changes:
        if change.step == run.clock.step:
            log.info("Going on with %s", change)
    if plan.history.ranks > run.ranks.size:
        log.info("An update still has %d batches", run.settings.batches_per_update(plan.history.ranks))
    cast.save(folder, run.settings, changes=changes)


def _start(settings: Settings, cast: Cast) -> Start | None:
    """Returns what a new run takes from another."""
    if settings.pre_init_model_checkpoint:
        path, parent = Path(settings.pre_init_model_checkpoint), None
    elif settings.init_from:
        path, parent = RunFolder(settings.init_from).checkpoints.find(), Cast.load(RunFolder(settings.init_from))
    else:
        return None
    start = Start(path, cast.read_weights(path, settings.pre_init_partial, parent))
    if settings.pre_init_state_checkpoint:
        other = Snapshot.read(path, Path(settings.pre_init_state_checkpoint))
        start.state, start.step = other.state, other.progress["step"]
    return start


def _assemble(settings: Settings, cast: Cast, plan: Plan, ranks: Ranks, folder: RunFolder, started: float) -> Run:
    machine = hardware.start(settings, ranks.local_rank, ranks.local_size)
    from ..train import launch
    from .problem import DefaultProblem, Part
    from .seq2seq.tickers import TranslateTicker

    devices = [machine.place(member.options.device) for member in cast.members]
    if any(devices) and machine.compile == "step":  # XLA compiles a function for one device.
        machine = replace(machine, compile="off")
    own_tickers = user_tickers(settings)
    tickers = list(own_tickers.values())
    kind = user_class(settings.problem, DefaultProblem, "Problem") if is_users(settings.problem) else DefaultProblem
    with hardware.memory_advice("hid_size, ff_size or the number of layers"):
        parts = {m.name: Part.build(m, cast, settings.seed, device) for m, device in zip(cast.members, devices)}
        problem = kind(parts, settings.problem_options)
        run = launch.build_run(problem, Schedule(settings, cast.lead.spec.hp.hid_size), plan, machine, ranks, folder)
    measures = {m.name: m.spec.measures(parts[m.name].model, machine, ranks, settings) for m in cast.members}
    translated = [member.name for member in cast.members if member.translates]

    def loss(run: Run, part: EvalSet) -> dict[str, float]:
        return measures[part.model].loss(run, part)

    def translate(run: Run, part: EvalSet) -> dict[str, float]:
        measure = measures[part.model].translation
        return measure(run, part) if measure and part.model in translated else {}

    if settings.translate_dev and plan.dev_sets and translated:
        interval, initially = settings.translate_dev_every, settings.translate_dev_initial
        tickers.insert(0, TranslateTicker(translate, plan.dev_sets, interval, initially, loss))
    launch.add_tickers(run, plan, tickers, [loss, translate] if translated else [loss], started)
    run.user_tickers = own_tickers
    launch.restore(run, plan)
    return run

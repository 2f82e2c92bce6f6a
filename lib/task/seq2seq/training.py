"""`nmt train`: rank 0 checks everything, and only then do the ranks load TensorFlow."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ... import hardware
from ...console import log, recorded_log
from ...data.stream import CostBufferIterator
from ...distributed.ranks import Ranks
from ...errors import UsageError
from ...settings.sources import require
from ...settings.training import Settings
from ...train.checkpoints import Snapshot, Start
from ...train.folder import RunFolder
from ...train.plan import Plan, user_tickers
from ...train.run import Ending, Run
from ...train.schedule import Schedule
from .configure import parent_of
from .corpora import dump_batches, prepare
from .hp import load_problem_options
from .spec import ModelSpec


def train(settings: Settings, ranks: Ranks) -> Ending:
    started, folder = time.monotonic(), RunFolder(settings.folder)
    stream: CostBufferIterator | None = None
    with ExitStack() as stack:
        write_log_to = stack.enter_context(recorded_log())

        def settle() -> tuple[ModelSpec, Plan]:
            nonlocal stream
            require(settings, "folder")
            with ranks.all_cores():
                prepared = prepare(settings)
            spec, stream = prepared.spec, prepared.stream
            stack.enter_context(folder.claim(spec.identity))
            prepared.plan.origin = _origin(settings, spec, prepared.plan, folder)
            if settings.dump_dir:
                dump_batches(prepared, Path(settings.dump_dir), settings.dump_first_n)
            if settings.init_from:
                spec = replace(spec, typical_length=max(spec.typical_length, _first_length(settings)))
            return spec, prepared.plan

        spec, plan = ranks.on_master(settle)
        run = _assemble(settings, spec, plan, ranks, folder, started)
        if ranks.is_master:
            spec.save(folder, settings)
            write_log_to(folder.path / "train.log")
            stack.enter_context(folder.running())
        from ...train.launch import train_run

        ending = train_run(run, stream)
        state = "finished" if ending.is_finished else "stopped"
        log.info("%s: %s%s", state.title(), ending.reason, "" if ending.is_finished else "; the same command resumes")
        ranks.on_master(lambda: folder.write_status(state, ending.reason, run.clock.step))
        return ending


def _first_length(settings: Settings) -> int:
    """A model tuned on short sentences can still translate the long ones that it first learnt from."""
    return int(parent_of(settings.folder, settings.init_from).read_config()[1]["typical_length"])


def _origin(settings: Settings, spec: ModelSpec, plan: Plan, folder: RunFolder) -> Snapshot | Start | None:
    if snapshot := folder.checkpoints.load_newest():
        if snapshot.progress["corpus"] != plan.corpus and not settings.no_skip:
            raise UsageError(
                f"the corpus {settings.train_src} ({plan.corpus}) is not the one that {folder.path} began with "
                f"({snapshot.progress['corpus']}); add --no-skip to go on with it"
            )
        return snapshot
    if settings.pre_init_model_checkpoint:
        path = Path(settings.pre_init_model_checkpoint)
    elif settings.init_from:
        path = RunFolder(settings.init_from).checkpoints.find()
    else:
        return None
    start = Start(path, spec.read_weights(path, partly=settings.pre_init_partial))
    if settings.pre_init_state_checkpoint:
        other = Snapshot.read(path, Path(settings.pre_init_state_checkpoint))
        start.state, start.step = other.state, other.progress["step"]
    return start


def _assemble(settings: Settings, spec: ModelSpec, plan: Plan, ranks: Ranks, folder: RunFolder, started: float) -> Run:
    machine = hardware.start(settings, ranks.local_rank, ranks.local_size)
    from ...train import launch
    from .engine import TensorFlowEngine
    from .problems.default import DefaultProblem
    from .tickers import TranslateTicker, TranslationMeasure

    tickers = user_tickers(settings)
    with hardware.memory_advice("hid_size, ff_size or the number of layers"):
        model = spec.build(settings.seed)
        problem = DefaultProblem(model, load_problem_options(settings.problem, settings.problem_opts))
        run = launch.build_run(problem, Schedule(settings, spec.hp.hid_size), plan, machine, ranks, folder)
    translate = TranslationMeasure(
        TensorFlowEngine(model, spec, machine, Ranks() if settings.translate_on_master else ranks)
    )
    if settings.translate_dev and plan.dev_sets:
        interval, initially = settings.translate_dev_every, settings.translate_dev_initial
        tickers.insert(0, TranslateTicker(translate, plan.dev_sets, interval, initially))
    launch.add_tickers(run, plan, tickers, [translate], started)
    launch.restore(run, plan)
    return run

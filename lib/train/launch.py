"""Puts a run together from its settings, and trains it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from ..console import log
from ..data.batching import MAKERS
from ..data.packing import FewShapes, TightShapes, lay_out
from ..data.ragged import Batch
from ..data.stream import CostBufferIterator
from ..distributed.dealing import RoundRobinIterator
from ..distributed.ranks import Ranks
from ..distributed.reducers import choose_reducer
from ..errors import UsageError
from ..hardware import Hardware, memory_advice
from ..settings import schema
from .checkpoints import Snapshot
from .folder import RunFolder
from .loop import loop
from .optimizers import Optimizer
from .plan import Plan
from .problem import Problem
from .resume import resume, start_from
from .run import Ending, Run
from .schedule import Schedule
from .step import Step
from .tickers import stoppers
from .tickers.base import Ticker
from .tickers.decay import DecayLearningRate
from .tickers.dev import DevLossTicker, DevTicker, FinalTest, Measure
from .tickers.progress import Profiler, Progress, TimeTicker
from .tickers.saveload import AverageCheckpoints, BestWeights, SaveLoad
from .tickers.summary import Summary, WandbTicker

_MIN_LANE_TOKENS = 128


def build_run(
    problem: Problem, schedule: Schedule, plan: Plan, hardware: Hardware, ranks: Ranks, folder: RunFolder
) -> Run:
    settings = schedule.settings
    if settings.tfdbg and ranks.is_master:
        tf.debugging.experimental.enable_dump_debug_info(str(folder.path / "summary"), "CURT_HEALTH")
    if len(set(devices := ranks.allgather(hardware.is_gpu))) > 1:
        raise UsageError(f"rank {devices.index(False)} has no usable GPU, but others do; see mpirun nmt doctor")
    optimizer = Optimizer(settings.optimizer, settings.optimizer_options, problem.weights)
    reducer = choose_reducer(settings, ranks)
    if hardware.is_gpu and ranks.size > 1 and not reducer.has_nccl:
        log.warning("Gradients go through the host's memory, which is slow; run make horovod HOROVOD=nccl")
    size = sum(weight.shape.num_elements() for weight in problem.weights.values())
    log.info("%s weights on %s; %d rank(s) through %s", f"{size:,}", hardware, ranks.size, reducer.name)
    step = Step(problem, optimizer, hardware, reducer, averages=bool(settings.moving_average))
    return Run(settings, ranks, folder, step, schedule, plan.corpus, plan.history)


def add_tickers(run: Run, plan: Plan, own: Sequence[Ticker], measures: Sequence[Measure], started: float) -> None:
    """Surrounds the task's and the user's `own` tickers with the standard ones. `measures[0]` gives the loss.

    A checkpoint may be taken just before a dev run, so only tickers that also look when a run starts come later.
    """
    s, is_master = run.settings, run.ranks.is_master

    def in_order() -> Iterator[Ticker]:
        yield stoppers.SignalStopper()
        yield stoppers.DivergenceGuard(limit=30 if run.step.hardware.precision == "float16" else 8)
        if is_master:
            yield from (Progress(), TimeTicker(s.time_every_steps), Summary(s.params_summary_every_steps))
            if s.wandb_project:
                yield WandbTicker(s.wandb_project, schema.dump(s))
            if s.profile:
                yield Profiler(s.profile_level)
        if is_master and plan.best_metric:
            yield BestWeights(plan.best_metric, s.keep_best)
        if s.decay_after_batches and plan.decay_metric:
            yield DecayLearningRate(plan.decay_metric, s.decay_after_batches, s.decay_factor, not s.rollback_off)
        if every := s.avg_checkpoint_every:
            yield AverageCheckpoints(s.checkpoint_every_steps, every, s.avg_last_checkpoints or every)
        yield from (ticker for ticker in own if not isinstance(ticker, DevTicker))
        if plan.dev_sets:
            yield DevLossTicker(measures[0], plan.dev_sets, s.score_dev_every, s.score_dev_initial)
        yield from (ticker for ticker in own if isinstance(ticker, DevTicker))
        yield stoppers.GlobalStepStopper()
        yield stoppers.LearningRateStopper(s.learning_rate_stop_value, s.decay_min_steps)
        if s.patience and plan.best_metric:
            yield stoppers.PatienceStopper(plan.best_metric, s.patience)
        if s.time_limit_minutes:
            yield stoppers.TimeLimitStopper(started + 60 * s.time_limit_minutes)
        if is_master:
            yield SaveLoad(s)
        if plan.test_sets:
            yield FinalTest(measures, plan.test_sets)

    run.tickers = list(in_order())


def restore(run: Run, plan: Plan) -> None:
    if isinstance(plan.origin, Snapshot):
        resume(run, plan.origin)
    elif plan.origin:
        start_from(run, plan.origin)
    plan.origin = None  # As large as the model and its optimizer.


def reason_to_stay_finished(run: Run) -> str | None:
    """Returns why a run that was just restored will make no further update, if that is so."""
    final = (ticker for ticker in run.tickers if isinstance(ticker, stoppers.Stopper) and ticker.is_final)
    return next(filter(None, (stopper.reason(run) for stopper in final)), None)


def train_run(run: Run, stream: CostBufferIterator | None) -> Ending:
    settings, hardware = run.settings, run.step.hardware
    has_budget = MAKERS[settings.batch_maker].has_budget
    shapes = FewShapes(settings.batch_len * has_budget) if hardware.compile == "step" else TightShapes()
    size = settings.batches_per_update(run.history.ranks)
    arrange = partial(_for_lanes, shapes, hardware.lanes)
    updates = RoundRobinIterator(run.ranks, stream, run.position, size, arrange, run.step.problem.targets)
    with memory_advice(f"--batch-{'len' if has_budget else 'size'}, and raise --update-batches to match"):
        ending = loop(run, updates)
    if settings.tfdbg:
        tf.debugging.experimental.disable_dump_debug_info()
    return ending


def _for_lanes(shapes: TightShapes, lanes: int, batch: Batch) -> list[Any]:
    parts = min(lanes, len(batch.sides[-1].ids) // _MIN_LANE_TOKENS or 1)
    return [lay_out(part, shapes) for part in batch.split(parts)]

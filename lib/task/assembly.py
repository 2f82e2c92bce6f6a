"""Puts a run together from its plan: the networks, the step, the tickers and the flow of batches.

This imports TensorFlow, so `training.py` imports it only after `hardware.start`.
"""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, cast

import tensorflow as tf

from ..console import log
from ..data.batching import MAKERS
from ..data.ragged import Array, Batch
from ..data.stream import CostBufferIterator, Position
from ..data.word_sample import word_shares
from ..distributed.dealing import RoundRobinIterator
from ..distributed.ranks import Ranks
from ..distributed.reducers import choose_reducer
from ..errors import UsageError
from ..hardware import Hardware, memory_advice
from ..layers.weights import assign, values_of
from ..plugins import is_users_class, user_class
from ..settings import schema
from ..settings.problems import short_name
from ..settings.training import OptimizerOptions, Settings
from ..train.checkpoints import Snapshot
from ..train.folder import RunFolder
from ..train.loop import loop
from ..train.microbatches import LaidOutBatch, MicroBatcher
from ..train.optimizers import Optimizer
from ..train.parallel_step import ParallelStep
from ..train.resume import resume, start_from
from ..train.run import Ending, Run
from ..train.schedule import Schedule
from ..train.step import Step
from ..train.tickers import stoppers
from ..train.tickers.base import Ticker
from ..train.tickers.decay import DecayLearningRate
from ..train.tickers.dev import DevLossTicker, FinalTest
from ..train.tickers.progress import Profiler, Progress, TimeTicker
from ..train.tickers.saveload import AverageCheckpoints, BestWeights, SaveLoad
from ..train.tickers.summary import Summary, WandbTicker
from ..train.tickers.waits import WaitTicker
from .base import Evaluators, Task
from .corpora import Prepared
from .model_set import ModelSet
from .plan import Launch, Plan
from .planner import Planner
from .problem import DefaultProblem, ProblemPart, on_device
from .pruning import HeadsTicker
from .registry import task_of_run


def build_step(launch: Launch, hardware: Hardware, planner: Planner) -> Step:
    """Builds the networks with new weights, their loss and their optimizer. All ranks call it."""
    settings, models, _ = launch
    devices = {model.name: hardware.place(model.options.device) for model in models.models}
    if any(devices.values()) and hardware.compile == "step":  # XLA compiles a function for one device.
        hardware = replace(hardware, compile="off")
    with memory_advice("hid_size, ff_size or the number of layers"):
        problem = _build_problem(settings, task_of_run(vars(settings)), models, devices)
        problem.word_shares = planner.ranks.on_master(lambda: _count_word_shares(problem, planner.prepared))
        options = _with_rates_of(problem, settings.optimizer_options, _schedule(launch))
        optimizer = Optimizer(settings.optimizer, options, problem.weights)
        return _build_step(settings, problem, optimizer, hardware, planner.ranks, planner.folder)


def set_first_weights(launch: Launch, step: Step, planner: Planner) -> None:
    """Replaces the random weights of a new model, if the settings ask for that. All ranks call it."""
    if launch.settings.first_weights == "corpus" and not launch.plan.origin:
        from .first_weights import first_weights

        trained = step.optimizer.weights  # A frozen sublayer that began at zero would stay so.
        weights = planner.ranks.on_master(lambda: first_weights(planner.prepared, values_of(step.weights)))
        for variables in (step.weights, step.average):
            assign({name: variables[name] for name in variables if name in weights and name in trained}, weights)


def assemble_run(launch: Launch, batcher: MicroBatcher, ranks: Ranks, folder: RunFolder, started: float) -> Run:
    """Returns the run, restored to the plan's origin. The launch `started` at that time on the monotonic clock."""
    settings, models, plan = launch
    step = batcher.step
    size = sum(weight.shape.num_elements() for weight in step.weights.values())
    log.info("Training %s weights on %s", f"{size:,}", step.hardware)
    if ranks.size > 1:
        log.info("%d processes sum their gradients through %s", ranks.size, step.reducer.name)
    user_tickers = _build_user_tickers(settings)
    run = Run(settings, ranks, folder, step, _schedule(launch), plan.corpus, plan.history, user_tickers=user_tickers)
    networks = {name: part.model for name, part in cast(DefaultProblem, step.problem).parts.items()}
    evaluators = task_of_run(vars(settings)).evaluators(models, networks, plan.dev_sets, settings, step.hardware, ranks)
    waits = WaitTicker(settings.time_every_steps, batcher)
    run.tickers = [batcher, *_tickers_in_order(run, launch, evaluators, started), waits]
    if isinstance(plan.origin, Snapshot):
        resume(run, plan.origin)
    elif plan.origin:
        start_from(run, plan.origin)
    plan.origin = None  # It is as large as the model and its optimizer.
    return run


def reason_to_stay_finished(run: Run) -> str | None:
    """Returns why a run that was just restored will make no further update, if that is so."""
    for ticker in run.tickers:
        if isinstance(ticker, stoppers.Stopper) and ticker.is_final and (reason := ticker.reason(run)):
            return reason
    return None


def deal_updates(
    batcher: MicroBatcher, ranks: Ranks, stream: CostBufferIterator | None, position: Position, batches: int
) -> RoundRobinIterator:
    """Returns this rank's share of the updates that rank 0's `stream` makes, each of that many `batches`."""
    problem = batcher.step.problem

    def lay_out(batch: Batch) -> LaidOutBatch:
        return batcher.lay_out(problem.prepare(batch))

    return RoundRobinIterator(ranks, stream, position, batches, lay_out, problem.targets)


def batch_advice(settings: Settings) -> AbstractContextManager[None]:
    """Turns running out of memory where no `MicroBatcher` can help into a message that names the batches' setting."""
    name = "len" if MAKERS[settings.batch_maker].has_budget else "size"
    return memory_advice(f"--batch-{name}, and raise --update-batches to match")


def train_run(run: Run, batcher: MicroBatcher, stream: CostBufferIterator | None) -> Ending:
    """Deals the batches of rank 0's `stream` to the ranks, and runs the loop on them."""
    settings = run.settings
    batches_per_update = settings.batches_per_update(run.history.ranks)
    updates = deal_updates(batcher, run.ranks, stream, run.position, batches_per_update)
    with batch_advice(settings):
        ending = loop(run, updates, batcher)
    if settings.tfdbg:
        tf.debugging.experimental.disable_dump_debug_info()
    return ending


def _build_problem(
    settings: Settings, task: Task[Any], models: ModelSet[Any], devices: dict[str, str]
) -> DefaultProblem:
    if is_users_class(settings.problem):
        problem_class = user_class(settings.problem, DefaultProblem, "Problem")
    else:
        problem_class = task.problem_class(short_name(settings.problem))
    parts = {}
    for model in models.models:
        with on_device(devices[model.name]):
            network = task.build(model.spec, settings.seed, model.prefix)
        sides = task.model_sides(models.text_sides(model))
        source_size = len(model.spec.vocs["source"])
        parts[model.name] = ProblemPart(network, sides, source_size, devices[model.name], model.spec)
    return problem_class(parts, settings.problem_options)


def _count_word_shares(problem: DefaultProblem, prepared: Prepared) -> dict[int, Array]:
    """Returns the shares of the words in the training targets, for each side that has a sampled softmax."""
    shares = {}
    for model in prepared.models.models:
        part = problem.parts[model.name]
        side = part.side_indices[-1]
        if side in problem.word_shares:
            [targets] = prepared.sample(prepared.models.text_sides(model)[-1:])
            shares[side] = word_shares(targets.ids, part.model.output.size)
    return shares


def _schedule(launch: Launch) -> Schedule:
    return Schedule(launch.settings, launch.models.first.spec.hp.hid_size)


def _with_rates_of(problem: DefaultProblem, options: OptimizerOptions, schedule: Schedule) -> OptimizerOptions:
    """Returns the options with factors that give the problem's `peak_rates`. The user's own factors override those."""
    factors = {name: rate / (schedule.peak_rate or 1) for name, rate in problem.peak_rates().items()}
    return replace(options, rate_factors=factors | options.rate_factors)


def _build_step(
    settings: Settings,
    problem: DefaultProblem,
    optimizer: Optimizer,
    hardware: Hardware,
    ranks: Ranks,
    folder: RunFolder,
) -> Step:
    if settings.tfdbg and ranks.is_master:
        tf.debugging.experimental.enable_dump_debug_info(str(folder.path / "summary"), "CURT_HEALTH")
    has_gpu = ranks.allgather(hardware.is_gpu)
    if any(has_gpu) and not all(has_gpu):
        raise UsageError(f"rank {has_gpu.index(False)} has no usable GPU, but others do; see mpirun nmt doctor")
    reducer = choose_reducer(settings, ranks)
    if hardware.is_gpu and ranks.size > 1 and not reducer.has_nccl:
        log.warning("Gradients go through the host's memory, which is slow; run make horovod HOROVOD=nccl")
    averages = bool(settings.moving_average)
    if ranks.size > 1:
        return ParallelStep(problem, optimizer, hardware, reducer, averages, settings.fp16_compression)
    return Step(problem, optimizer, hardware, reducer, averages)


def _build_user_tickers(settings: Settings) -> dict[str, Ticker]:
    """Builds the tickers that the settings name, and returns them by the names of their states in a checkpoint.

    A state is named for its class, so that the class's file may move. Only classes of one name are told apart by that.
    """
    tickers = {}
    for name, given in settings.tickers.items():
        ticker_class = user_class(name, Ticker, "Ticker")
        arguments = given or {}
        try:
            inspect.signature(ticker_class).bind(**arguments)
        except TypeError as error:
            raise UsageError(f"tickers: {name}: {error}") from None
        tickers[name] = ticker_class(**arguments)
    uses = Counter(ticker.key for ticker in tickers.values())
    return {f"user: {name if uses[ticker.key] > 1 else ticker.key}": ticker for name, ticker in tickers.items()}


def _tickers_in_order(run: Run, launch: Launch, evaluators: Evaluators, started: float) -> Iterator[Ticker]:
    """Yields the run's tickers in the order in which each hook is called on them.

    A checkpoint may be taken just before a dev run. So the tickers after those must also look when a run starts.
    """
    settings, models, plan = launch
    is_master = run.ranks.is_master
    yield stoppers.SignalStopper()
    yield stoppers.DivergenceGuard(limit=30 if run.step.hardware.precision == "float16" else 8)
    if is_master:
        yield from _reporting_tickers(settings, plan)
        yield HeadsTicker(models, settings.score_dev_every)
    if is_master and plan.best_metric:
        prefers_latest = run.step.problem.prefers_latest and not settings.best_metric
        yield BestWeights(plan.best_metric, settings.keep_best, prefers_latest)
    if settings.decay_after_batches and plan.decay_metric:
        rolls_back = not settings.rollback_off
        yield DecayLearningRate(plan.decay_metric, settings.decay_after_batches, settings.decay_factor, rolls_back)
    if every := settings.avg_checkpoint_every:
        yield AverageCheckpoints(settings.checkpoint_every_steps, every, settings.avg_last_checkpoints or every)
    yield from run.user_tickers.values()
    if plan.dev_sets:
        yield DevLossTicker(evaluators.loss, plan.dev_sets, settings.score_dev_every, settings.score_dev_initial)
    yield from evaluators.tickers
    yield stoppers.GlobalStepStopper()
    yield stoppers.LearningRateStopper(settings.learning_rate_stop_value, settings.decay_min_steps)
    if settings.patience and plan.best_metric:
        yield stoppers.PatienceStopper(plan.best_metric, settings.patience)
    if settings.time_limit_minutes:
        yield stoppers.TimeLimitStopper(started + 60 * settings.time_limit_minutes)
    if is_master:
        yield SaveLoad(settings)
    yield from evaluators.final_tickers
    if plan.test_sets:
        yield FinalTest([evaluators.loss, *evaluators.other_measures], plan.test_sets)


def _reporting_tickers(settings: Settings, plan: Plan) -> Iterator[Ticker]:
    yield Progress(plan.best_metric.tag if plan.best_metric else "")
    yield TimeTicker(settings.time_every_steps)
    yield Summary(settings.params_summary_every_steps)
    if settings.wandb_project:
        yield WandbTicker(settings.wandb_project, schema.dump(settings))
    if settings.profile:
        yield Profiler(settings.profile_level)

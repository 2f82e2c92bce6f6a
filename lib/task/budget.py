"""Times a new run on this machine, and turns its budget into a number of updates.

That number is stored like any other setting, so the schedule never reads the clock and resuming stays exact.
This imports TensorFlow, so `training.py` imports it only after `hardware.start`.
"""

import math
import time
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from ..console import log
from ..data.stream import Position
from ..hardware import Hardware
from ..process import usable_cores
from ..settings import schema
from ..settings.duration import describe_duration
from ..settings.span import Clock, Span
from ..settings.training import Settings
from ..train.evalset import EvalSet
from ..train.microbatches import MicroBatcher
from ..train.timing import Pace, time_updates
from . import rules
from .assembly import batch_advice, build_step, deal_updates, set_first_weights
from .plan import Forecast, Launch
from .planner import Planner

_TIMED_SHARE = 0.02  # Of the budget. A long run is timed for long enough that a laptop has grown warm.
_TIMED_SECONDS = (3, 180)
_TOLERANCE = 1.5  # The model is chosen anew on a machine that is so many times faster or slower than usual.
_REBUILDING_SHARE = 0.05  # Of the time that is left. If building takes longer, the first choice stands.
_MIN_UPDATES = 10
_DEV_LOSS_COST = 0.5  # Scoring a token takes about as long as training on so many.
_LENGTH_PENALTY_TRIALS = 2


class Fitted(NamedTuple):
    """A new run whose settings are final, with the step that was timed for it."""

    launch: Launch
    batcher: MicroBatcher
    forecast: Forecast


class _Trial(NamedTuple):
    batcher: MicroBatcher
    pace: Pace
    build_seconds: float


def fit_to_machine(planner: Planner, launch: Launch, machine: Hardware, started: float) -> Fitted:
    """Times some updates, and fits the recipe to the budget if there is one. All ranks call it."""
    ranks = planner.ranks
    budget = launch.settings.budget_seconds
    if not budget:
        trial = _try_out(planner, launch, machine)
        set_first_weights(launch, trial.batcher.step, planner)
        return Fitted(launch, trial.batcher, _forecast(launch, trial, _planned_updates(launch.settings, trial.pace)))

    def seconds_left() -> float:
        return ranks.broadcast(max(1.0, started + budget - time.monotonic()))

    speed = sum(ranks.allgather(rules.usual_speed(len(usable_cores()), machine.gpus, machine.precision)))
    work = speed * seconds_left()
    launch = ranks.on_master(lambda: planner.choose_for(work))
    trial = _try_out(planner, launch, machine)
    surprise = _speed(launch, trial.pace) / speed
    has_rules = launch.settings.draft and launch.settings.draft.rules
    can_build_again = trial.build_seconds < _REBUILDING_SHARE * seconds_left()
    if has_rules and can_build_again and not 1 / _TOLERANCE < surprise < _TOLERANCE:
        work = surprise * speed * seconds_left()
        launch = ranks.on_master(lambda: planner.choose_for(work))
        del trial  # A GPU may not hold two models.
        trial = _try_out(planner, launch, machine)
    set_first_weights(launch, trial.batcher.step, planner)
    updates = _affordable_updates(launch, trial, seconds_left())
    launch = ranks.on_master(lambda: planner.fix_length(updates))
    return Fitted(launch, trial.batcher, _forecast(launch, trial, updates))


def _try_out(planner: Planner, launch: Launch, machine: Hardware) -> _Trial:
    """Builds the step, and times it on the run's first batches."""
    settings = launch.settings
    ranks = planner.ranks
    began = time.monotonic()
    batcher = MicroBatcher(build_step(launch, machine, planner), settings)
    build_seconds = ranks.broadcast(time.monotonic() - began)
    updates = deal_updates(batcher, ranks, planner.stream, Position(), settings.batches_per_update(ranks.size))
    least, most = _TIMED_SECONDS
    seconds = min(max(_TIMED_SHARE * settings.budget_seconds, least), most)
    log.info("Timing some updates on this machine, for %s", describe_duration(seconds))
    with batch_advice(settings):
        return _Trial(batcher, time_updates(batcher, updates, ranks, seconds, settings.num_batches), build_seconds)


def _speed(launch: Launch, pace: Pace) -> float:
    """Returns the work that all ranks together do in a second."""
    spec = launch.models.first.spec
    words = rules.softmax_size(len(spec.text_fields[-1].voc), launch.settings.problem_options.softmax_words)
    cost = rules.cost_per_token(schema.dump(spec.hp), words)
    return cost * pace.tokens / pace.seconds


def _planned_updates(settings: Settings, pace: Pace) -> int:
    return math.ceil(min(settings.num_batches, (settings.epochs or math.inf) / pace.epochs))


def _affordable_updates(launch: Launch, trial: _Trial, seconds: float) -> int:
    """Returns the most updates that end within `seconds`, and that do not repeat the corpus beyond all use."""
    draft = launch.settings.draft
    useful = rules.most_passes(draft.rules if draft else "") / trial.pace.epochs
    candidates = range(1, math.ceil(min(useful, Settings.num_batches - 1)) + 1)
    updates = bisect_right(candidates, seconds, key=lambda count: _forecast(launch, trial, count).seconds)
    if updates == len(candidates):
        log.info("The run will end early, since more passes over so small a corpus would not help")
    elif updates < _MIN_UPDATES:
        log.warning("The budget has gone on preparing the run, which will take longer and learn next to nothing")
    return max(updates, _MIN_UPDATES)


def _forecast(launch: Launch, trial: _Trial, updates: int) -> Forecast:
    """Estimates how long a run of so many updates takes from now on, with its dev runs and its test."""
    settings, _, plan = launch
    pace = trial.pace
    end = Clock(updates, updates * pace.epochs, 1.0)

    def runs(interval: Span, is_initial: bool) -> int:
        return is_initial + (math.ceil(interval.count(end)) if interval else 1)

    dev_passes = _DEV_LOSS_COST * runs(settings.score_dev_every, settings.score_dev_initial)
    compiled_graphs = 1
    if settings.translate_dev:
        trials = _LENGTH_PENALTY_TRIALS if settings.fit_len_alpha else 0
        translations = runs(settings.translate_dev_every, settings.translate_dev_initial)
        dev_passes += rules.DEV_TRANSLATION_COST * (translations + trials)
        compiled_graphs += 1 + trials
    tokens = dev_passes * _tokens(plan.dev_sets) + rules.DEV_TRANSLATION_COST * _tokens(plan.test_sets)
    # A graph without gradients compiles in about a third of the step's time.
    seconds = (updates + tokens / pace.tokens) * pace.seconds + compiled_graphs * trial.build_seconds / 3
    return Forecast(updates, end.epochs, seconds)


def _tokens(sets: Sequence[EvalSet]) -> int:
    return sum(eval_set.batch.tokens([-1]) for eval_set in sets)

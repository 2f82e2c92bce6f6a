"""Turns a run into a checkpoint and back."""

from ..console import log
from ..data.stream import Position
from ..errors import UsageError
from ..hardware import release_freed_memory
from ..layers.weights import assign, values_of
from ..settings.span import Clock
from .checkpoints import Arrays, Snapshot, Start, check_fit, misfits
from .run import Limits, Run
from .step import Step

_AVERAGE = "average/"


def take_snapshot(run: Run) -> Snapshot:
    tickers = {ticker.key: ticker.saved_state() for ticker in run.tickers}
    progress = {
        "step": run.clock.step,
        "epochs": run.clock.epochs,
        "previous": run.previous,
        "horizon": run.horizon,
        "corpus": run.corpus,
        "position": run.position,
        "past_epochs": run.past_epochs,
        "tokens": run.tokens,
        "rate_scale": run.rate_scale,
        "record": run.read_record(),
        "tickers": {key: state for key, state in tickers.items() if state},
    }
    release_freed_memory()
    return Snapshot(values_of(run.step.weights), values_of(run.step.state), progress)


def weights_to_use(snapshot: Snapshot) -> Arrays:
    """The moving average where there is one."""
    return {name: snapshot.state.get(_AVERAGE + name, raw) for name, raw in snapshot.weights.items()}


def restore_arrays(step: Step, snapshot: Snapshot) -> None:
    check_fit(snapshot.weights, step.weights, "the checkpoint")
    assign(step.weights, snapshot.weights)
    state = {name: array for name, array in snapshot.state.items() if not name.startswith(_AVERAGE)}
    state |= {_AVERAGE + name: array for name, array in weights_to_use(snapshot).items() if step.average}
    check_fit(state, step.state, f"the saved state, with optimizer {step.optimizer.kind} and its options,")
    assign(step.state, state)


def resume(run: Run, snapshot: Snapshot) -> None:
    restore_arrays(run.step, snapshot)
    progress, settings = snapshot.progress, run.settings
    if not settings.reset_horizon:
        run.horizon = Limits(*progress["horizon"])
    run.previous, run.clock = Clock(*progress["previous"]), run.clock_at(progress["step"], progress["epochs"])
    if settings.no_skip:
        run.past_epochs = run.clock.epochs
    else:
        run.position, run.past_epochs = Position(*progress["position"]), progress["past_epochs"]
    run.tokens, run.rate_scale, run.record = progress["tokens"], progress["rate_scale"], progress["record"]
    for ticker in run.tickers:
        ticker.restore_state(progress["tickers"].get(ticker.key, {}))
    log.info("Resuming from step %d", run.clock.step)
    if run.horizon != run.limits and settings.needs_horizon:
        log.warning("The schedule still ends where it did at the start; --reset-horizon stretches it to the new limit")


def start_from(run: Run, start: Start) -> None:
    """Gives a new run its first weights, and perhaps the optimizer's state and the step."""
    weights, variables = start.weights, run.step.weights
    if run.settings.pre_init_partial:
        skipped = misfits(weights, variables)
        if skipped.keys() >= variables.keys():
            raise UsageError(f"no weight in {start.path} fits this model")
        for name, fault in skipped.items():
            log.warning("Not loaded: %s %s", name, fault)
        weights = values_of(variables) | {name: array for name, array in weights.items() if name not in skipped}
    check_fit(weights, variables, start.path)
    assign(variables, weights)
    assign(run.step.average, weights)
    if start.state:
        restore_arrays(run.step, Snapshot(weights, start.state, {}))
        run.clock = run.previous = run.clock_at(start.step, 0)
    log.info("Starting from %s", start.path)

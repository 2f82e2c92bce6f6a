"""Turns a run into a checkpoint and back."""

from dataclasses import asdict

from ..console import log
from ..data.stream import Position
from ..errors import UsageError
from ..layers.weights import assign, values_of
from ..process import release_freed_memory
from ..settings.span import Clock
from .checkpoints import Arrays, Snapshot, Start, check_fit, misfits
from .health import Health
from .run import Limits, Run
from .step import Step

_AVERAGE = "average/"


def take_snapshot(run: Run) -> Snapshot:
    """Copies all that resuming needs into memory, so that it can be written while training goes on."""
    tickers = {key: ticker.saved_state() for key, ticker in run.tickers_by_key().items()}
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
        "history": asdict(run.history),
        "health": asdict(run.health),
        "record": run.read_record(),
        "tickers": {key: state for key, state in tickers.items() if state},
    }
    release_freed_memory()
    return Snapshot(values_of(run.step.weights), values_of(run.step.state), progress)


def weights_to_use(snapshot: Snapshot) -> Arrays:
    """Returns a checkpoint's moving average where it has one, and else its raw weights."""
    return {name: snapshot.state.get(_AVERAGE + name, raw) for name, raw in snapshot.weights.items()}


def restore_arrays(step: Step, snapshot: Snapshot) -> None:
    """Gives the step a checkpoint's weights and optimizer state, or refuses if they do not fit."""
    check_fit(snapshot.weights, step.weights, "the checkpoint")
    assign(step.weights, snapshot.weights)
    state = {name: array for name, array in snapshot.state.items() if not name.startswith(_AVERAGE)}
    state |= {_AVERAGE + name: array for name, array in weights_to_use(snapshot).items() if step.average}
    check_fit(state, step.state, f"the saved state, with optimizer {step.optimizer.kind} and its options,")
    assign(step.state, state)


def resume(run: Run, snapshot: Snapshot) -> None:
    """Puts the run into the state that the snapshot holds."""
    restore_arrays(run.step, snapshot)
    progress = snapshot.progress
    run.horizon = Limits(*progress["horizon"])
    run.previous = Clock(*progress["previous"])
    run.clock = run.clock_at(progress["step"], progress["epochs"])
    run.position = Position(*progress["position"])
    run.past_epochs = progress["past_epochs"]
    run.tokens = progress["tokens"]
    run.rate_scale = progress["rate_scale"]
    run.record = progress["record"]
    run.health = Health(**progress["health"])
    has_own_keys = "history" in progress  # Without that, the users' tickers have their bare keys too.
    for key, ticker in run.tickers_by_key().items():
        ticker.restore_state(progress["tickers"].get(key if has_own_keys else ticker.key, {}))
    log.info("Resuming from step %d", run.clock.step)


def start_from(run: Run, start: Start) -> None:
    """Gives a new run its first weights, and perhaps the optimizer's state and the step."""
    variables = run.step.weights
    weights = values_of({name: variables[name] for name in start.optional}) | start.weights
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

"""The training loop. Everything else is a ticker."""

from collections.abc import Iterator
from contextlib import ExitStack

from ..distributed.dealing import Update
from ..settings.span import Clock, Span
from .microbatches import MicroBatcher
from .run import Ending, Run


def loop(run: Run, updates: Iterator[Update], batcher: MicroBatcher) -> Ending:
    """Makes updates until a ticker on some rank stops the run, and returns how the launch ended."""
    with ExitStack() as cleanup:
        for ticker in run.tickers:
            cleanup.callback(ticker.close, run)
        run.notify("on_started")
        while True:
            run.agree()
            run.notify("after_decisions")
            if run.ending:
                break
            run.wants_checkpoint = False
            run.notify("before_train_batch")
            update = next(updates)
            before = run.clock
            after = run.clock_after(update)
            rate = run.rate_scale * run.schedule.rate(before, after)
            results = batcher.update(update.batches, rate, _average_rate(run.settings.moving_average, before, after))
            # Only now are the previous update's results read, while a GPU works on this one.
            run.advance(update)
            run.log({f"Train/{name}": value for name, value in results.items()})
            run.log({"Train/LearningRate": rate, "Train/tokens": run.tokens, "Train/epochs": after.epochs})
            run.notify("after_train_batch")
        run.notify("on_finished")
        run.publish()
        return run.ending


def _average_rate(window: Span, before: Clock, after: Clock) -> float:
    """Returns the newest weights' part in the moving average, which never reaches back over a tenth of the run."""
    return min(1.0, max(window.count(after) - window.count(before), 10 / after.step)) if window else 0.0

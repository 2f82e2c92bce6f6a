"""A ticker for `slow_link.py`, which also works in versions whose step sums all gradients in one call."""

import time

from tickmt import Run, Ticker


class OptimizerClock(Ticker):
    """Logs the slowest rank's seconds from having the summed gradients to the end of the update."""

    def on_started(self, run: Run) -> None:
        """Has the step note when its sum is done."""
        step = run.step
        owner, name = (step, "_sum_over_ranks") if hasattr(step, "_sum_over_ranks") else (step, "_accumulate")
        if hasattr(step.reducer, "sum"):
            owner, name = step.reducer, "sum"
        summing = getattr(owner, name)

        def noting(*arguments: object) -> object:
            sums = summing(*arguments)
            self.summed = time.monotonic()
            return sums

        setattr(owner, name, noting)

    def after_train_batch(self, run: Run) -> None:
        """Logs the time."""
        run.log({"Time/optimizer_seconds": max(run.ranks.allgather(time.monotonic() - self.summed))})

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
            self.cpu_seconds = time.process_time()
            return sums

        setattr(owner, name, noting)

    def after_train_batch(self, run: Run) -> None:
        """Logs the time by the clock, and the processor's time, which other load on the machine disturbs less."""
        run.log({"Time/optimizer_cpu_seconds": max(run.ranks.allgather(time.process_time() - self.cpu_seconds))})
        run.log({"Time/optimizer_seconds": max(run.ranks.allgather(time.monotonic() - self.summed))})

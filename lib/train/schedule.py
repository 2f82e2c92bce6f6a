"""Learning-rate policies."""

import math
from dataclasses import dataclass

from ..settings.span import Clock
from ..settings.training import Settings


@dataclass(frozen=True)
class Schedule:
    settings: Settings
    width: int  # Of the model, for t2t_noam.

    def rate(self, before: Clock, after: Clock) -> float:
        """The rate of the update that leads from `before` to `after`."""
        return self.settings.learning_rate * self._factor(before, after)

    def is_warming_up(self, clock: Clock) -> bool:
        starts_low = self.settings.decay_policy.startswith(("wa", "t2t"))
        return starts_low and self.settings.decay_steps.count(clock) <= 1

    def _factor(self, before: Clock, after: Clock) -> float:
        s = self.settings
        t, n = s.decay_steps.count(before), s.decay_steps.count(after)  # Both in units of decay-steps.
        match s.decay_policy:
            case "constant":
                return 1
            case "wait_const":
                return float(t > 1)
            case "warmup_const":
                return min(t, 1)
            case "warmup_expup":
                return t if t <= 1 else math.exp(min(t - 1, 50))
            case "warmup_inverse_sqrt_time":
                return min(n, n**-0.5)
            case "t2t_noam":
                return min(1, n**1.5) * (after.step * self.width) ** -0.5
            case "warmup_linear":
                peak = after.share / n
                return n if n <= 1 else min(1, max(0, 1 - before.share) / max(1 - peak, 1e-12))
            case "exponential":
                return s.decay_rate**t
            case "inverse_time":
                return 1 / (1 + s.decay_rate * t)
            case "natural_exp":
                return math.exp(-s.decay_rate * t)
            case "polynomial":
                end = s.end_learning_rate / (s.learning_rate or 1)
                return end + (1 - end) * max(0, 1 - t)

"""The learning-rate policies that `--decay-policy` chooses from."""

import math
from dataclasses import dataclass

from ..settings.span import Clock
from ..settings.training import Settings

_POLICIES_WITH_WARMUP = frozenset(
    {"wait_const", "warmup_const", "warmup_expup", "warmup_inverse_sqrt_time", "warmup_linear", "t2t_noam"}
)
_MAX_EXPONENT = 50  # This keeps warmup_expup's rate finite.
_MIN_DECAY_LENGTH = 1e-12  # This keeps warmup_linear from dividing by 0 if its warm-up fills the run.
_USUAL_WARMUP = 4000  # This many updates stand in for a warm-up that is not given in updates.


@dataclass(frozen=True)
class Schedule:
    """A schedule gives each update's learning rate, as a pure function of the run's clock."""

    settings: Settings
    width: int  # The model's hid_size, which t2t_noam needs.

    def rate(self, before: Clock, after: Clock) -> float:
        """Returns the learning rate of the update that leads from `before` to `after`."""
        return self.settings.learning_rate * self._factor(before, after)

    @property
    def peak_rate(self) -> float:
        """The rate at the end of any warm-up. Only t2t_noam's is not the setting `learning_rate` itself."""
        if self.settings.decay_policy != "t2t_noam":
            return self.settings.learning_rate
        share_per_update = self.settings.decay_steps.count(Clock(1)) or 1 / _USUAL_WARMUP
        return float(self.settings.learning_rate * (share_per_update / self.width) ** 0.5)

    def is_warming_up(self, clock: Clock) -> bool:
        """Tells whether the policy starts with a low rate, and is still within its first decay-steps."""
        has_warmup = self.settings.decay_policy in _POLICIES_WITH_WARMUP
        return has_warmup and self.settings.decay_steps.count(clock) <= 1

    def _factor(self, before: Clock, after: Clock) -> float:
        """Returns the policy's factor on the learning rate. Time is in units of decay-steps, so a warm-up ends at 1."""
        settings = self.settings
        time_before = settings.decay_steps.count(before)
        time_after = settings.decay_steps.count(after)
        match settings.decay_policy:
            case "constant":
                return 1
            case "wait_const":
                return 1.0 if time_before > 1 else 0.0
            case "warmup_const":
                return min(time_before, 1)
            case "warmup_expup":
                return time_before if time_before <= 1 else math.exp(min(time_before - 1, _MAX_EXPONENT))
            case "warmup_inverse_sqrt_time":
                return min(time_after, time_after**-0.5)
            case "t2t_noam":
                return min(1, time_after**1.5) * (after.step * self.width) ** -0.5
            case "warmup_linear":
                warmup_length = after.share / time_after  # This and the next are fractions of the run.
                remaining = max(0, 1 - before.share)
                decay = min(1, remaining / max(1 - warmup_length, _MIN_DECAY_LENGTH))
                return time_after if time_after <= 1 else decay
            case "exponential":
                return settings.decay_rate**time_before
            case "inverse_time":
                return 1 / (1 + settings.decay_rate * time_before)
            case "natural_exp":
                return math.exp(-settings.decay_rate * time_before)
            case "polynomial":
                end_factor = settings.end_learning_rate / (settings.learning_rate or 1)
                return end_factor + (1 - end_factor) * max(0, 1 - time_before)

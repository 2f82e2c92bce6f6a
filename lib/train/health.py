"""Tells from the training loss whether a run has diverged, and which checkpoint came before that."""

import math
from dataclasses import dataclass, field

from ..errors import TickmtError

DIVERGENCE_ADVICE = "lower the learning rate"
_SMOOTHING = 0.1  # The newest loss's part in the mean.
_NOISE_MARGINS = 3  # The losses of two sound batches differ by fewer margins than this.
_MAX_MARGINS = 20  # One loss counts for at most this many margins, so that the mean can recover from a spike.


def diverged(symptom: str) -> TickmtError:
    """Returns the error that ends a run whose numbers are no longer finite."""
    return TickmtError(f"{symptom}; {DIVERGENCE_ADVICE}, and the run goes back to its last healthy checkpoint")


@dataclass
class Health:
    """Checkpoints carry this. A checkpoint is healthy once the update after it has had an ordinary loss."""

    healthy_step: int | None = 0  # Zero is the start of the run, and None means that nothing is known.
    unjudged_steps: list[int] = field(default_factory=list)
    mean_loss: float | None = None
    lowest_mean: float | None = None
    losses_seen: int = 0

    @property
    def is_diverged(self) -> bool:
        """Whether the mean loss is far above the lowest that it has been."""
        return self.mean_loss is not None and self._excess(self.mean_loss) > 1

    @property
    def needed_steps(self) -> list[int]:
        """The checkpoints that the run may yet have to go back to."""
        return [*filter(None, [self.healthy_step]), *self.unjudged_steps]

    def observe(self, step: int, loss: float, is_skipped: bool) -> None:
        """Takes the loss of update `step`, which was computed with the weights of the step before."""
        is_ordinary = False
        if math.isfinite(loss) and not is_skipped:
            self._add(loss)
            is_ordinary = self._excess(loss) <= 1 and not self.is_diverged
        if is_ordinary and step - 1 in self.unjudged_steps:
            self.healthy_step = step - 1
        self.unjudged_steps = [other for other in self.unjudged_steps if other >= step]

    def _add(self, loss: float) -> None:
        if self.mean_loss is None or self.lowest_mean is None:
            self.mean_loss = self.lowest_mean = loss
            self.losses_seen = 1
            return
        self.losses_seen += 1
        if self.losses_seen <= 1 / _SMOOTHING and not self.is_diverged and self._excess(loss) <= _NOISE_MARGINS:
            # One batch may be far easier than the rest, so the first few only make up the level to compare with.
            self.mean_loss += (loss - self.mean_loss) / self.losses_seen
            self.lowest_mean = self.mean_loss
            return
        loss = min(loss, self.lowest_mean + _MAX_MARGINS * self._margin)
        self.mean_loss += _SMOOTHING * (loss - self.mean_loss)
        self.lowest_mean = min(self.lowest_mean, self.mean_loss)

    @property
    def _margin(self) -> float:
        return max(1.0, abs(self.lowest_mean or 0) / 4)

    def _excess(self, loss: float) -> float:
        """Returns how far `loss` lies above the lowest mean, in margins."""
        return (loss - (self.lowest_mean or 0)) / self._margin

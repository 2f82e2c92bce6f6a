"""Measures stretches of training in updates, epochs or shares of the run."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

_COUNT_DECIMALS = 12  # Without rounding, 0.3 epochs would be just short of three spans of 0.1.


class Clock(NamedTuple):
    """A moment in a run."""

    step: int = 0
    epochs: float = 0.0
    share: float = 0.0  # This is the fraction that has passed of the horizon, the length that the run began with.


@dataclass(frozen=True)
class Span:
    """An interval or a length of training: `256` (updates), `"2 epochs"` or `"8%"`. Zero means never."""

    amount: float = 0
    unit: Literal["updates", "epochs", "%"] = "updates"

    @staticmethod
    def parse(value: Any) -> Span:
        """Returns the span that a number or a text stands for, or raises `ValueError`."""
        if isinstance(value, Span):
            return value
        match = re.fullmatch(r"\s*([\d_.]+(?:e[+-]?\d\d?)?)\s*(epochs?|%)?\s*", str(value))
        if not match:
            raise ValueError(value)
        amount = float(match[1])
        if unit := match[2]:
            return Span(amount, "%" if unit == "%" else "epochs")
        if not amount.is_integer():
            raise ValueError(value)
        return Span(amount, "updates")

    def plain(self) -> int | str:
        """Returns the span as a config spells it, which `parse` takes back."""
        if self.unit == "updates":
            return int(self.amount)
        return f"{self.amount:.15g}{'%' if self.unit == '%' else ' epochs'}"

    def __bool__(self) -> bool:
        return self.amount > 0

    def count(self, clock: Clock) -> float:
        """Returns how many of this span have passed at `clock`, which is infinity for a span of zero."""
        passed = {"updates": clock.step, "epochs": clock.epochs, "%": 100 * clock.share}[self.unit]
        return round(passed / self.amount, _COUNT_DECIMALS) if self else float("inf")

    def ends_between(self, before: Clock, after: Clock) -> bool:
        """Tells whether a whole multiple of this span is reached after `before` and no later than `after`."""
        return bool(self) and int(self.count(after)) > int(self.count(before))

"""Stretches of training, measured in updates, epochs or shares of the run."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class Clock(NamedTuple):
    """A moment in a run."""

    step: int = 0
    epochs: float = 0.0
    share: float = 0.0  # Of the horizon that the run began with.


@dataclass(frozen=True)
class Span:
    """`256` (updates), `"2 epochs"` or `"8%"`. Zero means never."""

    amount: float = 0
    unit: Literal["updates", "epochs", "%"] = "updates"

    @staticmethod
    def parse(value: Any) -> "Span":
        if isinstance(value, Span):
            return value
        match = re.fullmatch(r"\s*([\d_.]+(?:e[+-]?\d\d?)?)\s*(epochs?|%)?\s*", str(value))
        if not match or not (match[2] or float(match[1]).is_integer()):
            raise ValueError(value)
        return Span(float(match[1]), "updates" if not match[2] else "%" if match[2] == "%" else "epochs")

    def plain(self) -> int | str:
        if self.unit == "updates":
            return int(self.amount)
        return f"{self.amount:.15g}{'%' if self.unit == '%' else ' epochs'}"

    def __bool__(self) -> bool:
        return self.amount > 0

    def count(self, clock: Clock) -> float:
        """How many of this span have passed at `clock`."""
        passed = {"updates": clock.step, "epochs": clock.epochs, "%": 100 * clock.share}[self.unit]
        return round(passed / self.amount, 12) if self else float("inf")

    def ends_between(self, before: Clock, after: Clock) -> bool:
        return bool(self) and int(self.count(after)) > int(self.count(before))

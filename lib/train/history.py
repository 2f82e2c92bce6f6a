"""What a run is being trained with, and how that has changed since it began."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..settings.schema import dashed


class Change(NamedTuple):
    """A setting that had the value `before` up to `step`."""

    step: int
    setting: str
    before: Any
    after: Any

    @property
    def name(self) -> str:
        """The setting as a user spells it."""
        return self.setting if " " in self.setting else dashed(self.setting)

    def __str__(self) -> str:
        return f"{self.name} {self.after} (it was {self.before})"


@dataclass
class History:
    """Checkpoints carry this, because config.yaml may have been edited since they were written."""

    settings: dict[str, Any] = field(default_factory=dict)  # One level of JSON values.
    ranks: int = 1  # The most that the run has had. An update stays that large on fewer.
    resumed_from: int | None = None  # The launch's resume-from.
    trained_sample: list[int] = field(default_factory=list)  # The lowest checksums of all pairs that it has had.
    changes: list[Change] = field(default_factory=list)

    @staticmethod
    def of(stored: Mapping[str, Any]) -> History:
        """Reads a history from a checkpoint's JSON."""
        changes = [Change(*change) for change in stored["changes"]]
        return History(
            stored["settings"], stored["ranks"], stored["resumed_from"], stored.get("trained_sample", []), changes
        )

    def changes_since(self, earlier: History, step: int) -> list[Change]:
        """Lists the differences from `earlier`, which ended at `step`. A setting that it lacks counts as unchanged."""
        before = earlier.settings | {"ranks": earlier.ranks}
        after = self.settings | {"ranks": self.ranks}
        return [
            Change(step, name, before[name], value) for name, value in after.items() if before.get(name, value) != value
        ]

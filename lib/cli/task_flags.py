"""The flags of a command that works with the models of several tasks, each of which has its own."""

from collections.abc import Callable, Sequence
from typing import Any

from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..settings import schema
from ..settings.sources import parse_flags, require
from ..task.base import Task
from ..task.loading import WeightsChoice
from ..task.registry import TASKS, task_of_folder
from ..train.folder import RunFolder


def parse_task_flags(
    flags_of: Callable[[Task[Any]], Sequence[type]], argv: list[str], command: str, about: str | None, ranks: Ranks
) -> tuple[Task[Any], dict[str, Any]]:
    """Returns the task of --folder and the given flags, which must be in the records that `flags_of` gives for it."""
    given = parse_flags([record for task in TASKS for record in flags_of(task)], argv, command, about)
    choice = WeightsChoice(given.get("folder", ""))
    require(choice, "folder")
    task = ranks.on_master(lambda: task_of_folder(RunFolder(choice.folder)))
    own_flags = schema.union(flags_of(task))
    for name in given:
        if name not in schema.fields(own_flags):
            raise UsageError(f"{choice.folder} holds {task.spec_type.DESCRIPTION}; remove --{schema.dashed(name)}")
    return task, parse_flags(own_flags, argv, command, about)  # A flag may have another type in another task.

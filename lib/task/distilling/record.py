"""distillation.json, in which the student's folder keeps what was chosen and how far the teacher has got."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...atomic import write_text
from ...errors import UsageError
from ...files import read_small
from ...settings import schema
from ...settings.schema import setting
from ...train.checkpoints import check_version

RECORD = "distillation.json"
_VERSION = 1


@dataclass
class Record:
    """What a later launch needs in order to go on as the first would have. It holds no text and no path."""

    format_version: int = setting(_VERSION, "The version of this file's layout.")
    teacher: str = setting("", "A hash of the teacher's weights and search settings.")
    sources: str = setting("", "A hash of the sentences that it may translate.")
    budget: float = setting(0.0, "The seconds that the command may take, or 0.")
    beam_size: int = setting(0, "The teacher's beam for the training text, or 0 until that is chosen.", below=1025)
    pace: float = setting(0.0, "With a budget: the teacher's seconds for a sentence, with its own beam.")
    seconds: float = setting(0.0, "The time that has gone on the steps before training.")
    translated: int = setting(0, "How many of the sentences, in their order, are translated.")
    is_complete: bool = setting(False, "Whether the student learns from just those.")
    exported: str = setting("", "A hash of the weights that were exported.")
    results: dict[str, Any] = setting({}, "The last comparison of teacher and student.")

    @staticmethod
    def read(folder: Path) -> Record | None:
        """Returns the folder's record, if it has one."""
        path = folder / RECORD
        if not path.exists():
            return None
        try:
            values = dict(json.loads(read_small(path, schema.MAX_TEXT)))
            check_version(values["format_version"], path, _VERSION)
        except ValueError, TypeError, KeyError, RecursionError:
            raise UsageError(f"{path} is damaged; use a new --folder") from None
        return schema.load(Record, values, f"key of {path}")

    def write(self, folder: Path) -> None:
        """Replaces the folder's record."""
        write_text(folder / RECORD, json.dumps(schema.dump(self), indent=1) + "\n")

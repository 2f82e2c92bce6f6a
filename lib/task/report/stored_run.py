"""Reads what a run folder tells of its run, which may be still going, imported, or from an older release."""

import json
import math
import os
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...data.text import raw_blocks
from ...train.checkpoints import read_label
from ...train.folder import RunFolder
from ..model_set import ModelSet
from ..registry import load_models
from ..seq2seq.signatures import read_signatures

_METRIC_LABEL = re.compile(r"(?:max|min) (?P<tag>\S+) on (?P<dev_set>\S+)")  # This is how a `Metric` spells itself.


@dataclass
class Series:
    """The values of one scalar, such as `Dev/BLEU`, with the steps at which they were logged."""

    steps: array[float] = field(default_factory=lambda: array("d"))
    values: array[float] = field(default_factory=lambda: array("d"))

    def at_or_last(self, step: int | None) -> tuple[int, float]:
        """Returns that step and its value, or the last of both if nothing was logged then."""
        index = self.steps.index(step) if step is not None and step in self.steps else -1
        return int(self.steps[index]), self.values[index]


class Best(NamedTuple):
    """How the best weights were chosen. All is empty in a run that has none."""

    step: int | None = None
    tag: str = ""
    dev_set: str = ""  # The fingerprint of the text that they were scored on.


@dataclass(frozen=True)
class StoredRun:
    """All that a report takes from a run folder."""

    name: str  # It tells this run from the others on the page.
    folder: RunFolder
    settings: dict[str, Any]
    about: dict[str, Any]  # The facts under `run` in config.yaml.
    models: ModelSet[Any]
    status: dict[str, Any]
    series: dict[str, Series]  # By tag.
    best: Best
    signatures: dict[str, str]  # By tag.

    @staticmethod
    def read(path: str, name: str) -> StoredRun:
        """Reads a run folder. It imports no class that the folder names."""
        folder = RunFolder(path)
        settings, about = folder.read_config()
        return StoredRun(
            name=name,
            folder=folder,
            settings=settings,
            about=about,
            models=load_models(folder),
            status=folder.read_status(),
            series=_read_series(folder.path / "metrics.jsonl"),
            best=_read_best(folder),
            signatures=read_signatures(folder),
        )

    def own_files(self) -> list[str]:
        """Returns the files in the folder that the run wrote, and that no report may replace."""
        patterns = ("config.yaml", "*.json", "*.jsonl", "*.log", "checkpoint/*", "translations/*", "vocabulary/**/*")
        return [str(path) for pattern in patterns for path in self.folder.path.glob(pattern)]

    @property
    def is_imported(self) -> bool:
        """Whether `nmt import` made the folder, whose settings are then only those for fine-tuning."""
        return self.folder.is_imported


def distinct_names(paths: Sequence[str]) -> list[str]:
    """Returns each folder's name, with as many of its parents' as it takes to tell the folders apart."""
    all_parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100 (a link keeps its own name)
    depth = 1
    while len({parts[-depth:] for parts in all_parts}) < len(set(all_parts)):
        depth += 1
    return [str(Path(*parts[-depth:])) for parts in all_parts]


def _read_series(path: Path) -> dict[str, Series]:
    series: dict[str, Series] = defaultdict(Series)
    for record in _records(path):
        step = record.pop("step")
        for tag, value in record.items():
            if _is_number(value):
                series[tag].steps.append(step)
                series[tag].values.append(value)
    return dict(series)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the whole lines of metrics.jsonl. A run that is going, or was killed, may have written half of one."""
    for lines in raw_blocks(str(path)) if path.is_file() else ():
        for line in lines:
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
                if isinstance(record, dict) and _is_number(record.get("step")):
                    yield record


def _is_number(value: Any) -> bool:
    """Tells whether a JSON value can be drawn. The limit keeps sums and differences finite."""
    return isinstance(value, int | float) and abs(value) < math.sqrt(sys.float_info.max)


def _read_best(folder: RunFolder) -> Best:
    label = read_label(folder.checkpoints.model("best"))
    if metric := _METRIC_LABEL.fullmatch(str(label.get("metric"))):
        return Best(label.get("step"), metric["tag"], metric["dev_set"])
    return Best()

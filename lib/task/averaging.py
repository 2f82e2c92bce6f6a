"""The mean of a run's newest checkpoints, as a file of weights."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..files import compression_of, refuse_overwriting
from ..settings.schema import setting
from ..settings.sources import require
from ..train.checkpoints import read_label, write_arrays
from ..train.folder import RunFolder


@dataclass(frozen=True)
class AverageSettings:
    """`nmt average` takes these flags."""

    folder: str = setting("", "The run folder.")
    last: int = setting(5, "How many checkpoints.", least=1)
    output: str = setting("", "The .npz file to write.")


def average(settings: AverageSettings) -> list[int]:
    """Writes the mean of the newest checkpoints, and returns the steps that went into it."""
    require(settings, "folder", "output")
    if compression_of(settings.output):
        raise UsageError(f"weights cannot be loaded from a compressed file such as {settings.output}; name it *.npz")
    checkpoints = RunFolder(settings.folder).checkpoints
    steps = list(checkpoints.numbered("model"))[-settings.last :]
    if len(steps) < settings.last:
        raise UsageError(f"{checkpoints.path} has {len(steps)} checkpoints, fewer than --last {settings.last}")
    refuse_overwriting(settings.output, *map(str, checkpoints.own_files()))
    identity = read_label(checkpoints.model(steps[-1])).get("identity", {})
    write_arrays(Path(settings.output), checkpoints.mean(steps), {"identity": identity, "mean_of": steps})
    return steps

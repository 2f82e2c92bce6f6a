"""Writes the mean of a run's newest checkpoints, for use with --checkpoint FILE."""

from dataclasses import dataclass
from pathlib import Path

from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..settings.schema import setting
from ..settings.sources import parse_flags, require
from ..train.checkpoints import read_label, write_arrays
from ..train.folder import RunFolder
from .output import refuse_overwriting


@dataclass(frozen=True)
class Flags:
    folder: str = setting("", "The run folder.")
    last: int = setting(5, "How many checkpoints.", least=1)
    output: str = setting("", "The .npz file to write.")


def main(argv: list[str], ranks: Ranks) -> None:
    flags = Flags(**parse_flags(Flags, argv, "average", __doc__))
    require(flags, "folder", "output")
    checkpoints = RunFolder(flags.folder).checkpoints
    steps = list(checkpoints.numbered("model"))[-flags.last :]
    if len(steps) < flags.last:
        raise UsageError(f"{checkpoints.path} has {len(steps)} checkpoints, fewer than --last {flags.last}")
    refuse_overwriting(flags.output, *map(str, checkpoints.own_files()))
    identity = read_label(checkpoints.model(steps[-1])).get("identity", {})
    write_arrays(Path(flags.output), checkpoints.mean(steps), {"identity": identity, "mean_of": steps})
    print(f"{flags.output}: the mean of steps {', '.join(map(str, steps))}")

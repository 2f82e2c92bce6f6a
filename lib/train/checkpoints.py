"""Checkpoint files: arrays by name in a plain `.npz`, with a JSON label as the archive's comment."""

import errno
import json
import re
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import atomic_write
from ..console import log
from ..data.ragged import Array
from ..errors import TickmtError, UsageError
from ..files import open_input, writing
from .health import diverged

FORMAT_VERSION = 1
_MAX_PENDING = 2  # The best weights and a checkpoint often come together. Each holds a copy in memory.
_NO_GATES: dict[str, Any] = {"hp concrete_heads": [], "hp alive_heads": {}}  # Older files do not say so.
Arrays = dict[str, Array]
Label = dict[str, Any]


class Damaged(UsageError):
    """A file was read without any error, but its contents are wrong."""


def write_arrays(path: Path, arrays: Mapping[str, Array], label: Label) -> None:
    """Writes a checkpoint file, unless an array is not finite."""
    _check_finite(arrays, path.name)
    _write_archive(path, arrays, label)


def _check_finite(arrays: Mapping[str, Array], file_name: str) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise diverged(f"{name} is no longer finite, so {file_name} was not written")


def _write_archive(path: Path, arrays: Mapping[str, Array], label: Label) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = json.dumps({"format_version": FORMAT_VERSION} | label).encode()
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_arrays(path: Path, only: Container[str] | None = None) -> tuple[Arrays, Label]:
    """Returns all arrays or `only` those named, verified against their checksums, and the label."""
    with open_input(path) as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in archive.files if only is None or name in only}
        except MemoryError:
            raise
        except Exception as error:
            _raise_read_error(error, path)
            raise Damaged(
                f"{path} is damaged, or is not an .npz file of plain arrays ({type(error).__name__})"
            ) from None
    return arrays, read_label(path)


def read_label(path: Path) -> Label:
    """Returns a file's label, which is empty if the file is missing or tickmt did not write it."""
    try:
        with zipfile.ZipFile(path) as archive:
            label = json.loads(archive.comment)
        version = label["format_version"]
    except FileNotFoundError, IsADirectoryError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        _raise_read_error(error, path)
        return {}
    check_version(version, path)
    return label


def _raise_read_error(error: BaseException | None, path: Path) -> None:
    """Raises if the disk or the network caused `error`, which `zipfile` may have reported as a bad archive."""
    while error:
        # A damaged archive can ask for a place before the start of its file, which is an invalid argument.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise TickmtError(f"cannot read {path}: {error.strerror}; nothing was changed, so try again") from None
        error = error.__context__


def check_version(version: int, path: Path, newest: int = FORMAT_VERSION) -> None:
    """Refuses a file whose format is newer than this release knows."""
    if version > newest:
        raise UsageError(f"{path} has format version {version}; upgrade tickmt to open it")


def check_identity(label: Label, identity: Mapping[str, Any], path: Path, otherwise: str) -> None:
    """Refuses a file that was made for another model or vocabulary. `otherwise` names another way on."""
    stored = label.get("identity", {})
    if stored:
        stored = {key: value for key in identity for name, value in _NO_GATES.items() if key.endswith(name)} | stored
    changed = [
        f"{key} ({stored[key]}, now {value})" for key, value in identity.items() if stored.get(key, value) != value
    ]
    if changed:
        raise UsageError(f"{path} was made with another {', '.join(changed)}; restore that, {otherwise}")


def misfits(arrays: Mapping[str, Array], expected: Mapping[str, Any]) -> dict[str, str]:
    """Returns what is wrong with each name that `arrays` and the `expected` variables do not have in one shape."""
    faults = {name: "is missing" for name in expected if name not in arrays}
    for name, array in arrays.items():
        if name not in expected:
            faults[name] = "is not expected"
        elif array.shape != tuple(expected[name].shape):
            faults[name] = f"has shape {array.shape} instead of {tuple(expected[name].shape)}"
    return faults


def check_fit(arrays: Mapping[str, Array], expected: Mapping[str, Any], what: object) -> None:
    """Refuses arrays that do not match the `expected` variables. `what` names them in the message."""
    if faults := [f"{name} {fault}" for name, fault in misfits(arrays, expected).items()]:
        more = f" and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise UsageError(f"{what} does not fit: {'; '.join(faults[:5])}{more}")


@dataclass
class Snapshot:
    """A whole checkpoint in memory: the weights, and all else that resuming needs."""

    weights: Arrays
    state: Arrays  # The optimizer's slots, the moving average and the problem's variables.
    progress: dict[str, Any]  # The run's and the tickers' own state.

    @staticmethod
    def read(model: Path, state: Path) -> Snapshot:
        """Reads a checkpoint from its two files."""
        arrays = read_arrays(state)[0]
        if "progress" not in arrays:
            raise Damaged(f"{state} is not a training state of tickmt")
        progress = json.loads(arrays.pop("progress").tobytes())
        return Snapshot(read_arrays(model)[0], arrays, progress)


@dataclass
class Start:
    """A new run takes these weights from another, and perhaps that one's optimizer state and step."""

    path: Path
    weights: Arrays
    state: Arrays | None = None
    step: int = 0
    optional: Sequence[str] = ()  # These weights keep their first values if the file lacks them.


class Checkpoints:
    """The `checkpoint` folder of a run. Writes go on in the background, one at a time and in order."""

    def __init__(self, locate: Callable[[], Path]) -> None:
        self._locate = locate
        self.label: Label = {}
        self._writer = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()

    @property
    def path(self) -> Path:
        """Where the folder is now."""
        return self._locate()

    def model(self, name: str | int) -> Path:
        """Returns the path of the weights with that step or name, such as `best`."""
        return self.path / f"model-{name}.npz"

    def state(self, step: int) -> Path:
        """Returns the path of that step's training state."""
        return self.path / f"state-{step}.npz"

    def numbered(self, prefix: str) -> dict[int, Path]:
        """Returns the files named `prefix-STEP.npz` by their steps, oldest first."""
        folder = self.path
        paths = folder.iterdir() if folder.is_dir() else ()  # Unlike glob, this does not pass over a read error.
        matches = (re.fullmatch(rf"{prefix}-(0|[1-9]\d*)\.npz", path.name) for path in paths)
        return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))

    def steps(self) -> list[int]:
        """Returns the steps that have both their files, oldest first."""
        return sorted(self.numbered("state").keys() & self.numbered("model").keys())

    def own_files(self) -> list[Path]:
        """Returns the paths that training writes to."""
        named = map(self.model, ("best", "latest", "final"))
        return [*named, *(path for kind in ("model", "model-best", "state") for path in self.numbered(kind).values())]

    def is_ours(self, path: Path) -> bool:
        """Tells whether this run wrote the file."""
        return read_label(path).get("run") == self.label["run"]

    def find(self, which: str = "") -> Path:
        """Returns the weights named best, latest, final, a step or a file. The default is best, or else latest."""
        which = which or ("best" if self.model("best").exists() else "latest")
        path = self.model(which) if which in ("best", "latest", "final") or which.isdecimal() else Path(which)
        if not path.is_file():
            others = sorted(other.stem.removeprefix("model-") for other in self.path.glob("model-*.npz"))
            raise UsageError(f"there is no checkpoint {path}; the run has {', '.join(others[-12:]) or 'none yet'}")
        return path

    def load(self, step: int) -> Snapshot:
        """Reads that step's checkpoint, once all writes have ended."""
        self.wait()
        return Snapshot.read(self.model(step), self.state(step))

    def load_newest(self) -> Snapshot | None:
        """Returns the newest whole checkpoint, or None if there is none. Damaged newer ones are renamed."""
        damaged: dict[int, Damaged] = {}
        for step in reversed(self.steps()):
            try:
                snapshot = self.load(step)
            except Damaged as error:
                damaged[step] = error
                continue
            for bad, fault in damaged.items():
                log.warning("%s; resuming from step %d instead", fault, step)
                for path in (self.model(bad), self.state(bad)):
                    path.rename(path.with_suffix(".npz.damaged"))
            return snapshot
        if damaged:
            raise UsageError(f"{damaged[max(damaged)]}, and no older checkpoint is whole")
        return None

    def resumable_steps(self) -> list[int]:
        """Returns the steps that still have all the older checkpoints which they need, oldest first."""
        steps = self.steps()
        return [step for step in steps if set(read_label(self.state(step)).get("needs", ())) <= set(steps)]

    def set_aside(self, after: int, *copied: Path) -> None:
        """Moves the checkpoints `after` a step into a new folder that is never pruned, with copies of other files."""
        last = max(self.steps(), default=0)
        names = (f"abandoned-{last}" if number == 1 else f"abandoned-{last}-{number}" for number in count(1))
        target = next(self.path / name for name in names if not (self.path / name).exists())
        moved = [self.model("final"), self.model("latest")]
        moved += [path for step, path in self.numbered("model-best").items() if step > after]
        if not after:
            moved += [path for path in self.path.glob("model-*best*.npz") if self.is_ours(path)]
        for step in reversed(self.steps()):  # If this is cut short, what is left is still a run that can go back.
            moved += [self.model(step), self.state(step)] if step > after else []
        with writing(target):
            target.mkdir()
            for path in filter(Path.exists, copied):
                shutil.copy(path, target)
            for path in filter(Path.exists, moved):
                path.rename(target / path.name)
        log.info("The checkpoints after step %d are now in %s", after, target)

    def mean(self, steps: Iterable[int]) -> Arrays:
        """Returns the mean of those steps' weights."""
        self.wait()
        paths = [self.model(step) for step in steps]
        total: Arrays = {}
        for path in paths:
            for name, array in read_arrays(path)[0].items():
                total[name] = total.get(name, 0) + array.astype(np.float64)
        return {name: (array / len(paths)).astype(np.float32) for name, array in total.items()}

    def write_weights(self, name: str | int, weights: Arrays, **label: Any) -> None:
        """Writes a file of weights, with the run's label and any further facts."""
        self._write(self.model(name).name, weights, label)

    def write(self, step: int, snapshot: Snapshot, needs: list[int], is_temporary: bool = False) -> None:
        """Writes a checkpoint. Pruning keeps the steps that it `needs`, and soon drops a temporary one.

        The state goes first, so that a crash never leaves weights without one.
        """
        progress = np.frombuffer(json.dumps(snapshot.progress).encode(), np.uint8)
        label = {"needs": needs, "passing": is_temporary}
        self._write(self.state(step).name, snapshot.state | {"progress": progress}, label)
        self.write_weights(step, snapshot.weights, step=step)

    def _write(self, name: str, arrays: Arrays, label: Label) -> None:
        _check_finite(arrays, name)  # This takes a while, so the folder is located only after it.
        _write_archive(self.path / name, arrays, self.label | label)

    def prune(self, keep: int, spared: Iterable[int] = ()) -> None:
        """Deletes old checkpoints, but not the last `keep` (0 keeps all), the `spared`, or any that those need.

        A temporary checkpoint does not count among those, and stays only while it is the newest or is needed.
        """
        all_labels = {step: read_label(self.state(step)) for step in self.steps()}
        labels = {step: label for step, label in all_labels.items() if label.get("run") == self.label["run"]}
        temporary = {step for step, label in labels.items() if label.get("passing")}
        kept = [*sorted(labels.keys() - temporary)[-keep:], max(labels)]
        wanted = {*kept, *(labels.keys() & set(spared))}
        needed = wanted | {need for step in wanted for need in labels[step]["needs"]}
        for prefix in ("model", "state"):
            for step, path in self.numbered(prefix).items():
                is_outdated = step in temporary or (keep and step < kept[0])
                if is_outdated and step not in needed and self.is_ours(path):
                    path.unlink()

    def in_background(self, work: Callable[[], None]) -> None:
        """Queues a write, after waiting for older ones if too many hold their copies in memory."""
        self.wait(allowed=_MAX_PENDING - 1)
        self._pending.append(self._writer.submit(self._in_one_place, work))

    def _in_one_place(self, work: Callable[[], None]) -> None:
        """Does the work again if the folder was renamed under it."""
        folder = self.path
        try:
            work()
        except Exception:
            if self.path == folder:
                raise
            self._in_one_place(work)

    def wait(self, allowed: float = 0) -> None:
        """Waits until only so many writes are unfinished, and raises whatever went wrong in the others."""
        while self._pending and (len(self._pending) > allowed or self._pending[0].done()):
            self._pending.popleft().result()

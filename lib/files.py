"""Reading and writing files so that a failure is explained and loses nothing."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import TickmtError, UsageError

PARTIAL = ".partial"


def open_input(path: str | Path) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read_small(path: str | Path, limit: int) -> bytes:
    with open_input(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB for such a file")
    return data


def refuse_overwriting(output: str, *inputs: str) -> None:
    if Path(output).is_file() and any(Path(path).exists() and Path(path).samefile(output) for path in inputs):
        raise UsageError(f"{output} is also an input; write to another file")


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Names `path` in any error of the system, such as a full disk."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        mistake = isinstance(error, FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError)
        raise (UsageError if mistake else TickmtError)(f"cannot write {path}: {error.strerror}") from None


def partial_path(target: Path) -> Path:
    """Where this process builds `target`, out of sight, until it is whole."""
    return target.with_name(f".{target.name}.{os.getpid()}{PARTIAL}")


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(path)
    with writing(path):
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(target)
        try:
            with partial.open("wb") as file:
                yield file
                sync(file)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: str | Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[BinaryIO]:
    """Yields the file under a lock that ends with the process. Waits for it, or refuses with the message `busy`."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise UsageError(busy) from None
        except OSError as error:
            raise UsageError(f"cannot lock {path}: {error.strerror}; use a file system with flock") from None
        yield file


def file_digest(path: str | Path) -> str:
    with open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def fingerprint(value: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]

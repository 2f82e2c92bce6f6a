"""Writes output files and folders whole or not at all, so that a failure or a signal leaves the old ones intact."""

import io
import os
import shutil
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .files import compression_of, sync, writing

PARTIAL = ".partial"  # This suffix marks what is still being written.
_MAX_SYMLINKS = 40  # Linux follows no more.
_KILLED_BY_SIGNAL = 128  # A shell reports this plus the signal's number as the exit status.
_unfinished: list[tuple[int, Path]] = []  # Each path comes with its writer's process id, as a fork copies the list.


def write_text(path: str | Path, text: str) -> None:
    """Writes `text` to `path` as UTF-8, whole or not at all."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path`, with its permissions, only once it is whole and on the disk.

    A name that ends in .gz, .bz2 or .xz is compressed. Pipes, devices and open descriptors are written as they are.
    """
    with writing(path), _open_output(Path(path)) as file:
        if compression := compression_of(path):
            with compression(file, "wb") as compressed:
                yield compressed
        else:
            yield file


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder that takes the place of `path`, which is missing or empty, only once it is whole."""
    with writing(path), _replacing(path) as (partial, former):
        partial.mkdir(mode=0o700 if former else 0o777)
        if former:
            _copy_permissions(former, partial)
        yield partial


def partial_path(target: Path) -> Path:
    """Returns the hidden name under which this process builds `target` until it is whole."""
    return target.with_name(f".{target.name}.{os.getpid()}{PARTIAL}")


@contextmanager
def removed_on_failure(*paths: Path) -> Iterator[None]:
    """Removes these files or folders if the block raises, or if SIGTERM or SIGHUP ends the process within it.

    Only a signal that would kill the process is taken over, so `nohup` and a program's own handlers still hold.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    fatal = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]
    entries = [(os.getpid(), path) for path in paths]
    _unfinished.extend(entries)
    for number in fatal:
        signal.signal(number, _clean_up_and_die)
    try:
        yield
    except BaseException:
        for path in paths:
            _remove(path)
        raise
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        for entry in entries:
            _unfinished.remove(entry)


def _clean_up_and_die(number: int, frame: object) -> None:
    """Removes this process's unfinished outputs, and lets the signal kill it.

    It raises nothing, because unwinding would wait for running batches and for readers of full pipes.
    """
    for writer, path in list(_unfinished):
        if writer == os.getpid():
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(_KILLED_BY_SIGNAL + number)  # The first process of a container cannot be killed by its own signal.


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def descriptor_of(path: str | Path) -> int | None:
    """Returns the open file descriptor that a name such as /dev/stdout or /dev/fd/3 stands for, or else None."""
    descriptors = os.path.realpath("/dev/fd")
    link = Path(path)
    for _ in range(_MAX_SYMLINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == descriptors:
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


class _Stream(io.FileIO):
    """A descriptor that is only written forwards. If the shell opened it with >>, a seek would be ignored."""

    def seekable(self) -> bool:
        return False


@contextmanager
def _open_output(path: Path) -> Iterator[BinaryIO]:
    """Opens a descriptor, pipe or device as it is, and for any other `path` a partial file that will replace it."""
    file: BinaryIO
    if (descriptor := descriptor_of(path)) is not None:
        with io.BufferedWriter(_Stream(descriptor, "w", closefd=False)) as file:
            yield file
    elif path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
    else:
        with _replacing(path) as (partial, former):
            partial.touch(mode=0o600 if former else 0o666, exist_ok=False)
            with partial.open("wb") as file:
                if former:
                    _copy_permissions(former, partial)
                yield file
                sync(file)


@contextmanager
def _replacing(path: Path) -> Iterator[tuple[Path, os.stat_result | None]]:
    """Yields a free name that is renamed to `path` at the end, and the status of what is at `path` now."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(target)
    _remove(partial)  # A killed process may have had the same id, as is usual in containers.
    with removed_on_failure(partial):
        yield partial, target.stat() if target.exists() else None
        partial.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _copy_permissions(former: os.stat_result, path: Path) -> None:
    """Gives `path` the former group, mode and owner, as far as this user and this file system allow."""
    mode = stat.S_IMODE(former.st_mode)
    with suppress(OSError):
        os.chown(path, -1, former.st_gid)
    if path.stat().st_gid != former.st_gid:  # Another group must get no more than everyone had.
        everyones = mode & stat.S_IRWXO
        mode &= ~stat.S_IRWXG | everyones << 3
    with suppress(OSError):
        path.chmod(mode)
        os.chown(path, former.st_uid, -1)

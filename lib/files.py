"""Opens, locks and hashes files, and explains a failure in one line. `atomic.py` writes outputs on top of this."""

import bz2
import fcntl
import gzip
import hashlib
import json
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import TickmtError, UsageError

DAMAGED_ARCHIVE = (OSError, EOFError, lzma.LZMAError, zlib.error)  # Reading a compressed file can raise these.
_FINGERPRINT_DIGITS = 24
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _open_gzip(file: BinaryIO, mode: str) -> gzip.GzipFile:
    """Leaves the name and the time out of the header, so that the same text gives the same bytes."""
    return gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)


_COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": _open_gzip, ".bz2": bz2.open, ".xz": lzma.open}


def compression_of(path: str | Path) -> Callable[[BinaryIO, str], BinaryIO] | None:
    """Returns the function that wraps an open file, given a mode, in the compression that its name asks for."""
    return _COMPRESSIONS.get(Path(path).suffix.lower())


def open_input(path: str | Path) -> BinaryIO:
    """Opens a file for reading bytes, or raises a `UsageError` that names it."""
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read_small(path: str | Path, limit: int) -> bytes:
    """Returns all of a file's bytes, and refuses a file that has more than `limit`."""
    with open_input(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB for such a file")
    return data


def refuse_overwriting(output: str, *inputs: str) -> None:
    """Raises a `UsageError` if `output` is one of the `inputs`, under whatever name."""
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


def sync(file: BinaryIO) -> None:
    """Waits until everything that was written to `file` is on the disk."""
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
    """Returns the SHA-256 of a file's bytes, in hexadecimal."""
    with open_input(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def json_line(record: Any) -> str:
    """Returns readable JSON without the characters that some programs take for the end of a line."""
    return json.dumps(record, ensure_ascii=False).translate(_LINE_ENDS)


def fingerprint(value: Any) -> str:
    """Returns a short hash of a JSON value, which is fit to be a file's name."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_FINGERPRINT_DIGITS]

"""Looks after this process, which may be a host program's: its cores, environment, memory allocator and forks."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

from .errors import TickmtError

_M_TRIM_THRESHOLD = -1  # These two are the numbers of glibc's options.
_M_MMAP_THRESHOLD = -3
_MAX_MMAP_THRESHOLD = 32 << 20
_MAX_KEPT_BYTES = 1 << 30

_thread_owners: WeakSet[object] = WeakSet()


def usable_cores() -> list[int]:
    """Returns the numbers of the CPU cores that this process may run on."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


@contextmanager
def default_environment(**defaults: str) -> Iterator[None]:
    """Sets variables that a library reads once, unless the user has set them. Later child processes do not get them."""
    missing = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from handing large freed blocks back to the kernel, as every step would fault them in again."""
    _set_malloc_option(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    _set_malloc_option(_M_TRIM_THRESHOLD, _MAX_KEPT_BYTES)
    try:
        yield
    finally:
        # glibc cannot go back to adapting its thresholds, so they stay where large blocks would have taken them.
        _set_malloc_option(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)
        release_freed_memory()


def _set_malloc_option(option: int, value: int) -> None:
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").mallopt(option, value)


def release_freed_memory() -> None:
    """Hands the memory that glibc holds free back to the kernel.

    What the lanes have freed is of no use to other threads, so a copy of the weights would come on top of it.
    """
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def forked_error() -> TickmtError:
    """Returns the error for a forked process, which would wait for ever for threads that only its parent has."""
    return TickmtError(
        "this process was forked after a model was loaded or TensorFlow had started, and their threads do not survive "
        "a fork; start workers with multiprocessing.get_context('spawn') and load the model in each, or fork first"
    )


def never_free_after_fork(owner: object) -> None:
    """Marks an object whose destructor waits for its threads, which in a forked process would be for ever."""
    _thread_owners.add(owner)


def _leak_thread_owners() -> None:
    for owner in _thread_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # An ordinary reference would be dropped at exit.


os.register_at_fork(after_in_child=_leak_thread_owners)

"""Maps files into memory as arrays, without keeping them open.

`numpy.memmap` holds a file descriptor for each array, and a few hundred corpora would use up the usual limit of 1,024.
"""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from ..errors import TickmtError
from ..files import open_input
from .ragged import Array

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_MAP_FAILED = ctypes.c_void_p(-1).value


def mapped(path: Path, dtype: type) -> Array:
    """Returns the file as a read-only array, which is unmapped when its last view is gone."""
    with open_input(path) as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            return np.zeros(0, dtype)
        address = _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == _MAP_FAILED:
        raise TickmtError(f"cannot map {path}: {os.strerror(ctypes.get_errno())}")
    buffer = (ctypes.c_char * size).from_address(address)
    weakref.finalize(buffer, _LIBC.munmap, address, size).atexit = False  # Threads may still read it at the exit.
    return np.frombuffer(memoryview(buffer).toreadonly(), dtype)

"""Opens the place for a command's results, which only rank 0 writes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..atomic import atomic_write
from ..files import writing
from .ranks import Ranks

STANDARD_OUTPUT = "-"


@contextmanager
def open_output(output: str, ranks: Ranks) -> Iterator[BinaryIO]:
    """Yields standard output, or on rank 0 a file that appears as `output` only when it is whole."""
    if output == STANDARD_OUTPUT or not ranks.is_master:
        yield sys.stdout.buffer
    else:
        with atomic_write(output) as file:
            yield file


def write_output(file: BinaryIO, data: bytes, ranks: Ranks) -> None:
    """Writes `data` at once, if this is rank 0."""
    if ranks.is_master:
        with writing("the output"):
            file.write(data)
            file.flush()

"""Where commands put their results."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from ..console import progress_bar
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..files import atomic_write, writing

T = TypeVar("T")
STANDARD_OUTPUT = "-"


def refuse_overwriting(output: str, *inputs: str) -> None:
    if Path(output).is_file() and any(Path(path).exists() and Path(path).samefile(output) for path in inputs):
        raise UsageError(f"{output} is also an input; write to another file")


def stream(blocks: Iterator[T], process: Callable[[T], Iterable[str]], output: str, ranks: Ranks) -> None:
    """Rank 0 reads each block and writes the lines that all ranks make of it. A file appears only when whole."""
    with ExitStack() as stack:
        is_piped = output == STANDARD_OUTPUT or not ranks.is_master
        file = sys.stdout.buffer if is_piped else stack.enter_context(atomic_write(output))
        bar = stack.enter_context(progress_bar(show=not file.isatty() and ranks.is_master))
        task, count = bar.add_task("", total=None), 0
        while (block := ranks.on_master(lambda: next(blocks, None))) is not None:
            lines = [f"{line}\n" for line in process(block)]
            if ranks.is_master:
                with writing("the output"):
                    file.write("".join(lines).encode())
                    file.flush()
            count += len(lines)
            bar.update(task, description=f"{count:,} lines")

"""Where commands put their results."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

from ..atomic import descriptor_of
from ..console import has_terminal, progress_bar
from ..distributed.output import open_output, write_output
from ..distributed.ranks import Ranks


def report(summary: str, output: str) -> None:
    """Prints a command's summary, on standard error if the file that it wrote was standard output."""
    print(summary, file=sys.stderr if descriptor_of(output) == 1 else sys.stdout)


def stream[T](
    blocks: Iterator[T], process: Callable[[T, int], Iterable[str]], output: str, ranks: Ranks, total: int | None = None
) -> None:
    """Writes the lines that `process` makes of each of the `blocks` to `output`, which appears only when whole.

    Rank 0 reads and writes, and all ranks call `process` with each block and the number of its first line.
    `total` is the number of lines, for the progress bar.
    """
    with open_output(output, ranks) as file, ExitStack() as stack:
        shows_bar = ranks.is_master and has_terminal() and not file.isatty()
        bar = stack.enter_context(progress_bar()) if shows_bar else None  # Even a hidden one takes time to import.
        bar_task = bar.add_task("", total=total) if bar else None
        count = 0
        started = time.monotonic()
        while (block := ranks.on_master(lambda: next(blocks, None))) is not None:
            lines = [f"{line}\n" for line in process(block, count + 1)]
            write_output(file, "".join(lines).encode(), ranks)
            count += len(lines)
            if bar and bar_task is not None:
                done = f"{count:,} of {total:,}" if total else f"{count:,}"
                lines_per_second = count / (time.monotonic() - started)
                bar.update(bar_task, completed=count, description=f"{done} lines, {lines_per_second:,.1f}/s")

"""Runs `nmt prepare`: all that training does with its text before the first update, and a list of what it drops."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..atomic import atomic_write
from ..data.selection import Selection
from ..files import json_line, refuse_overwriting
from ..settings import schema
from ..settings.schema import setting
from .configure import configure
from .planner import prepare_and_choose


@dataclass(frozen=True)
class PrepareFlags:
    """The flags that `nmt prepare` has beside those of `nmt train`."""

    rejected: str = setting("", "Write each dropped pair here as JSON Lines: file, line, reason, src and dst.")


class PreparedCounts(NamedTuple):
    """The number of examples in an epoch, and of the lines of all corpora that were dropped, by reason."""

    examples: int
    dropped: dict[str, int]


def prepare_text(flags: Mapping[str, Any]) -> PreparedCounts:
    """Checks, encodes and filters the corpora that the `flags` name."""
    own_flags = schema.subset(PrepareFlags, flags)
    rejected = schema.load(PrepareFlags, own_flags).rejected
    settings = configure({name: value for name, value in flags.items() if name not in own_flags})
    refuse_overwriting(rejected, *_files_among(vars(settings)))
    prepared = prepare_and_choose(settings)
    if rejected:
        _write_rejected(rejected, prepared.selections)
    dropped = sum((Counter(selection.dropped) for selection in prepared.selections), Counter[str]())
    return PreparedCounts(len(prepared.stream.examples), dict(dropped))


def _files_among(value: Any) -> Iterator[str]:
    """Yields each text in the settings that names a file, so that no kind of input can be forgotten."""
    if isinstance(value, str | os.PathLike) and os.access(value, os.F_OK):
        yield os.fspath(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _files_among(item)


def _write_rejected(path: str, selections: Sequence[Selection]) -> None:
    """Writes a record for each dropped line. A language model's has an empty `dst`."""
    with atomic_write(path) as output:
        for selection in selections:
            for index, reason, (source, *target) in selection.dropped_lines():
                file, line = selection.corpus.source.place_of(index)
                record = {"file": file, "line": line, "reason": reason, "src": source, "dst": "".join(target)}
                output.write(f"{json_line(record)}\n".encode(errors="backslashreplace"))

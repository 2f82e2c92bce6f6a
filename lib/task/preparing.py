"""Runs `nmt prepare`: all that training does with its text before the first update, and a list of what it drops."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..atomic import atomic_write
from ..data.pair_files.reading import Pair
from ..files import json_line, refuse_overwriting
from ..settings import schema
from ..settings.schema import setting
from .configure import configure
from .corpora import Prepared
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
        _write_rejected(rejected, prepared)
    dropped = Counter[str]()
    for text, selection in zip(prepared.texts, prepared.selections):
        dropped += Counter(text.left_out) + Counter(selection.dropped)
    return PreparedCounts(prepared.count_examples(), dict(dropped))


def _files_among(value: Any) -> Iterator[str]:
    """Yields each text in the settings that names a file, so that no kind of input can be forgotten."""
    if isinstance(value, str | os.PathLike) and os.access(value, os.F_OK):
        yield os.fspath(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _files_among(item)


def _write_rejected(path: str, prepared: Prepared) -> None:
    with atomic_write(path) as output:
        for pair, reason in _rejected_pairs(prepared):
            record = {"file": pair.file, "line": pair.line, "reason": reason, "src": pair.source, "dst": pair.target}
            output.write(f"{json_line(record)}\n".encode(errors="backslashreplace"))


def _rejected_pairs(prepared: Prepared) -> Iterator[tuple[Pair, str]]:
    """Yields what each corpus lost in reading and then to the filters. A language model's targets are empty."""
    for text, selection in zip(prepared.texts, prepared.selections):
        if text.extract:
            yield from text.extract.left_out_entries()
        for index, reason, (source, *target) in selection.dropped_lines():
            yield Pair(source, "".join(target), *selection.corpus.source.place_of(index)), reason

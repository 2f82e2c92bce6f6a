"""Keeps the pairs of some files in the cache as two plain aligned files, with the place where each pair was found."""

import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...console import progress_bar
from ...files import file_digest, fingerprint, sync
from ..cache import Places, cache_folder, cached
from ..languages import Languages
from ..mapping import mapped
from .entries import LanguageError, Request
from .reading import Pair, PairReader, check_pair_files

_VERSION = 3  # This is part of each folder's name, so raising it makes every file be read anew.
_PLACE = struct.Struct("=II")  # The index of a pair's file, and its line there.
_PAIRS_PER_REPORT = 10_000


@dataclass(frozen=True)
class Extract:
    """The pairs of some files, as plain text."""

    paths: list[str]  # The source's file and the target's lie in the cache.
    places: Places
    languages: Languages  # These are only what the files tell.
    left_out: dict[str, int]  # This counts the entries that are no pairs, by reason.
    notes: list[str]  # There is a line for the log about each file.

    def left_out_entries(self) -> Iterator[tuple[Pair, str]]:
        """Yields the entries that `left_out` counts, each with its reason."""
        with Path(self.paths[0]).with_name("left-out").open("rb") as file:
            for fields, reason in map(json.loads, file):
                yield Pair(*fields), reason


def extract(paths: Sequence[str], request: Request, preferred: Languages, cache_dir: str = "") -> Extract:
    """Returns the pairs of the files, which are read only if the cache lacks them.

    The `preferred` languages stand in for those that the request leaves open, if the files have them.
    """
    check_pair_files(*paths)
    # A path may tell the languages, so it counts as well as the content.
    files = [(path, str(Path(path).absolute()), file_digest(path)) for path in paths]
    folder = cache_folder(cache_dir) / f"pairs-{fingerprint([_VERSION, files, request, preferred])}"

    def fill(target: Path) -> dict[str, Any]:
        likely = request._replace(languages=request.languages.completed_by(preferred))
        if likely != request and likely.languages.source != likely.languages.target:
            try:
                return _fill(target, paths, likely)
            except LanguageError:
                pass
        return _fill(target, paths, request)

    facts = cached(folder, fill)
    places = Places(facts["files"], mapped(folder / "places", np.uint32).reshape(-1, 2))
    plain_files = [str(folder / "source"), str(folder / "target")]
    return Extract(plain_files, places, Languages(*facts["languages"]), facts["left_out"], facts["notes"])


def _fill(folder: Path, paths: Sequence[str], request: Request) -> dict[str, Any]:
    indices: dict[str, int] = {}
    with ExitStack() as stack:
        names = ("source", "target", "places", "left-out")
        outputs = [stack.enter_context((folder / name).open("wb")) for name in names]
        sources, targets, places, left_out = outputs
        reader = PairReader(request, lambda pair, reason: left_out.write(f"{json.dumps([pair, reason])}\n".encode()))
        bar = stack.enter_context(progress_bar())
        task = bar.add_task("", total=None)
        for count, pair in enumerate(reader.read(*paths)):
            sources.write(f"{pair.source}\n".encode())
            targets.write(f"{pair.target}\n".encode())
            places.write(_PLACE.pack(indices.setdefault(pair.file, len(indices)), pair.line))
            if count % _PAIRS_PER_REPORT == 0:
                bar.update(task, description=f"reading: {count:,} pairs")
        for output in outputs:
            sync(output)
    return {"files": list(indices), "languages": reader.languages, "left_out": reader.left_out, "notes": reader.notes}

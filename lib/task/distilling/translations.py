"""Has the teacher translate the sources a chunk at a time, and makes training text of that. All lies in the cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...console import log
from ...data.cache import cached
from ...data.ragged import Ragged
from ...data.voc import EOS, UNK, Voc
from ...errors import UsageError
from ...settings import schema
from ...train.checkpoints import read_arrays, write_arrays
from ..seq2seq.decoding.jobs import Engine
from ..seq2seq.spec import TranslationSpec
from .sources import Sources

_CHUNK_LINES = (1000, 50_000)
_CHUNK_SHARE = 0.05  # Of the lines before it. A kill loses no more, and large chunks keep many cores busy.
_UNKNOWN = "\ufffd"  # This text is encoded to UNK again.


def chunks(lines: int) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each chunk of so many lines. They are the same on every machine."""
    least, most = _CHUNK_LINES
    start = 0
    while start < lines:
        end = min(lines, start + min(max(least, int(_CHUNK_SHARE * start)), most))
        yield start, end
        start = end


class Translations:
    """The translations of some `sources` by one teacher with one beam, as a file of ids for each chunk."""

    def __init__(self, sources: Sources, folder: Path) -> None:
        self.sources = sources
        self.folder = folder

    def has(self, start: int) -> bool:
        """Tells whether the chunk that begins there is translated."""
        return self._path(start).exists()

    def translate(self, start: int, end: int, engine: Engine) -> None:
        """Translates a chunk. Where the length limit cuts a translation, as it does a loop, none is kept."""
        jobs = [job for _, job in self.sources.jobs(start, end)]
        best = [hypotheses[0] for hypotheses in engine.search(jobs)] if jobs else []
        cut = sum(hypothesis.is_cut for hypothesis in best)
        if not start and 2 * cut > len(best):  # The first chunk is a fair sample.
            counts = f"{cut:,} of the teacher's first {len(best):,} translations"
            raise UsageError(f"the length limit cut {counts}; train it further")
        targets = Ragged.of([[] if hypothesis.is_cut else hypothesis.ids for hypothesis in best])
        write_arrays(self._path(start), {"ids": targets.ids, "bounds": targets.bounds}, {})

    def as_corpora(self, lines: int, spec: TranslationSpec) -> dict[str, dict[str, Any]]:
        """Writes the first `lines` as plain text, and returns the setting `corpora` that names it."""
        folder = self.folder / f"text-{lines}"
        cached(folder, lambda target: self._write_text(target, lines, spec))
        corpora = {}
        for number, text in enumerate(self.sources.texts):
            source, target = _text_paths(folder, number)
            if source.exists():
                options = replace(text.options, src=str(source), dst=str(target), columns="")
                corpora[f"corpus {number + 1}"] = schema.dump(options)
        if not corpora:
            raise UsageError("no sentence is left for the student, as each is also in a dev or test set")
        return corpora

    def _write_text(self, folder: Path, lines: int, spec: TranslationSpec) -> dict[str, Any]:
        cut = 0
        for start, end in chunks(lines):
            targets = Ragged(**read_arrays(self._path(start))[0]).tolist()
            cut += targets.count([])
            lines_by_path = defaultdict(list)
            for (number, job), target in zip(self.sources.jobs(start, end), targets, strict=True):
                if target:
                    source_path, target_path = _text_paths(folder, number)
                    lines_by_path[source_path].append(_text_of(job.source[job.tag_length :], spec.source))
                    lines_by_path[target_path].append(_text_of(target, spec.target))
            for path, new_lines in lines_by_path.items():
                with path.open("ab") as file:
                    file.write("".join(f"{line}\n" for line in new_lines).encode())
        if cut:
            log.info("Left out %s of the teacher's translations, which the length limit cut", f"{cut:,}")
        return {}

    def _path(self, start: int) -> Path:
        return self.folder / f"{start}.npz"


def _text_paths(folder: Path, number: int) -> tuple[Path, Path]:
    return folder / f"source-{number + 1}", folder / f"target-{number + 1}"


def _text_of(ids: Sequence[int], voc: Voc) -> str:
    """Returns text as the vocabulary reads it, so subwords that were split beforehand stay split."""
    if voc.kind == "word":
        return " ".join(_UNKNOWN if index == UNK else voc.tokens[index] for index in ids if index > EOS)
    return voc.decode(ids, [_UNKNOWN] * len(ids))

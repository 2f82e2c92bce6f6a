"""Writes a finished student for CTranslate2, in 8 bits and with its shortlist."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...atomic import atomic_folder, write_text
from ...data.ragged import Ragged
from ...data.selection import Selection
from ...data.shuffle import ShuffleIterator
from ...files import writing
from ..corpora import Prepared
from ..exporting import export
from .shortlist import SHORTLIST_FILE, is_worthwhile, shortlist_text

EXPORT = "ctranslate2"  # The export's name within the student's folder.
_SHORTLIST_PAIRS = 300_000


def export_seconds(pairs: int) -> float:
    """Returns about how long it takes to export a student that has learnt from so many pairs."""
    return 8 + min(pairs, _SHORTLIST_PAIRS) / 20_000


def export_student(prepared: Prepared, output: Path) -> None:
    """Replaces `output` with an export of the best weights of the run that was so `prepared`."""
    with atomic_folder(output) as folder:
        export({"folder": prepared.settings.folder, "format": "ctranslate2", "int8": True, "output": folder})
        spec = prepared.models.first.spec
        if is_worthwhile(spec.target):
            write_text(folder / SHORTLIST_FILE, shortlist_text(spec, *_sample(prepared.selections)))
        if output.exists():
            with writing(output):
                shutil.rmtree(output)


def _sample(selections: Sequence[Selection]) -> list[Ragged]:
    """Returns the sources and the targets of some training pairs, without EOS and in a fixed random order."""
    step = -(-sum(len(selection.kept) for selection in selections) // _SHORTLIST_PAIRS)
    sides = []
    for side in (0, 1):
        joined = Ragged.join([selection.corpus.sides[side].take(selection.kept[::step]) for selection in selections])
        shuffled = joined.take(ShuffleIterator(len(joined), 0).window(0, 0, len(joined)))
        ids = np.delete(shuffled.ids, shuffled.bounds[1:] - 1).astype(np.int32)
        sides.append(Ragged(ids, shuffled.bounds - np.arange(len(shuffled.bounds))))
    return sides

"""Writes a model as a package to hand on, for CTranslate2, or as a SavedModel for TensorFlow Serving."""

from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from ..task.exporting import export
from ..task.seq2seq.convert.settings import ExportSettings


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt export`."""
    given = parse_flags(ExportSettings, argv, "export", __doc__)
    export(given)
    print(f"{given['output']} is ready")

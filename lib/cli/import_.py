"""Makes a run folder from another program's model."""

from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from ..task.seq2seq.convert.importing import import_model
from ..task.seq2seq.convert.settings import ImportSettings


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt import`."""
    settings = ImportSettings(**parse_flags(ImportSettings, argv, "import", __doc__))
    import_model(settings)
    print(f"{settings.folder} is ready for nmt translate, and for nmt train --init-from")

"""Serves models over HTTP, with the APIs of LibreTranslate and DeepL and a page for trying them."""

import signal
import sys

from ..distributed.ranks import Ranks
from ..server.serving import serve
from ..server.settings import RECORDS
from ..settings.sources import parse_flags


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt serve`. SIGTERM is the usual way to end it, so that gives the status 0."""
    given = parse_flags(RECORDS, argv, "serve", __doc__)
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    try:
        serve(given)
    finally:
        signal.signal(signal.SIGTERM, previous)

"""Keeps sacreBLEU's signatures in the run folder. A signature says how a score was computed."""

import json
import re
from collections.abc import Mapping

from ...atomic import write_text
from ...data.text import read_blocks
from ...files import read_small
from ...settings import schema
from ...train.folder import RunFolder

_FILE = "signatures.json"
_LOG_LINE = re.compile(r"[\d :-]+ Signatures(?: of (?P<set>\S+))?: BLEU (?P<BLEU>\S+); chrF (?P<chrF>\S+)")


def store_signatures(folder: RunFolder, signatures: Mapping[str, str]) -> None:
    """Adds signatures, given by tags such as `Dev/BLEU`, to those that the folder has."""
    write_text(folder.path / _FILE, json.dumps(_stored(folder) | dict(signatures), indent=2) + "\n")


def read_signatures(folder: RunFolder) -> dict[str, str]:
    """Returns the signatures by their scores' tags. A run of release 0.2.0 or before has them only in its log."""
    return _stored(folder) or _logged(folder)


def _stored(folder: RunFolder) -> dict[str, str]:
    path = folder.path / _FILE
    try:
        return dict(json.loads(read_small(path, schema.MAX_TEXT))) if path.is_file() else {}
    except ValueError, TypeError, RecursionError:  # The next dev run writes a spoilt file anew.
        return {}


def _logged(folder: RunFolder) -> dict[str, str]:
    path = folder.path / "train.log"
    signatures: dict[str, str] = {}
    for lines in read_blocks(str(path), skip_bad=True) if path.is_file() else ():
        for match in filter(None, map(_LOG_LINE.fullmatch, lines)):
            signatures |= {f"{match['set'] or 'Dev'}/{metric}": match[metric] for metric in ("BLEU", "chrF")}
    return signatures

"""Writes an exported model's vocabularies for programs that do not have tickmt."""

import json
from pathlib import Path

from ....atomic import write_text
from ....data.voc import MarianVoc, SubwordVoc
from ..models.ctranslate2_model import token_names
from ..spec import TranslationSpec


def write_tokenizer_files(spec: TranslationSpec, folder: Path) -> None:
    """Writes each vocabulary's tokens as ROLE.json, and any SentencePiece model as ROLE.spm."""
    names = dict(zip(spec.ROLES, token_names(spec)))
    for role, voc in spec.vocs.items():
        table = {"type": voc.kind, "joiner": voc.joiner, "tokens": names.get(role, voc.tokens)}
        write_text(folder / f"{role}.json", json.dumps(table, indent=0) + "\n")
        if isinstance(voc, SubwordVoc | MarianVoc):
            (folder / f"{role}.spm").write_bytes(voc.model)

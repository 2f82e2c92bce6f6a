"""Translates a document's file with a run's model, for `nmt translate` and for Python."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ....console import progress_bar
from ....data.text import STANDARD_INPUT, read_decompressed
from ....distributed.output import STANDARD_OUTPUT, open_output, write_output
from ....distributed.ranks import Ranks
from ....errors import UsageError, refuse
from ....files import refuse_overwriting
from ....settings import schema
from ....settings.schema import setting
from ....train.folder import RunFolder
from ...loading import read_spec
from ...run_languages import languages_of_model
from ..decoding.pipeline import UNNUMBERED
from ..spec import TranslationSpec
from ..translator import Translator, TranslatorSettings
from .formats import MAX_DOCUMENT_BYTES, DocumentFormat, format_of, read_document, translated_bytes
from .pieces import Document

BATCHES_PER_BLOCK = 32  # Lines are sorted by length within a block.


@dataclass(frozen=True)
class FileSettings(TranslatorSettings):
    """These flags name the file to translate, its format, and the file to write."""

    input: str = setting(STANDARD_INPUT, "The text or document; - is standard input.")
    output: str = setting(STANDARD_OUTPUT, "The file to write; - is standard output.")
    format: Literal["text", "html", "po", "xliff", "srt"] | None = setting(
        None, "The input's format, if not the one that its suffix tells."
    )

    @property
    def document_format(self) -> DocumentFormat | None:
        """The format of the input, or None if it is plain text."""
        chosen = self.format or format_of(self.input)
        return None if chosen == "text" else chosen


def translate_file(options: Mapping[str, Any], ranks: Ranks) -> None:
    """Translates the document that the `options` of `FileSettings` name. Only rank 0 reads and writes.

    The document is checked before the model is loaded, and the output appears only when it is whole.
    """
    has_terms = isinstance(options.get("glossary"), Mapping)
    settings = schema.load(FileSettings, {**options, "glossary": ""} if has_terms else options)
    document = ranks.on_master(lambda: _check_and_read(settings))
    with open_output(settings.output, ranks) as file:
        translator = Translator(ranks=ranks, **schema.subset(TranslatorSettings, options))
        data = translated_bytes(document, partial(_translate_in_blocks, translator, settings.batch_size, ranks))
        write_output(file, data, ranks)


def _check_and_read(settings: FileSettings) -> Document:
    document_format = settings.document_format
    if not document_format:
        raise UsageError(f"{settings.input} is not named as a document is; give its format: html, po, xliff or srt")
    is_piped = settings.input == STANDARD_INPUT
    mistakes = {
        "a document has room for one translation; remove --n-best, or add --format text": settings.n_best > 1,
        "only one of --input and --glossary can be standard input": is_piped and settings.glossary == STANDARD_INPUT,
    }
    refuse(mistakes)
    refuse_overwriting(settings.output, settings.input, settings.glossary)
    if read_spec(settings, TranslationSpec).factors:
        raise UsageError(f"the model in {settings.folder} needs factors, which a document lacks; give it plain text")
    language = languages_of_model(RunFolder(settings.folder), settings.model_name, settings.tag).target
    if is_piped:
        data = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1)
        return read_document(data, document_format, "standard input", language)
    data = read_decompressed(settings.input, MAX_DOCUMENT_BYTES)
    return read_document(data, document_format, settings.input, language)


def _translate_in_blocks(translator: Translator, batch_size: int, ranks: Ranks, lines: list[str]) -> list[str]:
    """Translates a block of lines at a time, which bounds the search's memory and moves the progress bar."""
    translations: list[str] = []
    block_size = BATCHES_PER_BLOCK * batch_size
    with progress_bar(show=ranks.is_master) as bar:
        bar_task = bar.add_task("", total=len(lines))
        for start in range(0, len(lines), block_size):
            bar.update(bar_task, completed=start, description=f"{start:,} of {len(lines):,} segments")
            translations += translator.translate(lines[start : start + block_size], first_line=UNNUMBERED)
    return translations

"""Translates text line by line, or an HTML, PO, XLIFF or SRT document. Search settings default to the run's own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from ..data.text import STANDARD_INPUT, check_readable, is_regular_file, read_blocks
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..files import json_line, refuse_overwriting
from ..settings import schema
from ..settings.schema import setting
from ..settings.sources import parse_flags
from ..task.seq2seq.decoding.pipeline import Translation
from ..task.seq2seq.documents.files import BATCHES_PER_BLOCK, FileSettings, translate_file
from ..task.seq2seq.translator import USE_TENSORFLOW, Translator, TranslatorSettings, check_prefixes
from ..train.folder import RunFolder
from .output import stream


class _Block(NamedTuple):
    """The source lines that are translated together, with their prefixes if --prefix is given."""

    lines: list[str]
    prefixes: list[str] | None


@dataclass(frozen=True)
class Flags(FileSettings):
    """`nmt translate` takes the settings of a `Translator` and of its files, and these flags for plain text."""

    prefix: str = setting("", "A file with the start of each line's translation; a blank line leaves it free.")
    jsonl: bool = setting(False, "Write JSON Lines, with scores, tokens and alignments. --n-best implies it.")


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt translate`: checks the input, loads the model, and translates block by block."""
    given = parse_flags(Flags, argv, "translate", __doc__)
    flags = Flags(**given)
    if flags.document_format:
        if flags.prefix or flags.jsonl:
            raise UsageError("--prefix and --jsonl go by lines, not by documents; remove them, or add --format text")
        translate_file(schema.subset(FileSettings, given), ranks)
        return
    line_count = ranks.on_master(lambda: _check_and_count(flags))
    translator = Translator(ranks=ranks, **schema.subset(TranslatorSettings, given))

    def translate_block(block: _Block, first_line: int) -> list[str]:
        if flags.jsonl or flags.n_best > 1:
            n_best_lists = translator.search(block.lines, block.prefixes, first_line)
            return list(map(_as_json, block.lines, n_best_lists))
        return translator.translate(block.lines, block.prefixes, first_line)

    stream(_blocks(flags), translate_block, flags.output, ranks, line_count)


def _check_and_count(flags: Flags) -> int | None:
    """Refuses what it can before the model is loaded. Returns the number of lines, unless they come from a pipe."""
    paths = [flags.input, flags.prefix] if flags.prefix else [flags.input]
    if [*paths, flags.glossary].count(STANDARD_INPUT) > 1:
        raise UsageError("only one of --input, --prefix and --glossary can be standard input")
    refuse_overwriting(flags.output, *paths, flags.glossary)
    for path in paths:
        check_readable(path)
    if flags.with_engine().engine == "ctranslate2" and flags.jsonl:
        raise UsageError(f"the ctranslate2 engine gives only text; remove --jsonl, or {USE_TENSORFLOW}")
    folder = RunFolder(flags.folder)
    if not folder.is_ctranslate2:  # An export takes any text, and need not wait for the code of training.
        from ..task.registry import task_of_folder

        task_of_folder(folder).check_translation_input(flags, flags.input)
    if all(map(is_regular_file, paths)):
        return sum(len(block.lines) for block in _blocks(flags))
    return None


def _blocks(flags: Flags) -> Iterator[_Block]:
    """Yields the source lines with their prefixes. Blank lines count here, also at the end of a file."""
    all_prefixes = chain.from_iterable(read_blocks(flags.prefix) if flags.prefix else ())
    count = 0
    for lines_read in read_blocks(flags.input):
        for lines in _split_evenly(lines_read, BATCHES_PER_BLOCK * flags.batch_size):
            prefixes = list(islice(all_prefixes, len(lines)))
            if flags.prefix and len(prefixes) < len(lines):
                raise UsageError(f"{flags.prefix} has only {count + len(prefixes)} lines; give one for each input line")
            check_prefixes(prefixes, flags.prefix, count + 1)
            count += len(lines)
            yield _Block(lines, prefixes or None)
    if any(all_prefixes):
        raise UsageError(f"{flags.prefix} has more lines than the input's {count}; give one for each input line")


def _split_evenly(lines: list[str], max_size: int) -> Iterator[list[str]]:
    """Yields `lines` as the fewest runs of at most `max_size`, which are as equal in size as they can be."""
    runs = math.ceil(len(lines) / max_size)
    for run in range(runs):
        yield lines[len(lines) * run // runs : len(lines) * (run + 1) // runs]


def _as_json(source: str, translations: list[Translation]) -> str:
    record = {"source": source, "translations": list(map(vars, translations))}
    return json_line(record)

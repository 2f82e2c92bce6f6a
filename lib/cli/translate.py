"""Translates text, one line out for each line in. Search settings default to the run's own."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from ..data.text import STANDARD_INPUT, check_readable, is_regular_file, read_blocks
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..files import refuse_overwriting
from ..settings import schema
from ..settings.schema import setting
from ..settings.sources import parse_flags, require
from ..task.registry import task_of_folder
from ..task.seq2seq.decoding.pipeline import Translation
from ..task.seq2seq.translator import Translator, TranslatorSettings, check_prefixes
from ..train.folder import RunFolder
from .output import STANDARD_OUTPUT, stream

_BATCHES_PER_BLOCK = 32  # Lines are sorted by length within a block.
# JSON allows these raw, but many readers would end the line there.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
Block = tuple[list[str], list[str] | None]


@dataclass(frozen=True)
class Flags(TranslatorSettings):
    input: str = setting(STANDARD_INPUT, "The text; - is standard input.")
    output: str = setting(STANDARD_OUTPUT, "The file to write; - is standard output.")
    prefix: str = setting("", "A file with the start of each line's translation; a blank line leaves it free.")
    jsonl: bool = setting(False, "Write JSON Lines, with scores, tokens and alignments. --n-best implies it.")


def main(argv: list[str], ranks: Ranks) -> None:
    given = parse_flags(Flags, argv, "translate", __doc__)
    flags = Flags(**given)
    total = ranks.on_master(lambda: _check(flags))
    translator = Translator(ranks=ranks, **schema.subset(TranslatorSettings, given))

    def process(block: Block, first: int) -> Iterator[str]:
        if flags.jsonl or flags.n_best > 1:
            return map(_as_json, block[0], translator.search(*block, first))
        return iter(translator.translate(*block, first))

    stream(_blocks(flags), process, flags.output, ranks, total)


def _check(flags: Flags) -> int | None:
    """Refuses what it can before the model is loaded. Returns the number of lines, unless they come from a pipe."""
    if flags.jsonl and flags.engine != "tensorflow":
        raise UsageError("the ctranslate2 engine gives only text; remove --jsonl or --engine")
    paths = [flags.input, flags.prefix] if flags.prefix else [flags.input]
    if [*paths, flags.glossary].count(STANDARD_INPUT) > 1:
        raise UsageError("only one of --input, --prefix and --glossary can be standard input")
    refuse_overwriting(flags.output, *paths, flags.glossary)
    for path in paths:
        check_readable(path)
    require(flags, "folder")
    task_of_folder(RunFolder(flags.folder)).check_translation_input(flags, flags.input)
    if all(map(is_regular_file, paths)):
        return sum(len(lines) for lines, _ in _blocks(flags))
    return None


def _blocks(flags: Flags) -> Iterator[Block]:
    """Source lines and their prefixes. Blank lines count here, also at the end of a file."""
    size, count = _BATCHES_PER_BLOCK * flags.batch_size, 0
    prefixes = chain.from_iterable(read_blocks(flags.prefix) if flags.prefix else ())
    for block in read_blocks(flags.input):
        parts = -(-len(block) // size)
        for lines in (block[len(block) * part // parts : len(block) * (part + 1) // parts] for part in range(parts)):
            starts = list(islice(prefixes, len(lines)))
            if flags.prefix and len(starts) < len(lines):
                raise UsageError(f"{flags.prefix} has only {count + len(starts)} lines; give one for each input line")
            check_prefixes(starts, flags.prefix, count + 1)
            count += len(lines)
            yield lines, starts or None
    if any(prefixes):
        raise UsageError(f"{flags.prefix} has more lines than the input's {count}; give one for each input line")


def _as_json(source: str, translations: list[Translation]) -> str:
    record = {"source": source, "translations": list(map(vars, translations))}
    return json.dumps(record, ensure_ascii=False).translate(_LINE_ENDS)

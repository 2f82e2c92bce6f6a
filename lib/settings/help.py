"""Writes the text of `nmt COMMAND --help`: examples, the flags that most people need, and the others in groups."""

import inspect
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from . import schema
from .span import Span

_WIDTH = 100
_FLAG_WIDTH = 32  # A flag's description starts in this column.
_CONFIG_WIDTH = 18
_PLACEHOLDERS = {int: "N", float: "X", bool: "[false]", dict: "DICT", Span: "INTERVAL"}
_FOLDER_FLAGS = {"folder", "init_from", "teacher", "baseline", "cache_dir", "dump_dir"}
_FILE_FLAGS = {
    *("train", "train_src", "train_dst", "dev", "dev_src", "dev_dst", "test", "test_src", "test_dst"),
    *("ivoc", "ovoc", "src", "dst", "input", "glossary", "prefix", "mono"),
}


class Guide(NamedTuple):
    """What a newcomer reads first about a command."""

    examples: Mapping[str, str]  # Each command line, by what it is for.
    common_flags: Sequence[str] = ()
    note: str = ""  # It stands before the other flags.


_GUIDES = {
    "train": Guide(
        {
            "Train for half an hour on a file that holds both languages": (
                "nmt train --folder runs/ende --train memory.tmx --budget 30m"
            ),
            "Train on two files that align line by line": (
                "nmt train --folder runs/ende --train-src train.en --train-dst train.de"
            ),
            "Adapt that model to your own pairs": (
                "nmt train --folder runs/own --train own.csv --init-from runs/ende --config finetune"
            ),
        },
        ("folder", "train", "train_src", "train_dst", "src_lang", "dst_lang", "dev", "budget", "config", "init_from"),
        "The config chooses most of the flags below, and one that you give overrides it. A default in brackets holds "
        "only where the config is silent.",
    ),
    "distill": Guide(
        {
            "Make a fast student in half an hour": (
                "nmt distill --teacher runs/ende --folder runs/fast --train memory.tmx --budget 30m"
            )
        },
        ("teacher", "folder", "train", "train_src", "train_dst", "mono", "dev", "budget"),
        "The flags below are those of nmt train. The teacher gives the vocabularies, the model and its first weights.",
    ),
    "translate": Guide(
        {"Translate a file": "nmt translate --folder runs/ende --input test.en --output test.out"},
        ("folder", "input", "output"),
    ),
    "evaluate": Guide(
        {
            "Score a model": "nmt evaluate --folder runs/ende --src test.en --dst test.de",
            "Test whether it is better than another": (
                "nmt evaluate --folder runs/ende --src test.en --dst test.de --baseline runs/old"
            ),
        },
        ("folder", "src", "dst", "baseline"),
    ),
    "serve": Guide(
        {
            "Serve a model on this machine": "nmt serve --folder runs/ende",
            "Serve two to other machines": "nmt serve --folder ende --folder deen --host 0.0.0.0 --api-key-file keys",
        },
        ("folder", "host", "port", "api_key_file"),
    ),
    "report": Guide(
        {
            "Describe a run": "nmt report --folder runs/ende --output ende.html",
            "Compare two runs": "nmt report --folder runs/ende --folder runs/old --output both.html",
        }
    ),
}


def help_text(records: Sequence[type], command: str, about: str | None, configs: Mapping[str, Path]) -> str:
    """Returns the help of a command that takes the settings of all `records`, and perhaps the shipped `configs`."""
    guide = _GUIDES.get(command, Guide({}))
    groups = _flag_groups(records, guide.common_flags)
    sections = [f"usage: nmt {command} [flags]", *map(_paragraph, (about or "").split("\n\n")), _examples(guide)]
    sections.append(_section("Flags that most people need", groups.pop(None)))
    if "config" in guide.common_flags:
        rows = [_row(name, _summary_of(path), _CONFIG_WIDTH) for name, path in configs.items()]
        sections.append(_section("Configs, for --config", rows))
    sections.append(_paragraph(guide.note))
    untitled = "Other flags" if guide.common_flags else "Flags"
    sections += [_section(title or untitled, rows) for title, rows in groups.items()]
    return "\n\n".join(filter(None, sections)) + "\n"


def how_to_start(command: str) -> str:
    """Returns what a command says when it is given no flags at all."""
    examples = _examples(_GUIDES[command])
    return f"nmt {command} needs some flags.\n\n{examples}\n\nnmt {command} --help explains them all.\n"


def _flag_groups(records: Sequence[type], common_flags: Sequence[str]) -> dict[str | None, list[str]]:
    """Returns the flags' rows by the title of the record that defines them. The common ones are under None."""
    rows: dict[str, tuple[str, str]] = {}
    for record in records:
        for name, field in schema.fields(record).items():
            owner = vars(next(base for base in record.__mro__ if name in inspect.get_annotations(base)))
            row = _flag_row(name, field, owner.get("STORED_IN_RUN", False))
            rows.setdefault(name, (owner.get("TITLE", ""), row))
    groups: dict[str | None, list[str]] = {None: [rows.pop(name)[1] for name in common_flags if name in rows], "": []}
    for title, row in rows.values():
        groups.setdefault(title, []).append(row)
    return groups


def _flag_row(name: str, field: Field[Any], is_stored_in_run: bool) -> str:
    kind = schema.required_type(field.type)
    text = field.metadata["about"]
    if get_origin(kind) is Literal:
        text += f" One of {', '.join(get_args(kind))}."
    if default := "the run's own" if is_stored_in_run else _shown_default(field):
        text += f" [{default}]"
    return _row(f"--{schema.dashed(name)} {_placeholder(name, kind)}", text, _FLAG_WIDTH)


def _shown_default(field: Field[Any]) -> str:
    default = schema.default_of(field)
    if not default:
        return ""
    if isinstance(default, Span):
        return str(default.plain())
    if isinstance(default, bool):
        return "true"
    return f"{default:g}" if isinstance(default, float) else str(default)


def _placeholder(name: str, kind: Any) -> str:
    """Returns the word that stands for a flag's value."""
    if name in _FOLDER_FLAGS:
        return "DIR"
    if name in _FILE_FLAGS:
        return "FILE"
    return _PLACEHOLDERS.get(get_origin(kind) or kind, name.rpartition("_")[2].upper())


def _summary_of(config: Path) -> str:
    """Returns the first sentence of the comment that a shipped config starts with."""
    first_line = config.read_text(encoding="utf-8").partition("\n")[0]
    return re.split(r"(?<=\.) (?=[A-Z])", first_line.removeprefix("# "))[0]


def _examples(guide: Guide) -> str:
    return _section("Examples", [f"  # {purpose}\n  {line}" for purpose, line in guide.examples.items()])


def _section(title: str, rows: Sequence[str]) -> str:
    return "\n".join([f"{title}:", *rows]) if rows else ""


def _row(term: str, text: str, column: int) -> str:
    """Returns `term` with `text` from that `column` on, or below it if the term is too wide."""
    start = f"  {term}  ".ljust(column)
    if len(start) > column:
        return f"{start.rstrip()}\n{_paragraph(text, ' ' * column)}"
    return _paragraph(text, start)


def _paragraph(text: str, start: str = "") -> str:
    indent = " " * len(start)
    return textwrap.fill(text, _WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False)

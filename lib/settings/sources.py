"""Reads settings from where they come from: flags, YAML files and the shipped configs."""

import argparse
from collections.abc import Hashable, Sequence
from dataclasses import Field
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn, get_origin

import yaml
from absl import flags
from absl.flags import argparse_flags

from ..errors import UsageError, unknown
from ..files import read_small
from . import schema
from .help import help_text

_MAX_NODES = 100_000


class _Parser(argparse_flags.ArgumentParser):
    """Raises a `UsageError` where argparse would print its usage and exit, and shows our own help."""

    def __init__(self, records: Sequence[type], command: str, about: str | None) -> None:
        super().__init__(prog=f"nmt {command}", allow_abbrev=False, inherited_absl_flags=flags.FlagValues())
        self._records = records
        self._command = command
        self._about = about

    def format_help(self) -> str:
        return help_text(self._records, self._command, self._about, shipped_configs())

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def parse_flags(records: type | Sequence[type], argv: Sequence[str], command: str, about: str | None) -> dict[str, Any]:
    """Returns the checked values of those fields of a record, or of several, that `argv` gives.

    Defaults are left out, so that they cannot override a config. Dashes and underscores in a flag are alike.
    """
    record = records if isinstance(records, type) else schema.union(records)
    listed = [records] if isinstance(records, type) else records
    parser = _Parser(listed, command, about)
    for name, field in schema.fields(record).items():
        _add_flag(parser, name, field)
    try:
        given, rest = parser.parse_known_args([_respell(word) for word in argv])
    except flags.Error as error:  # This comes from absl's own --flagfile.
        raise UsageError(str(error)) from None
    if rest and not rest[0].startswith("--"):
        raise UsageError(f"unexpected argument {rest[0]!r}; see nmt {command} --help")
    for each in listed:
        _refuse_repeated_flags(each, argv)
    values: dict[str, Any] = {}
    if rest:  # The check refuses this unknown flag, and suggests the nearest right one.
        unknown_flag = rest[0].removeprefix("--").partition("=")[0]
        values[unknown_flag] = None
    values |= {schema.dashed(name): value for name, value in vars(given).items()}
    return schema.check(record, values)


def _add_flag(parser: _Parser, name: str, field: Field[Any]) -> None:
    """Adds a setting's flag. Its value stays text, which `schema.check` converts."""
    kind = schema.required_type(field.type)
    options: dict[str, Any] = {}
    if kind is bool:
        options = {"nargs": "?", "const": True}
    elif get_origin(kind) is list:
        options = {"action": "append"}
    parser.add_argument(f"--{schema.dashed(name)}", default=argparse.SUPPRESS, **options)


def _respell(word: str) -> str:
    """Turns the underscores in a flag's name into dashes, and leaves values alone."""
    flag, equals, value = word.partition("=")
    return schema.dashed(flag) + equals + value if word.startswith("--") else word


def _refuse_repeated_flags(record: type, argv: Sequence[str]) -> None:
    """Refuses a second value where taking the last would lose data. A record's `GIVEN_ONCE` has the advice for each."""
    words = [_respell(word).partition("=")[0] for word in argv]
    for name, advice in getattr(record, "GIVEN_ONCE", {}).items():
        if words.count(flag := f"--{schema.dashed(name)}") > 1:
            raise UsageError(f"{flag} is given twice; {advice}")


def require(record: Any, *names: str) -> None:
    """Raises a `UsageError` that lists the flags of those `names` that are empty in the record."""
    missing = [f"--{schema.dashed(name)}" for name in names if not getattr(record, name)]
    if missing:
        raise UsageError(f"missing {', '.join(missing)}")


def require_training_pairs(settings: Any) -> None:
    """Raises a `UsageError` unless the settings name the pairs to train on, in one of the ways to do so."""
    if settings.train or settings.corpora:
        return
    if not settings.train_src:
        raise UsageError("give the text to train on: --train FILE, or --train-src and --train-dst")
    if not settings.train_paste:
        require(settings, "train_dst")


def shipped_configs() -> dict[str, Path]:
    """Returns the paths of the configs that come with the package, by name."""
    folder = Path(str(resources.files("tickmt.configs")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_config(name: str) -> Path:
    """Returns the file of that name, or else the shipped config."""
    if Path(name).is_file() or "/" in name:
        return Path(name)
    shipped = shipped_configs()
    if name.removesuffix(".yaml") not in shipped:
        raise unknown("config file", name, shipped)
    return shipped[name.removesuffix(".yaml")]


class _Loader(yaml.SafeLoader):
    """Refuses what YAML allows but is never meant: a key given twice, endless nesting, alias bombs."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > schema.MAX_DEPTH:
            raise yaml.YAMLError(f"settings may be nested {schema.MAX_DEPTH} deep at most")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: Any) -> Any:
        pending = [node]
        for _ in range(_MAX_NODES):
            if not pending:
                return super().construct_document(node)
            current = pending.pop()
            if isinstance(current, yaml.MappingNode):
                self._refuse_repeated_keys(current)
                pending += [part for pair in current.value for part in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += current.value
            if len(pending) > _MAX_NODES:
                break
        raise yaml.YAMLError(f"a config may hold {_MAX_NODES} values at most")

    @staticmethod
    def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key.value, Hashable)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)


def read_yaml(path: Path) -> dict[str, Any]:
    """Returns the keys and values of a YAML file, not yet checked against a record."""
    try:
        values = yaml.load(read_small(path, schema.MAX_TEXT), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path} is not UTF-8 text (byte {error.position}); save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold lines of the form `setting: value`")
    return values

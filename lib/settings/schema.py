"""Checks values against records: dataclasses whose fields give the flags, the YAML keys and the reference page."""

import ast
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from ..errors import UsageError, unknown
from .span import Span

MAX_DEPTH = 16
MAX_TEXT = 1 << 20
_MAX_QUOTED_CHARS = 80  # An error shows no more of a wrong value.
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TYPE_DESCRIPTIONS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a dict"}


def setting(default: Any, about: str, *, least: float | None = 0, below: float | None = None) -> Any:
    """Returns a record's field with the help text `about`. A number must lie in [least, below)."""
    metadata = {"about": about, "least": least, "below": below}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def fields(record: Any) -> dict[str, dataclasses.Field[Any]]:
    """Returns the record's settings by name. A field that `setting` did not make is the program's own."""
    return {field.name: field for field in dataclasses.fields(record) if "about" in field.metadata}


def union(records: Sequence[type]) -> type:
    """Returns a record with the settings of all `records`. Of two settings with one name, the first counts."""
    merged: dict[str, dataclasses.Field[Any]] = {}
    for record in records:
        merged |= {name: field for name, field in fields(record).items() if name not in merged}
    return dataclasses.make_dataclass("Union", [(name, field.type, copy(field)) for name, field in merged.items()])


def subset(record: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the `values` that are settings of the record."""
    known = fields(record)
    return {name: value for name, value in values.items() if name in known}


def default_of(field: dataclasses.Field[Any]) -> Any:
    """Returns a setting's default, which for a list or a dict is a new copy."""
    return field.default_factory() if callable(field.default_factory) else field.default


def dashed(name: str) -> str:
    """Returns a field's name as flags spell it, such as batch-len for batch_len."""
    return name.replace("_", "-")


def entry(value: Any, group: str, name: str) -> dict[str, Any]:
    """Returns the options of the entry `name` in the dict setting `group`, such as one corpus in `corpora`."""
    if not isinstance(value, dict | None):
        raise UsageError(f"{group}: {name} must be a dict, not {str(value)[:_MAX_QUOTED_CHARS]!r}")
    return value or {}


def check(record: Any, values: Mapping[Any, Any], kind: str = "setting") -> dict[str, Any]:
    """Returns `values` under their fields' names and in their fields' types, with no defaults added.

    Errors call a key a `kind`. A record's `REFUSED` maps names that it knows, but does not take, to the reason.
    """
    known = fields(record)
    refused = getattr(record, "REFUSED", {})
    checked: dict[str, Any] = {}
    for key, value in values.items():
        name = "class_" if key == "class" else str(key).replace("-", "_")
        if name in refused:
            raise UsageError(f"{kind} {key!r} {refused[name]}; remove it")
        if name not in known:
            raise unknown(kind, key, map(dashed, known) if kind == "setting" else known)
        if name in checked:
            raise UsageError(f"{kind} {key!r} is given twice")
        label = f"{kind} {key!r}"
        checked[name] = _convert(value, known[name].type, label)
        _check_range(checked[name], known[name].metadata, label)
    return checked


def load[R](record: type[R], values: Mapping[Any, Any], kind: str = "setting") -> R:
    """Returns the record with the checked `values`, and with its defaults for the rest."""
    return record(**check(record, values, kind))


def dump(record: Any) -> dict[str, Any]:
    """Returns the record as plain values, which `load` takes back."""
    return plain({name: getattr(record, name) for name in fields(record)})


def plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns checked values in the form that YAML and JSON can hold."""
    return {name: value.plain() if isinstance(value, Span) else value for name, value in values.items()}


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the union of the `layers`, in which later ones win. A dict merges into its dict."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both_dicts = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_dicts else value
    return merged


def required_type(annotation: Any) -> Any:
    """Returns `X` for both `X` and `X | None`."""
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


def _convert(value: Any, annotation: Any, label: str) -> Any:
    """Returns `value` in the type of `annotation`, or raises a `UsageError` that calls it `label`."""
    kind = required_type(annotation)
    if value is None and kind is not annotation:
        return None
    if get_origin(kind) is Literal:
        choice = "off" if value is False else value  # YAML reads a bare `off` as false.
        if choice not in get_args(kind):
            raise unknown(f"value of {label}:", value, get_args(kind))
        return choice
    if get_origin(kind) is list:
        is_collection = isinstance(value, list | tuple | set) or value == {}  # An empty set is often spelt {}.
        values = value if is_collection else [value]
        return [_convert(item, get_args(kind)[0], label) for item in values]
    if get_origin(kind) is dict and (item_type := get_args(kind)[1]) is not Any:
        items = _convert(value, dict, label).items()
        return {key: _convert(item, item_type, f"{label}: {key}") for key, item in items}
    kind = get_origin(kind) or kind
    try:
        return _CONVERTERS[kind](value)
    except ValueError, TypeError, KeyError, SyntaxError, OverflowError, RecursionError, MemoryError:
        wanted = _TYPE_DESCRIPTIONS.get(kind, "a number of updates, or such as '2 epochs' or '8%'")
        raise UsageError(f"{label} must be {wanted}, not {str(value)[:_MAX_QUOTED_CHARS]!r}") from None


def _check_range(value: Any, limits: Mapping[str, Any], label: str) -> None:
    if isinstance(value, int | float):
        if limits.get("least") is not None and value < limits["least"]:
            raise UsageError(f"{label} must be at least {limits['least']}, not {value}")
        if limits.get("below") is not None and value >= limits["below"]:
            raise UsageError(f"{label} must be below {limits['below']}, not {value}")


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(float(value)):
        raise ValueError
    return float(value)


def _whole(value: Any) -> int:
    if not _number(value).is_integer():
        raise ValueError
    return int(_number(value))


def _text(value: Any) -> str:
    if value is None or isinstance(value, list | dict | bool):
        raise TypeError
    text = str(value)
    return str(Path(text).expanduser()) if text.startswith("~/") else text  # No shell reads a config.


def _dict(value: Any) -> dict[str, Any]:
    """Takes a dict as it is, or parses one from JSON or from a Python literal."""
    if isinstance(value, str) and len(value) <= MAX_TEXT:
        try:
            value = json.loads(value)
        except ValueError:
            value = ast.literal_eval(value.strip())
    if not isinstance(value, dict):
        raise TypeError
    return _with_yaml_types(value, MAX_DEPTH)


def _with_yaml_types(value: Any, depth: int) -> Any:
    """Returns `value` with text for keys and paths, and lists for tuples and sets. It may nest `depth` deep."""
    if depth == 0:
        raise UsageError(f"settings may be nested {MAX_DEPTH} deep at most")
    if isinstance(value, dict):
        return {str(key): _with_yaml_types(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_with_yaml_types(item, depth - 1) for item in (sorted(value) if isinstance(value, set) else value)]
    return str(value) if isinstance(value, Path) else value


_CONVERTERS: dict[type, Any] = {
    int: _whole,
    float: _number,
    bool: lambda value: _TRUTH[str(value).lower()],
    str: _text,
    dict: _dict,
    Span: Span.parse,
}

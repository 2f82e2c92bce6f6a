"""Imports the classes that a user names. Only a command line or its config gets here, never a run folder."""

import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import UsageError


def user_class(name: str, base: type, default: str) -> Any:
    """`name` is `package.Class`, `file.py:Class`, or a `file.py` that defines `default`."""
    place, _, member = (name, "", default) if name.endswith(".py") else name.rpartition(":" if ":" in name else ".")
    try:
        kind = getattr(_run_file(place) if place.endswith(".py") else importlib.import_module(place), member)
    except (ImportError, AttributeError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(f"cannot load {name}: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{name} is not a subclass of {base.__name__}")
    return kind


def _run_file(path: str) -> ModuleType:
    return _run_source(path, Path(path).read_bytes())


@cache
def _run_source(path: str, source: bytes) -> ModuleType:
    """Once for each content, so that a model and a problem from one file share its classes."""
    spec = importlib.util.spec_from_file_location(f"_user_{Path(path).stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

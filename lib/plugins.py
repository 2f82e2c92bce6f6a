"""Imports the classes that a user names. Only a command line or its config gets here, never a run folder."""

import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import UsageError
from .settings.original import is_original_class


def is_users_class(name: str) -> bool:
    """Tells whether a value of --model or --problem names a user's class, so that using it would import code."""
    return "." in name and not is_original_class(name)


def user_class(name: str, base: type, default: str) -> Any:
    """Returns the subclass of `base` that `name` gives as `package.Class`, `file.py:Class` or `file.py`.

    A bare file stands for its class named `default`, or else for the only such subclass that it defines.
    """
    place, _, member = (name, "", "") if name.endswith(".py") else name.rpartition(":" if ":" in name else ".")
    try:
        module = _run_file(place) if place.endswith(".py") else importlib.import_module(place)
        kind = _class_of_file(module, name, base, default) if name.endswith(".py") else getattr(module, member)
    except (ImportError, AttributeError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(f"cannot load {name}: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{name} is not a subclass of {base.__name__}")
    return kind


def _class_of_file(module: ModuleType, name: str, base: type, default: str) -> Any:
    if (named := getattr(module, default, base)) is not base:
        return named
    classes = {kind for kind in vars(module).values() if isinstance(kind, type) and issubclass(kind, base)}
    defined = sorted((kind for kind in classes if kind.__module__ == module.__name__), key=str)
    if len(defined) != 1:
        found = " and ".join(kind.__name__ for kind in defined) or f"no subclass of {base.__name__}"
        raise UsageError(f"{name} defines {found}; name one class, as in {name}:Class")
    return defined[0]


def _run_file(path: str) -> ModuleType:
    return _run_source(path, Path(path).read_bytes())


@cache
def _run_source(path: str, source: bytes) -> ModuleType:
    """Runs a file once for each content, so that a model and a problem from one file share its classes."""
    spec = importlib.util.spec_from_file_location(f"_user_{Path(path).stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

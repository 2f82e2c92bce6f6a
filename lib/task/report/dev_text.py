"""Reads a run's dev set from the user's files again, because a run folder holds none of their text.

A folder may have been downloaded, and can name any file. So text is returned only if it has the fingerprint of the set
that the run scored, and no error that could quote a file goes on the page.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...console import log, muted_log
from ...errors import TickmtError
from ...settings import schema
from ...settings.training import Settings
from ...train.evalset import EvalSet, find_metric
from ..corpora import read_dev_sets
from ..recipe import RECIPE_SETTINGS, vocabularies_of
from .stored_run import StoredRun

_TRAINING_FILES = ("train", "train_src", "train_dst", "corpora")
_DEV_FILES = ("dev", "dev_src", "dev_dst")
_CORPUS_FILES = ("src", "dst")  # These keys of an entry in `corpora` name files.
_HOW_TO_READ = ("dev_tag", "src_lang", "dst_lang", "columns")


class Unavailable(Exception):
    """The dev translations cannot be shown. The message, which goes on the page, says why."""


def read_dev_set(run: StoredRun) -> EvalSet:
    """Returns the dev set that chose the run's best weights, or raises `Unavailable`."""
    names = _DEV_FILES if any(map(run.settings.get, _DEV_FILES)) else _TRAINING_FILES
    paths = list(_paths(run.settings, names))
    for path in paths:
        if not _locate(path, run).is_file():
            raise Unavailable(f"The dev set came from {path}, which is no longer there.")
    origin = f"The dev set came from {', '.join(paths)}"
    try:
        with muted_log():  # Its lines would read as if a run were starting.
            dev_sets = read_dev_sets(_reading_settings(run), run.models)
        fingerprint = find_metric(run.best.tag, "auto", dev_sets, "best-metric").dev_set if dev_sets else ""
    except TickmtError as error:
        log.warning("The dev translations of %s are left out: %s", run.name, error)
        raise Unavailable(f"{origin}, which can no longer be read as before.") from None
    if fingerprint != run.best.dev_set:
        raise Unavailable(f"{origin}, whose text is no longer what the run scored.")
    return next(dev_set for dev_set in dev_sets if dev_set.name == run.best.tag.partition("/")[0])


def training_files(run: StoredRun) -> list[str]:
    """Returns the files of the run's training text, as its settings name them."""
    return list(_paths(run.settings, _TRAINING_FILES))


def text_files(run: StoredRun) -> list[str]:
    """Returns where the run's training and dev files are now."""
    return [str(_locate(path, run)) for path in _paths(run.settings, _TRAINING_FILES + _DEV_FILES)]


def _paths(values: Mapping[str, Any], names: tuple[str, ...]) -> Iterator[str]:
    """Yields the files that those of the settings `values` name."""
    for value in filter(None, map(values.get, names)):
        if isinstance(value, dict):
            for name, entry in value.items():
                yield from _paths(schema.entry(entry, "corpora", name), _CORPUS_FILES)
        else:
            yield from map(str, value) if isinstance(value, list) else [str(value)]


def _reading_settings(run: StoredRun) -> Settings:
    """Returns only those settings that reading the text needs, so that a folder cannot have anything written."""
    values = {name: value for name, value in run.settings.items() if name in (*RECIPE_SETTINGS, *_HOW_TO_READ)}
    values |= {name: _located(run.settings[name], run) for name in _TRAINING_FILES + _DEV_FILES if name in run.settings}
    values |= {"folder": str(run.folder.path), "cache_dir": _cache_of(run)}
    return Settings(**schema.merge(values, vocabularies_of(run.folder, {})))


def _located(value: Any, run: StoredRun) -> Any:
    """Returns a setting that names files, with the paths at which they are now."""
    if isinstance(value, list):
        return [_located(item, run) for item in value]
    if isinstance(value, dict):
        return {name: _located_corpus(schema.entry(entry, "corpora", name), run) for name, entry in value.items()}
    return value and str(_locate(str(value), run))


def _located_corpus(entry: dict[str, Any], run: StoredRun) -> dict[str, Any]:
    return entry | {key: _located(entry[key], run) for key in _CORPUS_FILES if key in entry}


def _locate(path: str, run: StoredRun) -> Path:
    """Looks for a relative path where training was started, if the run folder's own path tells that, and else here."""
    given_folder = Path(run.settings.get("folder", "")).parts
    folder = run.folder.path.absolute().parts
    if given_folder and folder[-len(given_folder) :] == given_folder:
        located = Path(*folder[: -len(given_folder)], path)
        if located.exists():
            return located.absolute()
    return Path(path).absolute()  # As an absolute path, "-" is not standard input.


def _cache_of(run: StoredRun) -> str:
    """Returns the run's own cache, which saves encoding a corpus again, or else the empty name of the default one.

    It must be a cache already, and lie outside the run folder, which may be passed on.
    """
    if not run.settings.get("cache_dir"):
        return ""
    cache = _locate(run.settings["cache_dir"], run).resolve()
    is_usable = any(cache.glob("*/facts.json")) and not cache.is_relative_to(run.folder.path.resolve())
    return str(cache) if is_usable else ""

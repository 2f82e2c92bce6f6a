"""The run folder: its lock, settings and status. Exported models have the same layout, with fewer files."""

import json
import os
import re
import subprocess
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import yaml

from .. import __version__
from ..atomic import PARTIAL, write_text
from ..errors import TickmtError, UsageError
from ..files import locked, read_small
from ..settings import schema
from ..settings.layering import SIZES, pin_shared_sizes
from ..settings.problems import problem_kind
from ..settings.schema import setting
from ..settings.sources import read_yaml
from ..settings.training import Settings
from . import hub
from .checkpoints import FORMAT_VERSION, Checkpoints, check_identity, check_version, read_label

ABOUT = "run"  # The key in config.yaml that is not a setting.
_LOCK = ".lock"
IMPORTED_FROM = "imported from"  # The status of an imported model gives this reason, with the format.
_STATUS = "status.json"
_STATUS_IF_KILLED = ".status-if-killed.json"
MODEL_CARD = "README.md"
CTRANSLATE2_FILES = ("model.bin", "config.json", "*_vocabulary.json", "vmap.txt")
# Of a repository on the Hub, only these are fetched.
_MODEL_FILES = (
    *("config.yaml", "vocabulary/*.json", "checkpoint/model-best.npz", "checkpoint/model-latest.npz", MODEL_CARD),
    *CTRANSLATE2_FILES,
)
PACKAGE_VERSION = 1
PackageFormat = Literal["tickmt", "ctranslate2"]


@dataclass(frozen=True)
class Package:
    """The facts that mark a folder as written by `nmt export`. They stand in its config.yaml, under `run`."""

    format: PackageFormat = setting("tickmt", "The format of its weights.")
    version: int = setting(PACKAGE_VERSION, "The version of the folder's layout.")
    tag_languages: dict[str, str] = setting({}, "The target language that a corpus tag chooses.")
    max_positions: int | None = setting(None, "ctranslate2: the most tokens in a source or a translation.", least=1)

    def __post_init__(self) -> None:
        if self.format == "ctranslate2" and not self.max_positions:
            raise UsageError("the config.yaml of a CTranslate2 export needs max_positions; export the run again")


class RunFolder:
    """The files of a run, a package or a CTranslate2 export. hf://OWNER/NAME is downloaded when it is first read.

    Once it is claimed, it follows its folder through any renaming.
    """

    def __init__(self, path: str | Path) -> None:
        self._given_path = Path(path)
        self._address = str(path) if str(path).startswith(hub.SCHEME) else ""
        self._lock: BinaryIO | None = None
        self.checkpoints = Checkpoints(lambda: self.path / "checkpoint")

    def __str__(self) -> str:
        return self._address or str(self.path)

    @property
    def path(self) -> Path:
        """Where the folder is now. Another run may take its first name, so a path must not be kept for later."""
        if self._address:
            return hub.folder_at(self._address, _MODEL_FILES)
        if not self._lock:
            return self._given_path
        lock = Path(f"/proc/self/fd/{self._lock.fileno()}").readlink()
        if lock.name != _LOCK:
            raise TickmtError(f"{self._given_path} was removed while the run was using it")
        return self._given_path if self._given_path.resolve() == lock.parent else lock.parent

    @property
    def config(self) -> Path:
        """The path of the resolved settings."""
        return self.path / "config.yaml"

    def read_config(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the stored settings, and the facts about the run that stand under `run`."""
        values = read_yaml(self.config) if self.config.is_file() else {}
        about = values.pop(ABOUT, None)
        if not isinstance(about, dict) or not isinstance(about.get("format_version"), int):
            if (self.path / "model.bin").exists():
                raise UsageError(f"{self} is a CTranslate2 model without tickmt's config.yaml; export the run again")
            raise UsageError(f"{self} is not a run folder: it has no config.yaml that tickmt wrote")
        check_version(about["format_version"], self.config)
        if not isinstance(about.get("recipe"), dict | None):
            raise UsageError(f"{self.config}: the recipe under {ABOUT} must be a dict")
        if "package" in about:
            about["package"] = self._checked_package(about["package"])
        return pin_shared_sizes(schema.check(Settings, values)), about

    def _checked_package(self, stored: Any) -> Package:
        stored = schema.entry(stored, str(self.config), "package")
        if isinstance(version := stored.get("version"), int):  # A newer one may have keys that are unknown here.
            check_version(version, self.config, PACKAGE_VERSION)
        return schema.load(Package, stored, "package fact")

    @property
    def package(self) -> Package | None:
        """What `nmt export` says of the folder, or None for the folder of a run."""
        return self.read_config()[1].get("package")

    @property
    def is_ctranslate2(self) -> bool:
        """Whether its weights are in CTranslate2's format, so that it can only translate."""
        package = self.package
        return package is not None and package.format == "ctranslate2"

    def check_has_weights(self) -> None:
        """Refuses a CTranslate2 export, whose weights only CTranslate2 can read."""
        if self.is_ctranslate2:
            raise UsageError(f"{self} is a CTranslate2 export, which only translates; give the run or its package")

    def check_can_hold_run(self) -> None:
        """Refuses to have a run written into a download or an exported model."""
        about = read_yaml(self.config).get(ABOUT) if not self._address and self.config.is_file() else None
        if self._address or (isinstance(about, dict) and "package" in about):
            raise UsageError(f"{self} cannot hold a run; choose a local --folder of its own, or give it as --init-from")

    def write_config(self, settings: Settings, **facts: Any) -> None:
        """Writes config.yaml, with the `facts` about the run under `run`."""
        from importlib import metadata  # It would slow the start of translating.

        libraries = {name: metadata.version(name) for name in ("tensorflow", "numpy", "sentencepiece", "sacrebleu")}
        about = {"format_version": FORMAT_VERSION, "versions": {"tickmt": __version__} | libraries} | facts
        about["folder"] = settings.folder
        about["sizes"] = {name: settings.hp[name] for name in SIZES if name in settings.hp}
        if recipe := settings.recipe:
            # The copy keeps YAML from writing the dicts that the settings share as aliases.
            about["recipe"] = recipe._replace(settings=deepcopy(schema.plain(recipe.settings)))._asdict()
        # The budget has become a number of updates, so that this file repeats the run exactly.
        values = schema.dump(settings) | {"config": "", "budget": "", "resume_from": None}
        self._write_config(values, about)

    def write_package_config(self, values: Mapping[str, Any], package: Package, **facts: Any) -> None:
        """Writes the config.yaml of an exported model, with no other settings than these `values`."""
        about = {"format_version": FORMAT_VERSION, "package": schema.dump(package), "versions": {"tickmt": __version__}}
        self._write_config(values, about | facts)

    def _write_config(self, values: Mapping[str, Any], about: Mapping[str, Any]) -> None:
        stored = {ABOUT: about} | {schema.dashed(name): value for name, value in values.items()}
        write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))

    def store_len_alpha(self, len_alpha: float) -> None:
        """Puts a fitted length penalty into config.yaml and its recipe, so that neither asks for the fitting again."""
        stored = read_yaml(self.config)
        stored = schema.merge(stored, {"hp": {"len_alpha": len_alpha}, "fit-len-alpha": False})
        if recipe := stored[ABOUT].get("recipe"):
            recipe["settings"] = schema.merge(
                recipe["settings"], {"hp": {"len_alpha": len_alpha}, "fit_len_alpha": False}
            )
        write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))

    def write_status(self, state: str, reason: str = "", step: int | None = None, **facts: Any) -> None:
        """Writes status.json."""
        self._write_json(_STATUS, {"state": state, "reason": reason, "step": step} | facts)

    def read_status(self) -> dict[str, Any]:
        """Returns the contents of status.json, or nothing if that is missing or was spoilt."""
        path = self.path / _STATUS
        try:
            return dict(json.loads(read_small(path, schema.MAX_TEXT))) if path.exists() else {}
        except ValueError, TypeError:
            return {}

    @property
    def is_imported(self) -> bool:
        """Whether `nmt import` made this folder."""
        return str(self.read_status().get("reason")).startswith(IMPORTED_FROM)

    @property
    def lends_schedule(self) -> bool:
        """Whether a run that fine-tunes its model can take over its schedule.

        One that was fitted to a corpus, or made for pruning or the like, would not suit. An imported model has none.
        """
        settings, about = self.read_config()
        is_fitted = (about.get("recipe") or {}).get("is_fitted")
        return problem_kind(settings).is_inherited and not (is_fitted or self.is_imported)

    def logged_ranks(self) -> int:
        """Returns the number of ranks that train.log gives for the last launch."""
        path = self.path / "train.log"
        counts = re.findall(rb"; (\d+) rank\(s\) through ", path.read_bytes()) if path.exists() else []
        return int(counts[-1]) if counts else 1

    def _write_json(self, name: str, values: Mapping[str, Any]) -> None:
        write_text(self.path / name, json.dumps(values) + "\n")

    @contextmanager
    def claim(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Takes the folder for the model that `identity` describes, unless it holds something else."""
        busy = f"another run is using {self.path}; stop it, or choose another folder"
        with locked(self.path / _LOCK, busy) as lock:
            if self.config.exists():
                if ABOUT not in read_yaml(self.config):
                    raise UsageError(f"the run would overwrite {self.config}; move it, or choose another folder")
                self.read_config()
            checkpoints = self.checkpoints
            paths = [*map(checkpoints.state, reversed(checkpoints.steps())), checkpoints.model("best")]
            label = next(filter(None, map(read_label, paths)), {})
            if not label and not self.config.exists() and any(checkpoints.path.glob("model-*.npz")):
                raise UsageError(f"{checkpoints.path} holds weights of another program; see nmt import --help")
            check_identity(label, identity, self.path, "or use a new folder")
            checkpoints.label = {"run": label.get("run") or uuid.uuid4().hex, "identity": dict(identity)}
            for leftover in checkpoints.path.glob(f".*.npz.*{PARTIAL}"):
                leftover.unlink()
            self._lock = lock
            try:
                yield
            finally:
                self._lock = None

    @contextmanager
    def running(self, healthy_step: Callable[[], int | None]) -> Iterator[None]:
        """Keeps status.json true, however the block ends. The block itself writes the status of an orderly end."""
        with self._watched():
            self.write_status("running")
            try:
                yield
            except BaseException as error:
                state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
                with suppress(TickmtError):  # The disk may be what failed.
                    self.write_status(state, str(error), healthy_step=healthy_step())
                raise

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """A killed process can write nothing, so a shell waits on a pipe from it, and does that if the pipe breaks."""
        reason = "the process was killed; the same command resumes"
        self._write_json(_STATUS_IF_KILLED, {"state": "failed", "reason": reason, "step": None})
        script = (
            f"trap '' HUP INT TERM USR1; read _ && rm -f {_STATUS_IF_KILLED} || mv -f {_STATUS_IF_KILLED} {_STATUS}"
        )
        watcher = subprocess.Popen(
            script,
            shell=True,
            cwd=self.path,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield
        finally:
            watcher.communicate(b"\n")

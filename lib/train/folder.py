"""The run folder: its lock, settings and status."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from .. import __version__
from ..errors import TickmtError, UsageError
from ..files import PARTIAL, locked, write_text
from ..settings import schema
from ..settings.sources import read_yaml
from ..settings.training import Settings
from .checkpoints import FORMAT_VERSION, Checkpoints, check_identity, check_version, read_label

ABOUT = "run"  # The key in config.yaml that is not a setting.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.checkpoints = Checkpoints(self.path / "checkpoint")

    def read_config(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The stored settings, and the facts about the run."""
        values = read_yaml(self.config) if self.config.is_file() else {}
        about = values.pop(ABOUT, None)
        if not isinstance(about, dict) or not isinstance(about.get("format_version"), int):
            raise UsageError(f"{self.path} is not a run folder: it has no config.yaml that tickmt wrote")
        check_version(about["format_version"], self.config)
        return schema.check(Settings, values), about

    def write_config(self, settings: Settings, **facts: Any) -> None:
        libraries = {name: metadata.version(name) for name in ("tensorflow", "numpy", "sentencepiece", "sacrebleu")}
        about = {"format_version": FORMAT_VERSION, "versions": {"tickmt": __version__} | libraries} | facts
        values = schema.dump(settings) | {"config": ""}
        stored = {ABOUT: about} | {schema.dashed(name): value for name, value in values.items()}
        write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))

    def write_status(self, state: str, reason: str = "", step: int | None = None) -> None:
        write_text(self.path / "status.json", json.dumps({"state": state, "reason": reason, "step": step}) + "\n")

    @contextmanager
    def claim(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Takes the folder for the model that `identity` describes, unless it holds something else."""
        with locked(self.path / ".lock", busy=f"another run is using {self.path}; stop it, or choose another folder"):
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
            yield

    @contextmanager
    def running(self) -> Iterator[None]:
        self.write_status("running")
        try:
            yield
        except BaseException as error:
            with suppress(TickmtError):  # The disk may be what failed.
                self.write_status("stopped" if isinstance(error, KeyboardInterrupt) else "failed", str(error))
            raise

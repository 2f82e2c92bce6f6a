"""The models of a run, the text that each reads, and how a run folder holds them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ..data.reading import Reading
from ..data.voc import load_voc
from ..errors import UsageError
from ..settings import schema
from ..settings.model import ModelOptions, model_options
from ..settings.sources import require
from ..settings.training import Settings
from ..train.checkpoints import Arrays
from ..train.folder import RunFolder
from .kinds import model_kind
from .seq2seq.hp import MAX_OUTPUT_TOKENS
from .spec import Spec

T = TypeVar("T")
_MODEL_FACTS = ("typical_length", "length_ratios")
_TAG_FACTS = ("tags", "older_tags")


def voc_path(folder: RunFolder, name: str, role: str) -> Path:
    return folder.path / "vocabulary" / name / f"{role}.json"


def forerunner(folder: str, init_from: str) -> RunFolder | None:
    """The run that this one goes on from. Once it has a checkpoint that is itself, and it needs no other."""
    own = RunFolder(folder)
    return own if folder and own.checkpoints.steps() else RunFolder(init_from) if init_from else None


def holds_language_model(folder: RunFolder) -> bool:
    """Quicker than `Cast.load`, which parses the vocabularies."""
    models = model_options(folder.read_config()[0]).values()
    return not all(model_kind(options.class_).spec.TRANSLATES for options in models)


def factor_roles(count: int) -> list[str]:
    return [f"factor-{number}" for number in range(1, count + 1)]


def _within_limits(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Lowers a stored max_len or min_len that is over the limit, so that the folder still opens."""
    values = dict(stored)
    for key, value in stored.items():
        if isinstance(value, dict) and key != "custom":
            values[key] = _within_limits(value)
        elif key in ("max_len", "min_len") and isinstance(value, int):
            values[key] = min(value, MAX_OUTPUT_TOKENS)
    return values


@dataclass(frozen=True)
class Member:
    name: str  # Empty for the only model of a run without --models.
    spec: Spec
    options: ModelOptions

    @property
    def prefix(self) -> str:
        """Of its weights' names."""
        return self.name and f"{self.name}/"

    @property
    def is_reversed(self) -> bool:
        return self.options.translation_mode == "dst2src"

    @property
    def translates(self) -> bool:
        return self.spec.TRANSLATES and self.options.translation_mode is not None

    def in_order(self, columns: Sequence[T]) -> list[T]:
        """The corpus's columns as this model takes them."""
        return list(reversed(columns) if self.is_reversed else columns)

    @property
    def readings(self) -> list[Reading]:
        return [replace(r, column=1 - r.column) if self.is_reversed else r for r in self.spec.readings]


@dataclass(frozen=True)
class Cast:
    members: Sequence[Member]

    def __post_init__(self) -> None:
        if self.lead.name and not all(member.spec.TRANSLATES for member in self.members):
            raise UsageError("a language model trains alone; give --model lm in place of --models")
        for member in self.members:
            if member.is_reversed and (len(member.spec.vocs) > 2 or any(member.spec.tags)):
                raise UsageError(f"the model {member.name} would have to write the source's factors or tags")

    @staticmethod
    def of(s: Settings, tags: tuple[str, ...], older_tags: tuple[str, ...]) -> "Cast":
        def paths(name: str, options: ModelOptions, roles: Sequence[str]) -> dict[str, str]:
            own = list(zip(roles, (options.inp_voc, options.out_voc), options.voc_flags))
            require(s, *(flag for _, path, flag in own if not path))
            found = {role: path or getattr(s, flag) for role, path, flag in own}
            return found | dict(zip(factor_roles(len(s.feat_vocs)), s.feat_vocs))

        return Cast._make(vars(s), paths, lambda name: {"tags": tags, "older_tags": older_tags})

    @staticmethod
    def load(folder: RunFolder) -> "Cast":
        """Imports nothing that the folder names: only building a model would."""
        values, about = folder.read_config()

        def paths(name: str, options: ModelOptions, roles: Sequence[str]) -> dict[str, Path]:
            factors = factor_roles(len(values.get("feat_vocs", ())))
            return {role: voc_path(folder, name, role) for role in (*roles, *factors)}

        def facts(name: str) -> dict[str, Any]:
            own = {key: about[key][name] if name else about[key] for key in _MODEL_FACTS if key in about}
            return own | {key: tuple(about[key]) for key in _TAG_FACTS if key in about}

        return Cast._make(_within_limits(values), paths, facts)

    @staticmethod
    def _make(values: Mapping[str, Any], paths: Callable[..., Any], facts: Callable[[str], dict[str, Any]]) -> "Cast":
        members = []
        for name, options in model_options(values).items():
            kind = model_kind(options.class_)
            vocs = {role: load_voc(path) for role, path in paths(name, options, kind.spec.ROLES).items()}
            members.append(Member(name, kind.make(options.hp, vocs, **facts(name)), options))
        return Cast(members)

    @staticmethod
    def alone(spec: Spec) -> "Cast":
        return Cast([Member("", spec, ModelOptions())])

    def resolve(self, settings: Settings) -> Settings:
        """Returns the settings with every hp filled in.

        Those that all models share go under `hp`, so that a fine-tuning run's `--hp` reaches them.
        """
        hps = {member.name: schema.dump(member.spec.hp) for member in self.members}
        shared = {key: x for key, x in hps[self.lead.name].items() if all(hp[key] == x for hp in hps.values())}
        models = {}
        for member in (member for member in self.members if member.name):
            own = {key: value for key, value in hps[member.name].items() if key not in shared}
            models[member.name] = (settings.models[member.name] or {}) | {"class": member.spec.kind, "hp": own}
        return replace(settings, model=self.lead.spec.kind, hp=shared, models=models)

    def save(self, folder: RunFolder, settings: Settings, **facts: Any) -> None:
        """Writes the vocabularies and config.yaml, which gets any further `facts` about the run."""
        for member in self.members:
            for role, voc in member.spec.vocs.items():
                voc.save(voc_path(folder, member.name, role))
        own = self.lead.spec.facts
        if self.lead.name:
            own = {key: {member.name: member.spec.facts[key] for member in self.members} for key in own}
        tags = {key: list(getattr(self.lead.spec, key)) for key in _TAG_FACTS}
        folder.write_config(self.resolve(settings), **own, **tags, **facts)

    def weight_names(self) -> list[str] | None:
        """Returns the names of all models' weights, unless only a user's class knows some."""
        names: list[str] = []
        for member in self.members:
            if (own := member.spec.weight_names()) is None:
                return None
            names += [member.prefix + name for name in own]
        return names

    @property
    def lead(self) -> Member:
        return self.members[0]

    def find(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)

    @cached_property
    def readings(self) -> list[Reading]:
        """The sides of the corpus. Models that read a column alike share that side."""
        distinct = {str(reading.key): reading for member in self.members for reading in member.readings}
        return sorted(distinct.values(), key=lambda reading: reading.column)

    def text_sides(self, member: Member) -> list[int]:
        keys = [reading.key for reading in self.readings]
        return [keys.index(reading.key) for reading in member.readings]

    @property
    def identity(self) -> dict[str, Any]:
        facts = {key: value for m in self.members for key, value in m.spec.identity(m.prefix).items()}
        directions = [f"{m.name} ({'dst2src' if m.is_reversed else 'src2dst'})" for m in self.members if m.name]
        return facts | {"set of models": ", ".join(sorted(directions)) or "a single one"}

    def read_weights(self, path: Path, partly: bool, parent: "Cast | None") -> Arrays:
        weights: Arrays = {}
        for member in self.members:
            before = parent and parent.find(member.name)
            own = member.spec.read_weights(path, member.prefix, partly, before.spec if before else None)
            weights |= {member.prefix + name: array for name, array in own.items()}
        return weights

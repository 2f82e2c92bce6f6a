"""The models of a run, the text that each one reads, and how a run folder holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.text_field import TextField
from ..data.voc import Voc, load_voc
from ..errors import UsageError
from ..settings import schema
from ..settings.model import ModelOptions, model_options
from ..settings.schema import setting
from ..settings.sources import require
from ..settings.training import Settings
from ..train.checkpoints import Arrays, read_label
from ..train.folder import RunFolder
from .gate_weights import starting_weights
from .spec import ModelSpec, TextSample

if TYPE_CHECKING:
    from ..data.selection import Selection

# These keys under `run` in config.yaml hold a value for each model, and a list for the whole run.
_MODEL_FACTS = ("typical_length", "length_ratios", "text_habits")
_TAG_FACTS = ("tags", "older_tags")
_SAMPLE_SIZE = 5000  # The habits of the training text are taken from about this many examples.


@dataclass(frozen=True)
class _StoredFacts:
    """The types of those keys. They are checked, as a folder may have been downloaded."""

    typical_length: int = setting(0, "See `ModelSpec`.", below=2**31)
    length_ratios: list[float] | None = setting(None, "See `TranslationSpec`.")
    text_habits: dict[str, Any] | None = setting(None, "See `TranslationSpec`.")
    tags: list[str] = setting([], "See `ModelSpec`.")
    older_tags: list[str] = setting([], "See `ModelSpec`.")


def voc_path(folder: RunFolder, model_name: str, role: str) -> Path:
    """Returns where a run folder keeps its copy of a vocabulary."""
    return folder.path / "vocabulary" / model_name / f"{role}.json"


def factor_roles(count: int) -> list[str]:
    """Returns the roles of the vocabularies of that many source factors."""
    return [f"factor-{number}" for number in range(1, count + 1)]


@dataclass(frozen=True)
class NamedModel[SpecType: ModelSpec]:
    """A model's spec, with its name and its options within a run."""

    name: str  # It is empty for the only model of a run without --models.
    spec: SpecType
    options: ModelOptions

    @property
    def prefix(self) -> str:
        """The prefix of this model's weight names; empty in a run with one model."""
        return f"{self.name}/" if self.name else ""

    @property
    def is_reversed(self) -> bool:
        """Whether it reads the corpus's target column, and writes its source column."""
        return self.options.translation_mode == "dst2src"

    def in_own_order[Column](self, columns: Sequence[Column]) -> list[Column]:
        """Returns the corpus's columns in the order in which this model takes them."""
        return list(reversed(columns) if self.is_reversed else columns)

    @property
    def text_fields(self) -> list[TextField]:
        """The spec's text fields, with their columns numbered as in the corpus."""
        if not self.is_reversed:
            return self.spec.text_fields
        return [replace(text_field, column=1 - text_field.column) for text_field in self.spec.text_fields]


@dataclass(frozen=True)
class ModelSet[SpecType: ModelSpec]:
    """The models that train together in a run, on the same batches. Most runs have only one."""

    models: Sequence[NamedModel[SpecType]]

    @staticmethod
    def from_settings(
        settings: Settings, spec_type: type[SpecType], tags: tuple[str, ...], older_tags: tuple[str, ...]
    ) -> ModelSet[SpecType]:
        """Makes the models that the settings describe, and reads the vocabularies that they name."""
        factor_paths = dict(zip(factor_roles(len(settings.feat_vocs)), settings.feat_vocs))
        models = []
        for name, options in model_options(vars(settings)).items():
            sources = list(zip(spec_type.ROLES, (options.inp_voc, options.out_voc), options.voc_flags))
            require(settings, *(flag for _, own_path, flag in sources if not own_path))
            paths = {role: own_path or getattr(settings, flag) for role, own_path, flag in sources}
            vocs = _load_vocs(paths | factor_paths)
            spec = spec_type.create(options.class_, options.hp, vocs, tags=tags, older_tags=older_tags)
            models.append(NamedModel(name, spec, options))
        return ModelSet(models)

    @staticmethod
    def load(folder: RunFolder, spec_type: type[SpecType]) -> ModelSet[SpecType]:
        """Reads the models of a run folder. It imports no class that the folder names; only building a model would."""
        values, about = folder.read_config()
        roles = [*spec_type.ROLES, *factor_roles(len(values.get("feat_vocs", ())))]
        models = []
        for name, options in model_options(values).items():
            if not spec_type.has_model(options.class_):
                raise UsageError(f"{folder} holds a model of kind {options.class_}, not {spec_type.DESCRIPTION}")
            vocs = _load_vocs({role: voc_path(folder, name, role) for role in roles})
            spec = spec_type.create(options.class_, spec_type.migrate_hp(options.hp), vocs, **_read_facts(about, name))
            models.append(NamedModel(name, spec, options))
        return ModelSet(models)

    @staticmethod
    def of_one(spec: SpecType) -> ModelSet[SpecType]:
        """Returns the set of a run without --models."""
        return ModelSet([NamedModel("", spec, ModelOptions())])

    def with_hp_of(self, settings: Settings) -> ModelSet[SpecType]:
        """Returns the same models with the hyperparameters that these settings give them."""
        models = []
        for model, options in zip(self.models, model_options(vars(settings)).values()):
            hp = model.spec.load_hp(options.class_, options.hp)
            models.append(NamedModel(model.name, replace(model.spec, hp=hp), options))
        return ModelSet(models)

    def with_text_habits(
        self,
        selections: Sequence[Selection],
        earlier_models: ModelSet[Any] | None,
        has_stand_ins: bool,
        languages: Sequence[str] = ("", ""),
    ) -> ModelSet[SpecType]:
        """Shows each spec a sample of its training text, whose columns are in these `languages`."""
        step = max(1, sum(len(selection.kept) for selection in selections) // _SAMPLE_SIZE)
        models = []
        for model in self.models:
            sides = self.text_sides(model)
            sources, targets = (_sample_of(selections, side, step) for side in (sides[0], sides[-1]))
            sample = TextSample(list(zip(sources, targets)), model.in_own_order(languages)[0], has_stand_ins)
            earlier = earlier_models.find(model.name) if earlier_models else None
            models.append(replace(model, spec=model.spec.with_text_habits(sample, earlier.spec if earlier else None)))
        return ModelSet(models)

    def resolve(self, settings: Settings) -> Settings:
        """Returns the settings with every hp filled in.

        Those that all models share go under `hp`, so that a fine-tuning run's `--hp` reaches them.
        """
        hps = {model.name: schema.dump(model.spec.hp) for model in self.models}
        first_hp = hps[self.first.name]
        shared = {key: value for key, value in first_hp.items() if all(hp[key] == value for hp in hps.values())}
        entries = {}
        for model in self.models:
            if model.name:
                own_hp = {key: value for key, value in hps[model.name].items() if key not in shared}
                entries[model.name] = (settings.models[model.name] or {}) | {"class": model.spec.kind, "hp": own_hp}
        return replace(settings, model=self.first.spec.kind, hp=shared, models=entries)

    def save(self, folder: RunFolder, settings: Settings, **run_facts: Any) -> None:
        """Writes the vocabularies and config.yaml, which also gets the `run_facts`."""
        self.save_vocabularies(folder)
        folder.write_config(self.resolve(settings), **self.facts, **run_facts)

    def save_vocabularies(self, folder: RunFolder) -> None:
        """Writes a copy of each model's vocabularies."""
        for model in self.models:
            for role, voc in model.spec.vocs.items():
                voc.save(voc_path(folder, model.name, role))

    @property
    def facts(self) -> dict[str, Any]:
        """What config.yaml keeps of the models' training text, under `run`."""
        facts = self.first.spec.facts
        if self.first.name:
            facts = {key: {model.name: model.spec.facts[key] for model in self.models} for key in facts}
        return facts | {key: list(getattr(self.first.spec, key)) for key in _TAG_FACTS}

    @property
    def first(self) -> NamedModel[SpecType]:
        """The model that is meant where none is named. Its dev scores pick the best weights."""
        return self.models[0]

    @property
    def writes_source(self) -> bool:
        """Whether some model has the corpus's source as its target."""
        return any(model.is_reversed for model in self.models)

    def find(self, name: str) -> NamedModel[SpecType] | None:
        """Returns the model of that name, if there is one."""
        return next((model for model in self.models if model.name == name), None)

    @cached_property
    def text_fields(self) -> list[TextField]:
        """The field of each side of the corpus. Models that encode a column alike share that side."""
        distinct = {str(field.key): field for model in self.models for field in model.text_fields}
        return sorted(distinct.values(), key=lambda field: field.column)

    def text_sides(self, model: NamedModel[SpecType]) -> list[int]:
        """Returns the side of the corpus for each of a model's text fields."""
        keys = [field.key for field in self.text_fields]
        return [keys.index(field.key) for field in model.text_fields]

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint must have been made for in order to fit these models."""
        facts: dict[str, Any] = {}
        directions = []
        for model in self.models:
            facts |= model.spec.identity(model.prefix)
            if model.name:
                directions.append(f"{model.name} ({'dst2src' if model.is_reversed else 'src2dst'})")
        return facts | {"set of models": ", ".join(sorted(directions)) or "a single one"}

    def weight_names(self) -> list[str] | None:
        """Returns the names of all models' weights, or None if only building them can tell."""
        names: list[str] = []
        for model in self.models:
            if (own_names := model.spec.weight_names()) is None:
                return None
            names += [model.prefix + name for name in own_names]
        return names

    @property
    def gate_names(self) -> list[str]:
        """The names of the weights that hold the learnt gates of all models' heads."""
        return [model.prefix + name for model in self.models for name in model.spec.hp.gate_names]

    def read_weights(self, path: Path, partly: bool, parent: ModelSet[Any] | None) -> Arrays:
        """Reads all models' starting weights, as `ModelSpec.read_weights` does for one."""
        weights: Arrays = {}
        for model in self.models:
            earlier = parent.find(model.name) if parent else None
            parent_spec = earlier.spec if earlier else None
            own = model.spec.read_weights(path, model.prefix, partly, parent_spec, any_gates=True)
            labelled = read_label(path).get("identity", {}).get(f"{model.prefix}hp alive_heads", {})
            alive = parent_spec.hp.alive_heads if parent_spec else labelled
            own = starting_weights(own, alive, model.spec.hp, is_parent=earlier is not None)
            weights |= {model.prefix + name: array for name, array in own.items()}
        return weights


def _read_facts(about: Mapping[str, Any], model_name: str) -> dict[str, Any]:
    """Returns what config.yaml keeps of one model's training text, as keywords of `ModelSpec.create`."""
    facts = schema.subset(_StoredFacts, about)
    for key in _MODEL_FACTS if model_name else ():
        if key in facts:
            facts[key] = schema.entry(facts[key], "run", key).get(model_name)
    checked = schema.check(_StoredFacts, facts, "stored fact")
    return {key: tuple(value) if key in _TAG_FACTS else value for key, value in checked.items()}


def _sample_of(selections: Sequence[Selection], side: int, step: int) -> list[list[int]]:
    """Returns the ids of one side of every `step`-th example, without any corpus tag."""
    sample = []
    for selection in selections:
        corpus = selection.corpus
        tag_length = len(corpus.source.text_fields[side].tag)
        sample += [ids[tag_length:] for ids in corpus.sides[side].take(selection.kept[::step]).tolist()]
    return sample


def _load_vocs(paths: Mapping[str, str | Path]) -> dict[str, Voc]:
    return {role: load_voc(path) for role, path in paths.items()}

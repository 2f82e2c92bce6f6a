"""A model's specification: everything about it but its weights. This needs no TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..console import log
from ..data.text_field import TextField
from ..data.voc import UNK, Voc
from ..errors import UsageError
from ..plugins import is_users_class
from ..settings import schema
from ..settings.model import Architecture, ModelHp
from ..settings.original import MODEL_ALIASES
from ..train.checkpoints import Arrays, check_identity, read_arrays


class TextSample(NamedTuple):
    """Some of a model's training examples, and what the run's settings say of them."""

    ids: Sequence[tuple[list[int], list[int]]]  # Each has the ids of the model's first side and of its last.
    language: str  # This is the first side's, or empty if it is not known.
    has_stand_ins: bool  # Training puts stand-ins into the examples.


@dataclass(frozen=True)
class ModelSpec(ABC):
    """A model's kind, hyperparameters and vocabularies, and what it has to remember of its training text."""

    DESCRIPTION: ClassVar[str]  # Messages call it this, as in "a translation model".
    MODELS: ClassVar[Mapping[str, Mapping[str, Any]]]  # The values of --model, each with its own default hp.
    TAKES_USERS_CLASSES: ClassVar[bool] = False
    HP: ClassVar[type[ModelHp]]
    INFERENCE_HP: ClassVar[tuple[str, ...]] = ()  # These do not affect training, and a command's flags override them.
    ROLES: ClassVar[tuple[str, ...]]  # The names of its columns of text, and so of their vocabularies.

    kind: str  # A key of MODELS, or a user's class.
    hp: ModelHp
    vocs: Mapping[str, Voc]  # By role. The factors' roles are factor-1 and so on.
    typical_length: int = 0  # 99% of the training sources had at most this many tokens.
    tags: tuple[str, ...] = ("",)  # The tags of the training corpora; a corpus without one gives "".
    older_tags: tuple[str, ...] = ()  # The tags that only its earlier training text had.

    @classmethod
    def has_model(cls, name: str) -> bool:
        """Tells whether a value of `--model` is a model of this type."""
        return cls.TAKES_USERS_CLASSES if is_users_class(name) else _unalias(name)[0] in cls.MODELS

    @classmethod
    def load_hp(cls, name: str, hp: Mapping[str, Any]) -> ModelHp:
        """Checks the hyperparameters of the model `name`, and fills in its defaults."""
        kind, alias_defaults = _unalias(name)
        return schema.load(cls.HP, {**cls.MODELS.get(kind, {}), **alias_defaults, **hp}, "hp")

    @classmethod
    def create(cls, name: str, hp: Mapping[str, Any], vocs: Mapping[str, Voc], **facts: Any) -> Self:
        """Makes the spec of the model `name`. The `facts` about its training text are this class's other fields."""
        return cls(_unalias(name)[0], cls.load_hp(name, hp), vocs, **facts)

    @classmethod
    def migrate_hp(cls, stored: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns a run folder's hyperparameters in a form that this release accepts."""
        return stored

    @property
    @abstractmethod
    def text_fields(self) -> list[TextField]:
        """How its columns of text become ids, in the order in which the network takes them."""

    @property
    @abstractmethod
    def tables(self) -> dict[str, Voc]:
        """The names of the weights that may have a row for each token, with those tokens' vocabulary."""

    def weight_names(self) -> list[str] | None:
        """Returns the names that the network's weights will have, or None if only building it can tell."""
        return None

    def with_length_ratios(self, usual: Sequence[Sequence[float]], earlier: ModelSpec | None) -> Self:
        """Returns the spec for corpora with these `usual` [corpora, 2] bounds on target over source length."""
        return self

    def with_text_habits(self, sample: TextSample, earlier: ModelSpec | None) -> Self:
        """Returns the spec for training text of which this is a `sample`."""
        return self

    def with_concealed_habits(self) -> Self:
        """Returns the spec with hashes for any words of the training text that its habits list."""
        return self

    @property
    def facts(self) -> dict[str, Any]:
        """What the run folder keeps of this model's training text, as keywords of `create`."""
        return {"typical_length": self.typical_length}

    @property
    def ties_unrelated_tokens(self) -> bool:
        """Whether one embedding table serves two different vocabularies."""
        return self.hp.share_emb and any(self.vocs[role].tokens != self.vocs["source"].tokens for role in self.ROLES)

    def identity(self, prefix: str = "") -> dict[str, Any]:
        """Returns what weights must have been made for in order to fit. Checkpoints carry it."""
        facts: dict[str, Any] = {"model": "your own class" if is_users_class(self.kind) else self.kind}
        facts |= {f"{role} vocabulary": voc.fingerprint for role, voc in self.vocs.items()}
        facts |= {f"hp {name}": getattr(self.hp, name) for name in schema.fields(Architecture)}
        return {prefix + key: value for key, value in facts.items()}

    def read_weights(
        self, path: Path, prefix: str = "", partly: bool = False, parent: Self | None = None, any_gates: bool = False
    ) -> Arrays:
        """Reads the weights whose names start with `prefix`, and returns them without it.

        If they are those of a `parent` with other vocabularies, the rows of its tables are carried over by token.
        With `partly`, another model's file will do, and its tables are left out if they are for other tokens.
        With `any_gates`, the file's model may have other gates on its heads than this one.
        """
        arrays, label = read_arrays(path)
        arrays = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        identity = self.identity(prefix)
        stored = label.get("identity", {})
        new_vocs = [key for key, value in identity.items() if "vocabulary" in key and stored.get(key, value) != value]
        if not partly:
            may_differ = set(new_vocs if parent else ())
            if any_gates:
                may_differ |= {f"{prefix}hp concrete_heads", f"{prefix}hp alive_heads"}
            must_match = {key: identity[key] for key in identity if key not in may_differ}
            advice = "or in training, give --pre-init-partial to take the weights that fit"
            check_identity(label, must_match, path, advice)
        if not new_vocs:
            return arrays
        if parent:
            return arrays | self._carry_rows_over(arrays, parent)
        return {name: array for name, array in arrays.items() if name not in self.tables}

    def _carry_rows_over(self, arrays: Arrays, parent: Self) -> Arrays:
        """A new token starts from the mean of the old rows, so that it is neither likely nor ruled out."""
        if self.ties_unrelated_tokens or parent.ties_unrelated_tokens:
            raise UsageError("with share_emb, rows are carried over only between joint vocabularies; give both anew")
        carried = {}
        for name in sorted(self.tables.keys() & parent.tables.keys() & arrays.keys()):
            old_rows = parent.tables[name].ids_of(self.tables[name])
            is_new = (old_rows == UNK) & (np.arange(len(old_rows)) != UNK)
            carried[name] = arrays[name][old_rows]
            carried[name][is_new] = arrays[name].mean(axis=0)
            log.info("%s: %d rows carried over, %d new", name, np.sum(~is_new), np.sum(is_new))
        return carried


def _unalias(name: str) -> tuple[str, Mapping[str, Any]]:
    return MODEL_ALIASES.get(name, (name, {}))

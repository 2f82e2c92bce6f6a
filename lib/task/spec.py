"""What a model is, apart from its weights: all that a run needs to know of its task. This needs no TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from ..console import log
from ..data.examples import Examples
from ..data.reading import Reading
from ..data.selection import Filters, Selection
from ..data.voc import UNK, Voc
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..hardware import Hardware
from ..settings import schema
from ..settings.model import Architecture, ModelHp
from ..settings.training import Settings
from ..train.checkpoints import Arrays, check_identity, read_arrays
from ..train.evalset import EvalSet
from ..train.tickers.dev import Measure

if TYPE_CHECKING:
    from ..layers.model import Model


class EvalText(NamedTuple):
    """A dev or test set, before any model has read it."""

    name: str
    lines: list[list[str]]  # Of each column.
    files: Sequence[str]  # Their names, for errors.
    tag: str = ""
    classes: str = ""  # A file.


class Measures(NamedTuple):
    loss: Measure
    translation: Measure | None = None


@dataclass(frozen=True)
class Spec(ABC):
    HP: ClassVar[type[ModelHp]]
    ROLES: ClassVar[tuple[str, ...]]  # Of its columns of text, and so of their vocabularies.
    SCORES: ClassVar[tuple[str, ...]]  # That come with the loss.
    TRANSLATES: ClassVar[bool]

    kind: str  # A short name, or a user's class.
    hp: ModelHp
    vocs: Mapping[str, Voc]  # By role; factors are factor-1 and so on.
    typical_length: int = 0  # Of the training sources, in tokens.
    tags: tuple[str, ...] = ("",)  # Of the training corpora.
    older_tags: tuple[str, ...] = ()  # Of those that it was trained on before.

    @abstractmethod
    def check(self, s: Settings) -> None:
        """Refuses the files and settings that it lacks, or has no use for."""

    @property
    @abstractmethod
    def readings(self) -> list[Reading]:
        """How it reads its columns of text."""

    @property
    @abstractmethod
    def tables(self) -> dict[str, Voc]:
        """The weights that may have a row for each token, with the tokens' vocabulary."""

    @abstractmethod
    def weight_names(self) -> list[str] | None:
        """Returns the names of the weights that `build` makes, unless only a user's class knows them."""

    @abstractmethod
    def build(self, seed: int = 0, prefix: str = "") -> "Model":
        """With new weights, whose names start with `prefix`."""

    @abstractmethod
    def eval_set(self, text: EvalText) -> EvalSet:
        """A dev or test set, encoded."""

    @abstractmethod
    def measures(self, model: Any, hardware: Hardware, ranks: Ranks, settings: Settings) -> Measures:
        """What scores `model` on dev and test sets."""

    @abstractmethod
    def filters(self, usual: Filters) -> Filters:
        """Which lines it trains on, given those that the settings ask for."""

    @abstractmethod
    def examples(self, selection: Selection) -> Examples:
        """What it makes of those lines."""

    @abstractmethod
    def model_sides(self, text_sides: Sequence[int]) -> Sequence[int]:
        """The places of the model's sides in those examples, given the places of its readings."""

    def with_length_ratios(self, usual: Sequence[Sequence[float]], earlier: Self | None) -> Self:
        """Returns the spec for corpora with these `usual` bounds on a target's length over its source's."""
        return self

    @property
    def facts(self) -> dict[str, Any]:
        """What the run folder keeps of the training text for this model, as keywords of its constructor."""
        return {"typical_length": self.typical_length}

    @property
    def ties_unrelated_tokens(self) -> bool:
        return self.hp.share_emb and any(self.vocs[role].tokens != self.vocs["source"].tokens for role in self.ROLES)

    def identity(self, prefix: str = "") -> dict[str, Any]:
        """What weights are made for. Checkpoints carry it."""
        facts: dict[str, Any] = {"model": "your own class" if "." in self.kind else self.kind}
        facts |= {f"{role} vocabulary": voc.fingerprint for role, voc in self.vocs.items()}
        facts |= {f"hp {name}": getattr(self.hp, name) for name in schema.fields(Architecture)}
        return {prefix + key: value for key, value in facts.items()}

    def read_weights(self, path: Path, prefix: str = "", partly: bool = False, parent: Self | None = None) -> Arrays:
        """Those under `prefix`, without it. They are `parent`'s, if that is given, and rows are carried over by token.

        If `partly`, another model's will do, less any rows for other tokens.
        """
        arrays, label = read_arrays(path)
        arrays = {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
        identity, stored = self.identity(prefix), label.get("identity", {})
        changed = [key for key, value in identity.items() if "vocabulary" in key and stored.get(key, value) != value]
        if not partly:
            fixed = {key: identity[key] for key in identity if not (parent and key in changed)}
            check_identity(label, fixed, path, "or in training, give --pre-init-partial to take the weights that fit")
        if changed and parent:
            return arrays | self._carried(arrays, parent)
        return {name: x for name, x in arrays.items() if not (changed and name in self.tables)}

    def _carried(self, arrays: Arrays, parent: Self) -> Arrays:
        """A new token starts from the mean of the old rows, so that it is neither likely nor ruled out."""
        if any(spec.ties_unrelated_tokens for spec in (self, parent)):
            raise UsageError("with share_emb, rows are carried over only between joint vocabularies; give both anew")
        carried = {}
        for name in sorted(self.tables.keys() & parent.tables.keys() & arrays.keys()):
            old, rows = arrays[name], parent.tables[name].ids_of(self.tables[name])
            is_new = (rows == UNK) & (np.arange(len(rows)) != UNK)
            carried[name] = old[rows]
            carried[name][is_new] = old.mean(axis=0)
            log.info("%s: %d rows carried over, %d new", name, np.sum(~is_new), np.sum(is_new))
        return carried

"""A translation model's spec."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from ...data.stand_ins import STAND_INS
from ...data.text_field import TextField, tagged
from ...data.voc import Voc
from ...errors import UsageError, unknown
from ...settings import schema
from ...train.checkpoints import Arrays
from ..spec import ModelSpec, TextSample
from ..weight_names import dense_names, output_names, stack_names
from . import original_weights
from .hp import MAX_OUTPUT_TOKENS, LengthRatios, SearchSettings, TranslationHp
from .text.habits import TextHabits


@dataclass(frozen=True)
class TranslationSpec(ModelSpec):
    """A translation model reads a source with any factors, and writes a target. Users' model classes get this."""

    DESCRIPTION = "a translation model"
    MODELS: ClassVar[dict[str, dict[str, Any]]] = {"transformer": {}, "pointer_generator": {"replace": True}}
    TAKES_USERS_CLASSES = True
    HP = TranslationHp
    INFERENCE_HP = tuple(schema.fields(SearchSettings))
    ROLES = ("source", "target")

    hp: TranslationHp
    length_ratios: Sequence[float] | None = None  # The `LengthRatios`, if they were taken from training pairs.
    text_habits: Mapping[str, Any] | None = None  # The `TextHabits` as plain values, likewise.

    def __post_init__(self) -> None:
        ratios = LengthRatios.between(self.source.kind, self.target.kind)
        if self.length_ratios:
            if len(self.length_ratios) != 2 or not all(0 <= x <= MAX_OUTPUT_TOKENS for x in self.length_ratios):
                raise UsageError(f"the stored length_ratios must be two numbers from 0 to {MAX_OUTPUT_TOKENS}")
            ratios = LengthRatios(*self.length_ratios)
        object.__setattr__(self, "hp", replace(self.hp, length_ratios=ratios))
        if self.factors and any(voc.kind != "word" for voc in (self.source, *self.factors)):
            raise UsageError("with --feat-vocs, they and --ivoc must be of --type word; split subwords beforehand")
        has_own_subwords = self.target.kind not in ("word", "char") and self.source.tokens != self.target.tokens
        if self.kind == "pointer_generator" and has_own_subwords:
            raise UsageError("a pointer cannot copy between different subword vocabularies; make a joint one")

    @classmethod
    def migrate_hp(cls, stored: Mapping[str, Any]) -> Mapping[str, Any]:
        """Lowers a stored max_len or min_len that is over the limit, so that the folder still opens."""
        limits = {name: stored[name] for name in ("max_len", "min_len") if isinstance(stored.get(name), int)}
        return {**stored, **{name: min(limit, MAX_OUTPUT_TOKENS) for name, limit in limits.items()}}

    @property
    def source(self) -> Voc:
        """The vocabulary of the text that the model reads."""
        return self.vocs["source"]

    @property
    def target(self) -> Voc:
        """The vocabulary of the text that the model writes."""
        return self.vocs["target"]

    @property
    def factors(self) -> list[Voc]:
        """The vocabularies of the source's factors, such as its parts of speech."""
        return [voc for role, voc in self.vocs.items() if role not in self.ROLES]

    @property
    def text_fields(self) -> list[TextField]:
        """The fields of the source's words, of its factors, and of the target."""
        source_vocs = [self.source, *self.factors]
        source_fields = [TextField(0, voc, index, len(source_vocs)) for index, voc in enumerate(source_vocs)]
        return [*source_fields, TextField(1, self.target)]

    def text_fields_for(self, tag: str, flag: str = "tag") -> list[TextField]:
        """Returns the fields for text that gets the corpus `tag`, which the user gives as `flag`.

        If all training text had the same tag, that need not be given.
        """
        if not tag and len(self.tags) == 1:
            tag = self.tags[0]
        if not tag and tag not in self.tags:
            raise UsageError(f"all training text had a tag, so give --{flag}: one of {', '.join(self.tags)}")
        known_tags = self.tags + self.older_tags
        if tag not in known_tags:
            raise unknown(f"{flag} (no training corpus had it):", tag, filter(None, known_tags))
        return tagged(self.text_fields, tag)

    @property
    def tables(self) -> dict[str, Voc]:
        """The weights that may have a row for each token. A shared table has the larger vocabulary."""
        tables = dict.fromkeys(("decoder/embedding/table", "output/table", "output/bias"), self.target)
        tables["encoder/embedding/table"] = self.source
        tables["embedding/table"] = max(self.target, self.source, key=len)
        return tables | {f"encoder/factor-{number}/table": voc for number, voc in enumerate(self.factors, 1)}

    def read_weights(
        self, path: Path, prefix: str = "", partly: bool = False, parent: Self | None = None, any_gates: bool = False
    ) -> Arrays:
        """Reads a file of our weights or of the original's, and returns them under our names."""
        arrays = super().read_weights(path, prefix, partly, parent, any_gates)
        return original_weights.convert(arrays, self.hp) if original_weights.is_original(arrays) else arrays

    def with_length_ratios(self, usual: Sequence[Sequence[float]], earlier: ModelSpec | None) -> Self:
        """Returns the spec whose length limits admit each corpus's usual pairs, and all that the `earlier` one did."""
        all_ratios = [LengthRatios.around(*bounds) for bounds in usual]
        if isinstance(earlier, TranslationSpec):
            all_ratios.append(earlier.hp.length_ratios)
        least = min(ratios.least for ratios in all_ratios)
        most = max(ratios.most for ratios in all_ratios)
        return replace(self, length_ratios=[least, most])

    @property
    def takes_raw_text(self) -> bool:
        """Whether both vocabularies are of subwords, so that it was trained on text as people write it."""
        return all(voc.kind not in ("word", "char") for voc in (self.source, self.target))

    @property
    def habits(self) -> TextHabits:
        """What is known of its training text."""
        return TextHabits.of(self.text_habits, self.source)

    def with_text_habits(self, sample: TextSample, earlier: ModelSpec | None) -> Self:
        """Returns the spec that knows the habits of its training text, and of any `earlier` text."""
        if not self.takes_raw_text:
            return self
        pairs = [(self.source.decode(source), self.target.decode(target)) for source, target in sample.ids]
        has_stand_ins = sample.has_stand_ins and set(STAND_INS) <= set(self.source.tokens) & set(self.target.tokens)
        habits = TextHabits.learn(pairs, self.source, sample.language, has_stand_ins)
        if isinstance(earlier, TranslationSpec):
            habits = habits.after(earlier.habits)
        return replace(self, text_habits=schema.dump(habits))

    def with_concealed_habits(self) -> Self:
        """Returns the spec whose habits recognise the same words and spans, but by their hashes."""
        return replace(self, text_habits=schema.dump(self.habits.concealed())) if self.text_habits else self

    @property
    def facts(self) -> dict[str, Any]:
        """The run folder also keeps the length ratios and the text's habits."""
        return super().facts | {"length_ratios": list(self.hp.length_ratios), "text_habits": self.text_habits}

    def weight_names(self) -> list[str] | None:
        """Returns the names that the network's weights will have, or None for a user's class."""
        if self.kind not in self.MODELS:
            return None
        hp = self.hp
        names = ["embedding/table"] if hp.share_emb else ["encoder/embedding/table", "decoder/embedding/table"]
        names += [f"encoder/factor-{number}/table" for number, _ in enumerate(self.factors, 1)]
        names += stack_names("encoder", hp, hp.num_layers_enc, has_source=False)
        names += stack_names("decoder", hp, hp.num_layers_dec, has_source=True)
        names += output_names(hp)
        names += hp.gate_names
        if self.kind == "pointer_generator":
            names += dense_names("gate", has_bias=True)
        return names

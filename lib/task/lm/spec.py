"""A language model's hyperparameters and spec."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ...data.text_field import TextField
from ...data.voc import Voc
from ...errors import UsageError
from ...settings.model import ModelHp
from ...settings.schema import setting
from ...train.evalset import MAX_SCORED_TOKENS
from ..spec import ModelSpec
from ..weight_names import output_names, stack_names


@dataclass(frozen=True)
class WindowSettings:
    """These settings cut a long sequence into the windows that a language model reads."""

    TITLE: ClassVar[str] = "Windows: for --model lm, in place of the search's settings"
    STORED_IN_RUN: ClassVar[bool] = True  # So --help shows none of these defaults.

    window: int = setting(256, "The most tokens that are read at a time.", least=1, below=MAX_SCORED_TOKENS + 1)
    stride: int = setting(0, "A long sequence's windows start this far apart, if not three quarters of window.")


@dataclass(frozen=True)
class LanguageModelHp(WindowSettings, ModelHp):
    """A language model's hyperparameters are the Transformer's and those of its windows."""

    ATTENTION_TYPES = ("dec-self",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stride > self.window:
            raise UsageError(f"stride ({self.stride}) must not exceed window ({self.window}), or tokens are missed")

    @property
    def window_and_stride(self) -> tuple[int, int]:
        """The windows' size and the distance between their starts, with its default filled in."""
        return self.window, self.stride or self.window - self.window // 4


@dataclass(frozen=True)
class LanguageModelSpec(ModelSpec):
    """A language model reads one column of text, which the settings call its source."""

    DESCRIPTION = "a language model"
    MODELS: ClassVar[dict[str, dict[str, Any]]] = {"lm": {}}
    HP = LanguageModelHp
    ROLES = ("source",)

    hp: LanguageModelHp

    def __post_init__(self) -> None:
        if len(self.vocs) > 1 or any(self.tags):
            raise UsageError("a language model takes neither --feat-vocs nor corpus tags")

    @property
    def voc(self) -> Voc:
        """The model's only vocabulary."""
        return self.vocs["source"]

    @property
    def text_fields(self) -> list[TextField]:
        """The one field, which holds the whole line."""
        return [TextField(0, self.voc)]

    @property
    def tables(self) -> dict[str, Voc]:
        """The weights that may have a row for each token."""
        return dict.fromkeys(("embedding/table", "output/table", "output/bias"), self.voc)

    def weight_names(self) -> list[str]:
        """Returns the names that the network's weights will have."""
        decoder = stack_names("decoder", self.hp, self.hp.num_layers_dec, has_source=False)
        return ["embedding/table", *decoder, *output_names(self.hp), *self.hp.gate_names]

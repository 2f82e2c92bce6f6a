"""The flags of `nmt import` and `nmt export`, and what a format's file provides for them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ....settings.schema import setting
from ....train.checkpoints import Arrays
from ...loading import LoadedWeights, WeightsChoice
from ..hp import SearchSettings
from ..spec import TranslationSpec


@dataclass(frozen=True)
class ImportSettings:
    """`nmt import` takes these flags."""

    format: Literal["tf1", "marian"] = setting(
        "tf1", "tf1 is the original nmt.py; marian is OPUS-MT from Hugging Face."
    )
    folder: str = setting("", "The run folder to make.")
    weights: str = setting("", "tf1: the model's .npz file. marian: its name on Hugging Face, or its folder.")
    ivoc: str = setting("", "tf1: source vocabulary.")
    ovoc: str = setting("", "tf1: target vocabulary.")
    hp: dict[str, Any] = setting({}, "tf1: the hyperparameters that it was trained with. marian: changes to its own.")
    model: str = setting("transformer", "tf1: the class that it was trained with; this sets the default res_steps.")
    typical_length: int = setting(100, "Lines over twice this many tokens are translated in pieces.", least=1)


@dataclass(frozen=True)
class ExportSettings(SearchSettings, WeightsChoice):
    """`nmt export` takes these flags. Search settings that are not given are the run's own."""

    format: Literal["tickmt", "ctranslate2", "savedmodel"] | None = setting(
        None, "What to write; tickmt is a package for translating and fine-tuning."
    )
    output: str = setting("", "The folder to make.")
    int8: bool = setting(False, "ctranslate2: store 8-bit weights.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "savedmodel: type of the arithmetic; auto is float32, which suits any server."
    )


class Importer(NamedTuple):
    """How one format is imported."""

    check: Callable[[ImportSettings], None]  # It refuses flags that are missing, or that the format has no use for.
    read: Callable[[ImportSettings], tuple[TranslationSpec, Arrays]]  # It gives the weights under our names.
    fine_tuning: dict[str, Any]  # The settings that `nmt train --init-from` inherits from the new folder.


class Exporter(NamedTuple):
    """How one format is exported."""

    check: Callable[[ExportSettings], None]  # It refuses flags that the format has no use for.
    write: Callable[[LoadedWeights[TranslationSpec], Path, ExportSettings], None]  # It fills a new folder.

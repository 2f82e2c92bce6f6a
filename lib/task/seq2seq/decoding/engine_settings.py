"""The flags that choose what runs a translation model's search."""

from dataclasses import dataclass
from typing import Literal

from ....settings.schema import setting
from ...loading import InferenceSettings


@dataclass(frozen=True)
class EngineSettings(InferenceSettings):
    """These flags choose the engine. What they leave open, the model's folder decides."""

    engine: Literal["tensorflow", "ctranslate2"] | None = setting(
        None, "What translates, if not tensorflow, or for its own exports ctranslate2, which is an extra."
    )
    int8: bool | None = setting(None, "With ctranslate2: 8-bit weights and arithmetic. An export has its own default.")
    shortlist: bool = setting(True, "Choose among the likely tokens that an export's vmap.txt lists, if it has one.")

"""Defines the settings that vary the training pairs afresh in each epoch."""

from dataclasses import dataclass
from typing import ClassVar

from .schema import setting


@dataclass(frozen=True)
class AugmentationSettings:
    """Each of these is the share of the pairs, or of the tokens, that get one kind of change in an epoch.

    A pair gets one kind at most, so the shares of the pairs may add up to 1 at most.
    """

    TITLE: ClassVar[str] = "Augmentation"

    augment_stand_ins: float = setting(0.0, "Share of pairs that get stand-ins for protected spans.", below=1)
    augment_names: float = setting(0.0, "Share of pairs that get a made-up name on both sides.", below=1)
    augment_casing: float = setting(0.0, "Share of pairs whose source is cased differently.", below=1)
    augment_typos: float = setting(0.0, "Share of pairs whose source gets typos.", below=1)
    augment_final_stops: float = setting(0.0, "Share of pairs that lose their final stops.", below=1)
    augment_single_words: float = setting(0.0, "Share of pairs cut down to a word or phrase.", below=1)
    subword_dropout: float = setting(0.0, "Share of the other pairs' subwords that are split in two.", below=1)

"""Defines the settings that vary the training pairs afresh in each epoch."""

from dataclasses import dataclass
from typing import ClassVar

from .schema import setting


@dataclass(frozen=True)
class AugmentationSettings:
    """Each of these is the share of the pairs, or of the tokens, that get one kind of change in an epoch."""

    TITLE: ClassVar[str] = "Augmentation"

    augment_stand_ins: float = setting(0.0, "Share of pairs that get stand-ins for protected spans.", below=1)
    subword_dropout: float = setting(0.0, "Share of subwords that are split in two.", below=1)

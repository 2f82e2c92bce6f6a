"""The flags that `nmt distill` has beside those of `nmt train`, and those of the latter that it refuses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import UsageError
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require
from ...settings.training import Settings

_REFUSED = {
    **dict.fromkeys(("ivoc", "ovoc", "feat_vocs"), "the student has its teacher's vocabularies"),
    **dict.fromkeys(("model", "models"), "the student is one plain Transformer"),
    **dict.fromkeys(
        ("init_from", "pre_init_model_checkpoint", "pre_init_state_checkpoint", "pre_init_partial"),
        "the student starts from its teacher",
    ),
    "config": "the student's recipe follows from its teacher, and flags override it",
}


@dataclass(frozen=True)
class DistillFlags:
    """These flags name the teacher, and the further text that it translates."""

    teacher: list[str] = setting([], "A run folder, a package or hf://OWNER/NAME. Repeat it for an ensemble.")
    mono: list[str] = setting([], "More text in the source language, a sentence a line. It can be repeated.")
    teacher_beam_size: int = setting(
        0, "The teacher's beam for the training text, if not its own or what the budget allows.", below=1025
    )


def split_flags(flags: Mapping[str, Any]) -> tuple[DistillFlags, dict[str, Any]]:
    """Checks the flags, and returns those of distilling and those for the student's training."""
    checked = schema.check(schema.union([DistillFlags, Settings]), flags)
    own = DistillFlags(**schema.subset(DistillFlags, checked))
    training = schema.subset(Settings, checked)
    require(own, "teacher")
    if not training.get("folder"):
        raise UsageError("missing --folder")
    for name, reason in _REFUSED.items():
        if name in training:
            raise UsageError(f"{reason}; remove --{schema.dashed(name)}")
    return own, training

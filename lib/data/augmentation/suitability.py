"""Tells which kinds of augmentation a run's models and vocabularies allow, and refuses the others."""

from collections.abc import Sequence

from ...errors import UsageError
from ...settings import schema
from ...settings.augmentation import AugmentationSettings
from ..text_field import TextField
from ..voc import SubwordVoc

_SETTINGS = tuple(schema.fields(AugmentationSettings))
_SHARES_OF_PAIRS = tuple(name for name in _SETTINGS if name != "subword_dropout")
_SOURCE_NOISE = ("augment_casing", "augment_typos")


def obstacles(text_fields: Sequence[TextField], writes_source: bool = False) -> dict[str, str]:
    """Returns the settings that cannot take effect, each with the reason.

    The `text_fields` are those of all the run's models. `writes_source` tells if one of them is reversed.
    """
    vocs = [text_field.voc for text_field in text_fields]
    if len(vocs) < 2:
        return dict.fromkeys(_SETTINGS, "needs pairs, and a language model has none")
    if len(vocs) > 2:
        return dict.fromkeys(_SETTINGS, "needs one vocabulary for each side, so no factors, and the same in all models")
    if not all(isinstance(voc, SubwordVoc) for voc in vocs):
        return dict.fromkeys(_SETTINGS, "needs vocabularies from nmt mkvoc --type bpe or unigram, on both sides")
    found = dict.fromkeys(_SOURCE_NOISE, "would teach the dst2src model to write such text") if writes_source else {}
    if not all(isinstance(voc, SubwordVoc) and voc.stand_in_ids for voc in vocs):
        found["augment_stand_ins"] = "needs vocabularies from nmt mkvoc --stand-ins"
    return found


def refuse_unsuitable(settings: AugmentationSettings, text_fields: Sequence[TextField], writes_source: bool) -> None:
    """Refuses a setting that has one of the `obstacles`, and shares that ask for more pairs than there are."""
    for name, reason in obstacles(text_fields, writes_source).items():
        if getattr(settings, name):
            raise UsageError(f"--{schema.dashed(name)} {reason}; change that, or give --{schema.dashed(name)} 0")
    total = round(sum(getattr(settings, name) for name in _SHARES_OF_PAIRS), 9)
    if total > 1:
        raise UsageError(f"the --augment-... shares add up to {total:g}; a pair gets one change, so 1 is the most")

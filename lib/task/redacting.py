"""Takes out of a model's spec what an export must not give away: paths, and text from the training pairs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.voc import SPECIALS, MarianVoc, SubwordVoc, Voc
from ..errors import UsageError
from ..plugins import is_users_class
from .spec import ModelSpec

# SentencePiece's trainer can note its files, and sample sentences, in these fields of a model. Encoding reads none.
_PRIVATE_FIELDS = {"input", "model_prefix", "seed_sentencepieces_file", "normalization_rule_tsv", "self_test_data"}


def without_training_text[SpecType: ModelSpec](spec: SpecType) -> SpecType:
    """Returns a spec that translates alike, and shows no more of the training text than its vocabularies' tokens."""
    vocs = {role: _without_trainers_notes(voc) for role, voc in spec.vocs.items()}
    return replace(spec, vocs=vocs).with_concealed_habits()


def without_paths[SpecType: ModelSpec](spec: SpecType) -> SpecType:
    """Returns the spec with only the file's name of a user's class. Values for such a class may name no path."""
    if not is_users_class(spec.kind):
        return replace(spec, hp=replace(spec.hp, custom={}))
    for text in _texts_in(spec.hp.custom):
        if text.startswith(("/", "~", "./", "../")) or ("/" in text and Path(text).suffix):
            raise UsageError(f"hp custom holds the path {text}, which a package must not; take it out of config.yaml")
    return replace(spec, kind=Path(spec.kind).name)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)


def _without_trainers_notes(voc: Voc) -> Voc:
    if not isinstance(voc, SubwordVoc | MarianVoc):
        return voc
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(voc.model)
    model.DiscardUnknownFields()  # An older trainer's sample sentences may be among them.
    for part in (model, model.trainer_spec, model.normalizer_spec, model.denormalizer_spec):
        for name in _PRIVATE_FIELDS.intersection(field.name for field, _ in part.ListFields()):
            part.ClearField(name)
    if isinstance(voc, MarianVoc):
        return MarianVoc(model.SerializeToString(), voc.tokens[len(SPECIALS) :], voc.special_ids)
    return SubwordVoc(voc.kind, model.SerializeToString())

"""Builds the network that a translation model's spec describes."""

from ....layers.weights import Scope
from ....plugins import user_class
from ...loading import LoadedWeights
from ..spec import TranslationSpec
from .pointer_generator import PointerGenerator
from .transformer import Transformer

_CLASSES = {"transformer": Transformer, "pointer_generator": PointerGenerator}


def build_network(spec: TranslationSpec, seed: int = 0, prefix: str = "") -> Transformer:
    """Builds the network with new weights, whose names start with `prefix`. This imports a user's class."""
    network_class = _CLASSES.get(spec.kind) or user_class(spec.kind, Transformer, "Model")
    return network_class(spec, Scope(seed, prefix))


def load_network(loaded: LoadedWeights[TranslationSpec]) -> Transformer:
    """Builds the network with trained weights."""
    return loaded.put_into(build_network(loaded.spec))

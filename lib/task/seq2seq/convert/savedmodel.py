"""Exports a model and its search as a SavedModel, for TensorFlow Serving."""

from pathlib import Path

from .... import hardware
from ....errors import UsageError
from ....settings.training import HardwareSettings
from ...loading import LoadedWeights
from ..spec import TranslationSpec
from .settings import Exporter, ExportSettings
from .tokenizer_files import write_tokenizer_files


def _check(settings: ExportSettings) -> None:
    if settings.int8:
        raise UsageError("--int8 needs --format ctranslate2")


def _write(loaded: LoadedWeights[TranslationSpec], folder: Path, settings: ExportSettings) -> None:
    """Works on the CPU, but starts TensorFlow as training would, because the same program may go on to that."""
    hardware.start(HardwareSettings())
    import tensorflow as tf

    from ..decoding.serving_graph import serving_function
    from ..models.building import load_network

    precision = "float32" if settings.precision == "auto" else settings.precision
    with tf.device("/cpu:0"):
        network = load_network(loaded.without_gates())
        signatures = {"serving_default": serving_function(network, loaded.spec, precision)}
        module = tf.Module()
        module.weights = list(network.weights.values())
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(folder), signatures, options)
    write_tokenizer_files(loaded.spec, folder)


EXPORTER = Exporter(_check, _write)

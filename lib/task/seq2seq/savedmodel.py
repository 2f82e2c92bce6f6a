"""The model and its search as a SavedModel: ids in, ids out."""

from pathlib import Path

import tensorflow as tf

from ...data.voc import EOS
from .loading import Trained
from .search import BeamSearch


def save(trained: Trained, folder: Path, precision: str) -> None:
    model, spec = trained.build(), trained.spec
    search = BeamSearch(model, spec.hp, spec.target.blank, precision)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, name="ids")], autograph=False)
    def translate(ids: tf.Tensor) -> dict[str, tf.Tensor]:
        """A row of `ids` ends at its first EOS, or else at the end of the row."""
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=EOS)
        lengths = tf.argmax(ids == EOS, 1, tf.int32) + 1
        found = search.function(ids[:, : tf.reduce_max(lengths)], lengths)
        length = tf.reduce_sum(tf.cast(found.ids != EOS, tf.int32), 1)
        ids = found.ids[:, : tf.reduce_max(length) + 1]
        return {"ids": ids, "length": length, "log_prob": found.log_prob, "score": found.score}

    module = tf.Module()
    module.weights = list(model.weights.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": translate.get_concrete_function()}, options)

"""The model and its search as the graph that a SavedModel serves: ids in, ids out."""

from typing import Any

import tensorflow as tf

from ....data.voc import EOS
from ..models.tags import TagFinder
from ..models.transformer import Transformer
from ..spec import TranslationSpec
from .search import BeamSearch


def serving_function(model: Transformer, spec: TranslationSpec, precision: str) -> Any:
    """Traces the SavedModel's signature, whose inputs and outputs docs/export.md lists."""
    names = ["ids", *(f"factor_{number}" for number, _ in enumerate(spec.factors, 1))]
    search = BeamSearch(model, spec.hp, spec.target.blank, precision, fields=len(names))
    tag_finder = TagFinder(spec)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, name) for name in names], autograph=False)
    def translate(*fields: tf.Tensor) -> dict[str, tf.Tensor]:
        """A row of `ids` starts with any corpus tag. It ends at its first EOS, or else at the end of the row."""
        # The fields are [sentences, length] each. One more column gives every row an EOS.
        ids = tf.pad(tf.stack(fields, 2), [[0, 0], [0, 1], [0, 0]], constant_values=EOS)
        lengths = tf.argmax(ids[:, :, 0] == EOS, 1, tf.int32) + 1
        ids = tf.where(ids[:, :, :1] == EOS, EOS, ids)  # The factors end where the words do.
        row_starts = tf.range(tf.shape(ids)[0]) * tf.shape(ids)[1]
        tag_lengths = tag_finder.lengths(tf.reshape(ids[:, :, 0], [-1]), row_starts)
        found = search.function(ids[:, : tf.reduce_max(lengths)], tf.stack([tag_lengths, lengths], 1))
        # The search counts positions from the first word, and the caller from the start of the row.
        focus = found.focus + tag_lengths[:, None]
        length = tf.reduce_sum(tf.cast(found.ids != EOS, tf.int32), 1)
        ids, focus = (x[:, : tf.reduce_max(length) + 1] for x in (found.ids, focus))
        return {"ids": ids, "focus": focus, "length": length, "log_prob": found.log_prob, "score": found.score}

    return translate.get_concrete_function()

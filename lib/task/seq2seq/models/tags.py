"""Finds the corpus tag at the start of a source, from its ids alone."""

import tensorflow as tf

from ....data.text import tidy
from ....data.voc import UNK
from ..spec import TranslationSpec


class TagFinder:
    """Recognises a model's corpus tags among ids.

    A tag is encoded as if it began the line, so the ids are all that training, scoring and an export share.
    """

    def __init__(self, spec: TranslationSpec) -> None:
        encoded = spec.source.encode([tidy(tag) for tag in spec.tags + spec.older_tags if tag]).tolist()
        # A later vocabulary may lack an older tag, and an unknown word is no tag. The last id is EOS.
        self.tags = [ids[:-1] for ids in encoded if UNK not in ids]

    def lengths(self, ids: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
        """Returns the length of the longest tag at each of `starts` [starts] in `ids` [tokens], or 0 for none."""
        lengths = tf.zeros_like(starts)
        for length in sorted(set(map(len, self.tags))):
            tags = tf.constant([tag for tag in self.tags if len(tag) == length], tf.int32)
            window = tf.gather(tf.pad(ids, [[0, length]]), starts[:, None] + tf.range(length))
            matches = tf.reduce_all(window[:, None] == tags, 2)  # [starts, tags]
            lengths = tf.where(tf.reduce_any(matches, 1), length, lengths)
        return lengths

"""How clearly a model made its choices.

A toy model's weights vary with the machine that trained it, so any of its choices may be a near tie, which rounding
settles either way. A test that compares two computations does so only where the margin is clear.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from helpers import build

from tickmt import Translator
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.layers.mode import Mode
from tickmt.task.loading import WeightsChoice, load_weights
from tickmt.task.seq2seq.spec import TranslationSpec

# The least margins that rounding cannot bridge, between log-probabilities and between shares of attention.
CLEAR_SCORE = {"float32": 1e-3, "bfloat16": 0.5}
CLEAR_ATTENTION = {"float32": 1e-4, "bfloat16": 0.05}


class TokenMargins(NamedTuple):
    """For each token of a translation, how far the first choice leads the second."""

    log_prob: np.ndarray
    attention: np.ndarray  # Among the source's words.


def lead(found):
    """Returns how far the first of a line's translations scores above the second."""
    return found[0].score - found[1].score if found[1:] else np.inf


def clear_pairs(folder, lines, precision="bfloat16", **options):
    """Returns each line whose best translation stands clear in that precision, with that translation. Most must."""
    searched = Translator(folder, n_best=2, precision="float32", **options).search(lines)
    pairs = [(line, found[0].text) for line, found in zip(lines, searched) if lead(found) > CLEAR_SCORE[precision]]
    assert len(pairs) > 0.7 * len(lines)
    return pairs


def token_margins(folder, lines, translations):
    """Returns the `TokenMargins` of each line's translation, from a whole forward pass in float32."""
    trained = load_weights(WeightsChoice(folder=str(folder)), TranslationSpec, {})
    model = trained.put_into(build(trained.spec))
    mode = Mode(model.weights.values(), "float32")
    margins = []
    for line, translation in zip(lines, translations, strict=True):
        source = trained.spec.source.encode([line])
        sides = lay_out(Batch.of(source, Ragged.of([translation.ids])), TightShapes())
        _, output = model.decode(tf.nest.map_structure(tf.constant, sides), mode)
        logits = model.output.logits(model.project(output.x, mode), mode).numpy()
        attention = output.attention_probs.numpy()[0].mean(0)[:, : len(source.ids) - 1]
        attention = np.pad(attention, [(0, 0), (0, 1)])  # A source of one word has no second choice.
        margins.append(TokenMargins(*(_top_gap(x[: len(translation.ids)]) for x in (logits, attention))))
    return margins


def _top_gap(rows):
    ordered = np.sort(rows, 1)
    return ordered[:, -1] - ordered[:, -2]

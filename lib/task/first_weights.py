"""Gives a new run better first weights than random ones, for `--first-weights corpus`.

A model first has to find out which words translate each other, and that it should look at those. With these weights it
begins with a rough idea of both. They are set by name, so a user's own model gets those that it has.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..data.ragged import Array, Ragged
from ..data.word_vectors import with_singular_values, word_vectors
from ..train.checkpoints import Arrays
from .corpora import Prepared
from .model_set import NamedModel

_VECTOR_SHARE = 0.9  # The rest of an embedding's length stays random, which tells words with the same company apart.


def first_weights(prepared: Prepared, random: Mapping[str, Array]) -> Arrays:
    """Returns the weights that take the place of some `random` ones."""
    weights: Arrays = {}
    for model in prepared.models.models:
        own = {name: array for name, array in random.items() if name.startswith(model.prefix)}
        weights.update(_tables(prepared, model, own))
        if "a" in model.spec.hp.res_steps:  # Without residual connections, nothing would get past a zero.
            weights.update(_layer_weights(own))
    return weights


def _layer_weights(random: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Lets attention to the source fetch what is like its query, and all other sublayers add nothing at first.

    So keys are projected much as queries are, and the output undoes the values' projection (Trockman and Kolter, 2023).
    """
    for name, kernel in random.items():
        if name.endswith(("/self/output/kernel", "/ffn/output/kernel")):
            yield name, np.zeros_like(kernel)
        elif name.endswith("/cross/query/kernel"):
            scope = name.removesuffix("query/kernel")
            value = with_singular_values(random[f"{scope}value/kernel"], 0)
            # The keys' kernel keeps its variance, and gets a correlation of 1/2 with the queries'.
            yield f"{scope}key/kernel", (kernel + 3**0.5 * random[f"{scope}key/kernel"]) / 2
            yield f"{scope}value/kernel", value
            yield f"{scope}output/kernel", value.T


def _tables(prepared: Prepared, model: NamedModel[Any], random: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Mixes word vectors into a model's tables. Where each side has its own, both lie in one space."""
    source_name, target_name, shared_name = (
        f"{model.prefix}{scope}embedding/table" for scope in ("encoder/", "decoder/", "")
    )
    text_sides = prepared.models.text_sides(model)
    sides = prepared.sample(list(dict.fromkeys([text_sides[0], text_sides[-1]])))
    if shared_name in random:
        first_rows = {shared_name: 0}
    elif source_name in random and target_name in random:
        is_joint = model.text_fields[0].voc.fingerprint == model.text_fields[-1].voc.fingerprint
        first_rows = {source_name: 0, target_name: 0 if is_joint else len(random[source_name])}
        sides[-1] = Ragged(sides[-1].ids + np.int32(first_rows[target_name]), sides[-1].bounds)
    else:
        return
    size = max(first_row + len(random[name]) for name, first_row in first_rows.items())
    rng = np.random.default_rng([prepared.settings.seed, zlib.crc32(model.prefix.encode())])
    vectors = word_vectors(sides, size, model.spec.hp.emb_size, rng)
    for name, first_row in first_rows.items():
        own = vectors[first_row : first_row + len(random[name])]
        mixed = _VECTOR_SHARE * own + (1 - _VECTOR_SHARE**2) ** 0.5 * random[name]
        yield name, np.where(own.any(1, keepdims=True), mixed, random[name])

"""Computes a vector for each token from the company that it keeps in the corpus, to start an embedding table from.

The two sentences of a pair are shuffled into each other like cards, each keeping its order (Vulić and Moens, 2015).
A word and its translation then have the same neighbours, and so get similar vectors. The counts of neighbours become
mutual information, and the vectors are that matrix's main components (Levy and Goldberg, 2014).
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from .ragged import Array, Ragged

_WINDOW = 8  # Tokens on either side in the merged pair, which is about four of each language.
_ADJACENT_WEIGHT = 0.5  # The tokens just before and just after tell of grammar, and count this much beside the window.
_CONTEXT_SMOOTHING = 0.75  # This power of its count makes a rare neighbour less surprising.
_ITERATIONS = 2
_COMPONENT_POWER = 0.25  # A component's size is this power of its singular value, so the first few do not dominate.
_TINY = 1e-9


def word_vectors(sides: Sequence[Ragged], size: int, width: int, rng: np.random.Generator) -> Array:
    """Returns vectors [size, width] of length 1, and zeros for the ids that do not occur.

    The `sides` are the languages of the same examples, with ids below `size`. Equal ids are the same word.
    """
    merged = _interleave(sides)
    nearby = _count(size, (_pairs_at(merged, distance) for distance in range(_WINDOW + 1)))
    following = _count(size, (_pairs_at(side, 1) for side in sides))
    adjacent = [_ADJACENT_WEIGHT * _information(counts) for counts in (following, following.T)]
    features = sparse.hstack([_information(nearby + nearby.T), *adjacent], format="csr")
    occurring = np.flatnonzero(nearby.diagonal())
    vectors = np.zeros((size, width), np.float32)
    components = _main_components(features[occurring], width, rng)
    vectors[occurring] = components / (np.linalg.norm(components, axis=1, keepdims=True) + _TINY)
    return vectors


def with_singular_values(matrix: Array, power: float) -> Array:
    """Raises a matrix's singular values to a `power`. With 0 it becomes orthogonal.

    Unlike the singular vectors, whose signs are arbitrary, the result hardly depends on a machine's rounding.
    """
    wide = matrix.astype(np.float64)
    squares, axes = np.linalg.eigh(wide.T @ wide)
    factors = np.maximum(squares, _TINY * (squares[-1] + _TINY)) ** ((power - 1) / 2)
    result: Array = wide @ ((axes * factors) @ axes.T)
    return result.astype(np.float32)


def _interleave(sides: Sequence[Ragged]) -> Ragged:
    """Merges the sentences of each example, in the order of how far along its own sentence each token stands."""
    places = []
    for side in sides:
        example = np.repeat(np.arange(len(side)), side.lengths)
        position = np.arange(len(side.ids)) - side.bounds[example]
        places.append(example + (position + 0.5) / side.lengths[example])
    order = np.argsort(np.concatenate(places), kind="stable")
    return Ragged(np.concatenate([side.ids for side in sides])[order], np.sum([side.bounds for side in sides], 0))


def _pairs_at(text: Ragged, distance: int) -> tuple[Array, Array]:
    """Returns the ids [pairs] that have another `distance` places later in their sentence, and those others."""
    sentence_ends = np.repeat(text.bounds[1:], text.lengths)
    first = np.flatnonzero(np.arange(len(text.ids)) + distance < sentence_ends)
    return text.ids[first], text.ids[first + distance]


def _count(size: int, pairs: Iterable[tuple[Array, Array]]) -> sparse.csr_array:
    """Returns how often each pair of ids occurs, as [size, size]."""
    keys = np.concatenate([first.astype(np.int64) * size + second for first, second in pairs])
    distinct, counts = np.unique(keys, return_counts=True)
    places = tuple(ids.astype(np.int32) for ids in np.divmod(distinct, size))  # All later matrices keep this type.
    return sparse.csr_array((counts.astype(np.float32), places), (size, size))


def _information(counts: sparse.csr_array) -> sparse.csr_array:
    """Returns log(1 + p(neighbour | token) / p(neighbour)), with each token's row scaled to a length of 1."""
    neighbours = counts.sum(0) ** _CONTEXT_SMOOTHING + 1
    lifts = counts * (1 / (counts.sum(1) + 1))[:, None] * (neighbours.sum() / neighbours)
    information = lifts.tocsr().log1p()
    return (information * (1 / (np.sqrt(information.power(2).sum(1)) + _TINY))[:, None]).tocsr()


def _main_components(features: sparse.csr_array, width: int, rng: np.random.Generator) -> Array:
    """Returns the rows' coordinates [rows, width] in the space of their main components, around their mean.

    This is subspace iteration from a random start, which also leaves the axes turned at random.
    """
    basis = rng.standard_normal((features.shape[0], width), np.float32)
    for _ in range(_ITERATIONS):
        basis = with_singular_values(_centred(basis), 0)
        basis = features @ (features.T @ basis)
    return with_singular_values(_centred(basis), _COMPONENT_POWER / 2)  # The last product squared the values.


def _centred(rows: Array) -> Array:
    centred: Array = rows - rows.mean(0)
    return centred

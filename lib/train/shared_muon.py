"""Divides Muon's iterations between the ranks, as far as the network makes that pay.

The matrices are taken in rounds, and a round has a group of them for each rank. In a shared round, each rank
orthogonalises its own group and gets the others' through the network, while it works on the later rounds. In the
remaining rounds it computes all groups itself. A group's result is the same to the bit wherever it is computed, so
the number of shared rounds can follow from the clock without shaping the weights.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
import tensorflow as tf

from ..console import log
from ..distributed.reducers import Reducer, Tensors
from .optimizers import names_by_shape

_MAX_GROUPS_IN_ROUND = 8  # More would save little, and make the stacks too small for a GPU.
_GROUPS = 16  # There are about this many in all rounds together.

Round = list[list[str]]  # Each rank's group of names, which may be empty. All its matrices have one shape.
Orthogonalise = Callable[[list[str]], tf.Tensor]  # This gives a group's result as [matrices, rows, columns].


def plan_rounds(matrices: Tensors, ranks: int) -> list[Round]:
    """Deals the names of the `matrices` into rounds of about one size."""
    groups = min(ranks, _MAX_GROUPS_IN_ROUND)
    total = sum(matrix.shape.num_elements() for matrix in matrices.values())
    rounds = []
    for names in names_by_shape(matrices):
        group_size = math.ceil(total / _GROUPS / matrices[names[0]].shape.num_elements())
        for start in range(0, len(names), groups * group_size):
            dealt = names[start : start + groups * group_size]
            by_rank: Round = [[] for _ in range(ranks)]
            for index in range(groups):
                by_rank[index * ranks // groups] = dealt[index::groups]
            rounds.append(by_rank)
    return rounds


def best_shared_rounds(rounds: int, groups: int, group_seconds: float, gather_seconds: float) -> int:
    """Returns how many of the `rounds`, each of that many `groups`, to share so that all are done soonest."""

    def seconds(shared: int) -> float:
        computing = (shared + (rounds - shared) * groups) * group_seconds
        # The groups are computed in turn and gathered in turn, so the slower of the two sets the pace.
        gathering = shared * max(group_seconds, gather_seconds) + min(group_seconds, gather_seconds) if shared else 0
        return max(computing, gathering)

    return min(range(rounds + 1), key=seconds)


class SharedMuon:
    """Gives every rank the orthogonal form, in `dtype`, of the directions of all `matrices`."""

    def __init__(self, matrices: Tensors, dtype: tf.DType, reducer: Reducer) -> None:
        self.reducer = reducer
        self.rounds = plan_rounds(matrices, reducer.ranks.size)
        self.shared_rounds: int | None = None if self.rounds else 0  # The first update decides this.
        self._empty = [tf.zeros([0, *matrices[groups[0][0]].shape], dtype) for groups in self.rounds]

    def __call__(self, orthogonalise: Orthogonalise, wait: Callable[[Future[Any]], tf.Tensor]) -> list[tf.Tensor]:
        """Returns a stack of matrices for each round, in the order of `names`. All ranks call it."""
        if self.shared_rounds is None:
            self.shared_rounds = self._choose_shared_rounds(orthogonalise)
        transfers = [self._gather(index, self._own_group(index, orthogonalise)) for index in range(self.shared_rounds)]
        unshared = [
            tf.concat([orthogonalise(group) for group in groups if group], 0)
            for groups in self.rounds[self.shared_rounds :]
        ]
        return [wait(transfer) for transfer in transfers] + unshared

    @property
    def names(self) -> list[list[str]]:
        """The names of each round's matrices."""
        return [[name for group in groups for name in group] for groups in self.rounds]

    def _own_group(self, index: int, orthogonalise: Orthogonalise) -> tf.Tensor:
        group = self.rounds[index][self.reducer.ranks.rank]
        return orthogonalise(group) if group else self._empty[index]

    def _gather(self, index: int, own: tf.Tensor) -> Future[Any]:
        return self.reducer.start_gather(own, [len(group) for group in self.rounds[index]], f"muon_{index}")

    def _choose_shared_rounds(self, orthogonalise: Orthogonalise) -> int:
        """Times the first round's two parts. The best of a few tries counts, as the first one compiles and connects."""
        ranks = self.reducer.ranks
        tries = []
        for _ in range(3):
            began = time.monotonic()
            own = self._own_group(0, orthogonalise)
            tf.test.experimental.sync_devices()
            group_seconds = max(ranks.allgather(time.monotonic() - began))
            began = time.monotonic()
            self.reducer.wait(self._gather(0, own))
            tries.append((group_seconds, max(ranks.allgather(time.monotonic() - began))))
        groups = sum(map(bool, self.rounds[0]))
        shared = best_shared_rounds(len(self.rounds), groups, *np.min(tries, 0))
        log.info("The ranks share %d of Muon's %d rounds, which is fastest on this network", shared, len(self.rounds))
        return shared

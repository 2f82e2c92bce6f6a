"""Sums and gathers arrays round a ring of ranks, without keeping a core busy while the network works.

MPI's own collectives spin until they are done, which would take half of a core from the backward pass.
"""

from collections.abc import Callable, Sequence
from threading import Event
from typing import Any

import numpy as np

from .ranks import TCP_EAGER_BYTES

_POLL_SECONDS = 0.002
_MAX_MESSAGE_BYTES = TCP_EAGER_BYTES - 1024  # This leaves room for MPI's header.


class Ring:
    """Each rank of the communicator `world` sends to the next. All must make the same calls, one at a time."""

    def __init__(self, world: Any) -> None:
        self.world = world
        self.hurry = Event()  # While this is set, the core has nothing better to do than to poll.

    def sum(self, vector: np.ndarray, add: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns the sum of all ranks' `vector`, the same to the bit on each, and in every run.

        Each slice goes once round the ring to collect its terms, and then once more as a total.
        """
        rank, size = self.world.rank, self.world.size
        total = np.empty_like(vector)
        terms = np.array_split(vector, size)
        slices = np.array_split(total, size)
        partial_sum = terms[rank - 1]
        for step in range(2, size + 1):
            index = (rank - step) % size
            self._pass_on(partial_sum, slices[index])
            partial_sum = add(slices[index], terms[index])
        self._circulate(partial_sum, slices)
        return total

    def gather(self, array: np.ndarray, counts: Sequence[int]) -> np.ndarray:
        """Returns all ranks' `array` joined along the first axis, on which their sizes are `counts`."""
        joined = np.empty((sum(counts), *array.shape[1:]), array.dtype)
        self._circulate(array, np.split(joined, np.cumsum(counts[:-1])))
        return joined

    def _circulate(self, own: np.ndarray, slices: list[np.ndarray]) -> None:
        """Fills each of `slices` with the `own` array of the rank of that number."""
        rank = self.world.rank
        slices[rank][...] = own
        for step in range(self.world.size - 1):
            self._pass_on(slices[rank - step], slices[rank - step - 1])

    def _pass_on(self, outgoing: np.ndarray, incoming: np.ndarray) -> None:
        """Sends `outgoing` to the next rank, and fills `incoming` from the one before."""
        rank, size = self.world.rank, self.world.size
        requests = [self.world.Irecv(message, (rank - 1) % size) for message in _messages(incoming)]
        requests += [self.world.Isend(message, (rank + 1) % size) for message in _messages(outgoing)]
        for request in requests:
            while not request.Test():
                self.hurry.wait(_POLL_SECONDS)


def _messages(array: np.ndarray) -> list[np.ndarray]:
    """Returns views of the array's bytes, since MPI has no 16-bit floats."""
    data = array.reshape(-1).view(np.uint8)
    return [data[start : start + _MAX_MESSAGE_BYTES] for start in range(0, len(data), _MAX_MESSAGE_BYTES)]

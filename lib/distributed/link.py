"""Measures the link between the ranks, by the sums that training makes."""

import time
from typing import NamedTuple

import tensorflow as tf

from .reducers import Reducer

_SIZES = (1 << 18, 1 << 20, 1 << 22, 1 << 24)  # The last is about a large bucket of gradients.
_ENOUGH_SECONDS = 0.3  # A sum that takes this long shows the speed, and a slow link is spared the larger ones.
_TRIES = 3


class Link(NamedTuple):
    """What a sum over all ranks costs."""

    latency: float  # The seconds that a sum of one number takes.
    bytes_per_second: float  # So many bytes of a long vector are summed in a second.


def measure_link(reducer: Reducer) -> Link:
    """Times sums of float32 vectors on the ranks' devices. All ranks call it, and get the same result."""
    latency = _seconds_to_sum(reducer, 1)
    for size in _SIZES:
        seconds = _seconds_to_sum(reducer, size)
        if seconds > _ENOUGH_SECONDS:
            break
    return Link(latency, size * tf.float32.size / seconds)


def _seconds_to_sum(reducer: Reducer, size: int) -> float:
    """Returns the slowest rank's time in the best of a few tries."""
    vector = tf.ones([size])
    tries = []
    for _ in range(_TRIES):
        began = time.monotonic()
        reducer.wait(reducer.start_sum(vector, f"link_{size}"))
        tries.append(max(reducer.ranks.allgather(time.monotonic() - began)))
    return min(tries)

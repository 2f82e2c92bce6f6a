"""Reducers sum and gather tensors over ranks, in the background. There is one for each value of `--mpi-provider`."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import UsageError
from ..process import default_environment
from ..settings.training import RankSettings
from .ranks import MpiRanks, Ranks
from .ring import Ring

Tensors = dict[str, tf.Tensor]
_MAX_IN_FLIGHT = 64  # This is more than an update has buckets, or rounds of Muon.


class Reducer:
    """The base of all reducers serves a single process, which has nothing to add.

    All ranks must start the same transfers in the same order, and those that are in flight together need different
    names. Each transfer must be given to `wait`.
    """

    name = "dummy"
    has_nccl = False

    def __init__(self) -> None:
        self.ranks = Ranks()

    def start_sum(self, vector: tf.Tensor, name: str) -> Future[Any]:
        """Begins to sum a float32 or float16 `vector` over all ranks."""
        return _finished(vector)

    def start_gather(self, tensor: tf.Tensor, counts: Sequence[int], name: str) -> Future[Any]:
        """Begins to join all ranks' `tensor` along the first axis, on which their sizes are `counts`."""
        return _finished(tensor)

    def wait(self, transfer: Future[Any]) -> tf.Tensor:
        """Returns the result of a transfer, once it is there."""
        return transfer.result()


class MpiReducer(Reducer):
    """Sends tensors through the host's memory, one after another."""

    name = "mpi4py"

    def __init__(self, ranks: MpiRanks) -> None:
        self.ranks = ranks
        self._ring = Ring(ranks.world.Dup())
        self._thread = ThreadPoolExecutor(1)

    def start_sum(self, vector: tf.Tensor, name: str) -> Future[Any]:
        """Begins to sum a float32 or float16 `vector` over all ranks."""
        return self._thread.submit(self._ring.sum, np.asarray(vector), _add)

    def start_gather(self, tensor: tf.Tensor, counts: Sequence[int], name: str) -> Future[Any]:
        """Begins to join all ranks' `tensor` along the first axis, on which their sizes are `counts`."""
        return self._thread.submit(self._ring.gather, np.asarray(tensor), counts)

    def wait(self, transfer: Future[Any]) -> tf.Tensor:
        """Returns the result of a transfer, once it is there."""
        self._ring.hurry.set()
        try:
            return tf.constant(transfer.result())
        finally:
            self._ring.hurry.clear()


class HorovodReducer(Reducer):
    """Sends tensors through Horovod, and so between GPUs through NCCL."""

    name = "horovod"

    def __init__(self, ranks: MpiRanks) -> None:
        self.ranks = ranks
        self.hvd = import_horovod()
        # Which tensors Horovod fuses depends on their timing, and with that the order of a sum's terms.
        with default_environment(HOROVOD_FUSION_THRESHOLD="0"):
            self.hvd.init(comm=ranks.world)
        self.has_nccl = bool(self.hvd.nccl_built())
        self._threads = ThreadPoolExecutor(_MAX_IN_FLIGHT)
        self._graphs: dict[tuple[str, tf.TensorSpec], Any] = {}

    def start_sum(self, vector: tf.Tensor, name: str) -> Future[Any]:
        """Begins to sum a float32 or float16 `vector` over all ranks."""
        return self._start(partial(self.hvd.allreduce, op=self.hvd.Sum), vector, name)

    def start_gather(self, tensor: tf.Tensor, counts: Sequence[int], name: str) -> Future[Any]:
        """Begins to join all ranks' `tensor` along the first axis, on which their sizes are `counts`."""
        return self._start(self._gather, tensor, name)

    def _gather(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        if tensor.dtype != tf.bfloat16:
            return self.hvd.allgather(tensor, name=name)
        # Horovod does not know bfloat16, but it only has to move the bits.
        return tf.bitcast(self.hvd.allgather(tf.bitcast(tensor, tf.float16), name=name), tf.bfloat16)

    def _start(self, collective: Callable[..., tf.Tensor], tensor: tf.Tensor, name: str) -> Future[Any]:
        """Has a thread of its own call `collective`, which returns only when the transfer is done."""
        key = (name, tf.TensorSpec.from_tensor(tensor))
        if key not in self._graphs:
            traced = tf.function(lambda x: collective(x, name=name), autograph=False)
            self._graphs[key] = traced.get_concrete_function(key[1])
        has_begun = Event()

        def transfer() -> tf.Tensor:
            has_begun.set()
            return self._graphs[key](tensor)

        future = self._threads.submit(transfer)
        # On a GPU, a transfer waits for all the work that was queued before it. So the caller's next must come later.
        has_begun.wait()
        return future


def _finished(tensor: tf.Tensor) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(tensor)
    return future


def _add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Adds two arrays through TensorFlow, since NumPy takes three times as long in float16."""
    with tf.device("cpu"):
        return np.asarray(tf.add(first, second))


def import_horovod() -> Any:
    """Returns the module `horovod.tensorflow`, once it is known to share mpi4py's MPI library."""
    os.environ.setdefault("HOROVOD_LOG_LEVEL", "error")
    try:
        import horovod.tensorflow as hvd
    except Exception as error:
        raise UsageError(
            f"Horovod does not load ({error}); build it with make horovod, or use --mpi-provider mpi4py"
        ) from None
    if len(libraries := loaded_mpi_libraries()) > 1:
        raise UsageError(
            f"mpi4py and Horovod use different MPI libraries ({' and '.join(libraries)}); run make horovod again"
        )
    return hvd


def loaded_mpi_libraries() -> list[str]:
    """Returns the paths of the MPI libraries in this process, or none on a system without /proc."""
    maps = Path("/proc/self/maps")
    if not maps.exists():
        return []
    return sorted(set(re.findall(r"/.*/libmpi(?:ch)?\.so.*", maps.read_text())))


def choose_reducer(settings: RankSettings, ranks: Ranks) -> Reducer:
    """Returns the reducer that the settings ask for. With `auto`, that is Horovod if every rank has it."""
    if not isinstance(ranks, MpiRanks):
        return Reducer()
    provider = settings.mpi_provider
    if provider == "auto":
        has_horovod = find_spec("horovod") is not None
        provider = "horovod" if all(ranks.allgather(has_horovod)) else "mpi4py"
    if provider == "dummy":
        raise UsageError(f"--mpi-provider dummy is for a single process, but {ranks.size} ranks were started")
    return HorovodReducer(ranks) if provider == "horovod" else MpiReducer(ranks)

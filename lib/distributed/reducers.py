"""Reducers sum gradients over ranks. There is one for each value of `--mpi-provider`: dummy, mpi4py and horovod."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import UsageError
from ..settings.training import RankSettings
from .ranks import MpiRanks, Ranks

Tensors = dict[str, tf.Tensor]
_FLOAT16_HEADROOM = 2.0**-8  # Gradients are sums over many tokens, and would overflow float16.


class Reducer:
    """The base of all reducers serves a single process, which has nothing to add."""

    name = "dummy"
    has_nccl = False

    def __init__(self) -> None:
        self.ranks = Ranks()

    def sum(self, gradients: Tensors, counters: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the gradients and the counters, each summed over all ranks."""
        return gradients, counters


class MpiReducer(Reducer):
    """Sends everything as one vector through the host's memory."""

    name = "mpi4py"

    def __init__(self, ranks: MpiRanks) -> None:
        self.ranks = ranks
        self.world = ranks.world
        self._traced = tf.function(self._sum, autograph=False)

    def sum(self, gradients: Tensors, counters: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the gradients and the counters, each summed over all ranks. Every rank must call this."""
        return self._traced(gradients, counters)

    def _sum(self, gradients: Tensors, counters: Tensors) -> tuple[Tensors, Tensors]:
        tensors = tf.nest.flatten((gradients, counters))
        vector = tf.concat([tf.reshape(x, [-1]) for x in tensors], 0)
        total_vector = tf.numpy_function(self._allreduce, [vector], tf.float32)
        flat_totals = tf.split(total_vector, [x.shape.num_elements() for x in tensors])
        totals = [tf.reshape(total, x.shape) for total, x in zip(flat_totals, tensors)]
        return tf.nest.pack_sequence_as((gradients, counters), totals)

    def _allreduce(self, vector: np.ndarray) -> np.ndarray:
        total = np.empty_like(vector)
        self.world.Allreduce(vector, total)
        return total


class HorovodReducer(MpiReducer):
    """Sends tensors as one group, and between GPUs through NCCL. With `compress`, gradients travel in float16."""

    name = "horovod"

    def __init__(self, ranks: MpiRanks, compress: bool) -> None:
        super().__init__(ranks)
        self.hvd = import_horovod()
        self.compress = compress
        self.hvd.init(comm=ranks.world)
        self.has_nccl = bool(self.hvd.nccl_built())

    def _sum(self, gradients: Tensors, counters: Tensors) -> tuple[Tensors, Tensors]:
        if self.compress:
            gradients = {name: tf.cast(x * _FLOAT16_HEADROOM, tf.float16) for name, x in gradients.items()}
        gradients = self._allreduce_group(gradients, "gradients")
        counters = self._allreduce_group(counters, "counters")
        if self.compress:
            gradients = {name: tf.cast(x, tf.float32) / _FLOAT16_HEADROOM for name, x in gradients.items()}
        return gradients, counters

    def _allreduce_group(self, tensors: Tensors, name: str) -> Tensors:
        totals = self.hvd.grouped_allreduce(tf.nest.flatten(tensors), op=self.hvd.Sum, name=name)
        return tf.nest.pack_sequence_as(tensors, totals)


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
    if provider == "horovod":
        return HorovodReducer(ranks, settings.fp16_compression)
    if settings.fp16_compression:
        raise UsageError("--fp16-compression needs Horovod")
    return MpiReducer(ranks)

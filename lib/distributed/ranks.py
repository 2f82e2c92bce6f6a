"""Connects the processes of a job, which are called ranks, and sends objects between them."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from ..errors import TickmtError, UsageError, missing_extra
from ..process import default_environment, forked_error, usable_cores
from .binding import cores_without_binding, is_bound_by_default

_POLL_SECONDS = 0.001

# Open MPI sends a message up to this size over TCP without asking first. The answer would queue behind the other rank's
# own data, so that the two directions of a link would take turns. This is as much as Linux queues for a socket.
TCP_EAGER_BYTES = 4 << 20
_OPEN_MPI_SETTINGS = {
    # Horovod's own thread waits inside MPI, and would otherwise take a third of a rank's core.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_btl_tcp_eager_limit": str(TCP_EAGER_BYTES),
    "OMPI_MCA_btl_tcp_rndv_eager_limit": str(TCP_EAGER_BYTES),
    "OMPI_MCA_btl_tcp_max_send_size": str(TCP_EAGER_BYTES),
    # These are the usual flags without `put`. A longer message then goes in parts, and an answer fits between those.
    "OMPI_MCA_btl_tcp_flags": "send,inplace,need-ack,need-csum,hetero-rdma",
}

# Each launcher tells a process its rank, and the number of ranks, in two variables.
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_MPICH = ("PMI_RANK", "PMI_SIZE")  # `srun --mpi=pmi2` sets these too.
_SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")


class Launch(NamedTuple):
    """A process's rank, and the number of ranks that were started."""

    rank: int = 0
    size: int = 1


def launch() -> Launch:
    """Returns this process's place according to whatever started it, without loading MPI."""
    # Slurm comes last, since mpirun inside a job inherits its variables.
    launchers = [_OPEN_MPI] if _is_typed_in_srun_shell() else [_OPEN_MPI, _MPICH, _SRUN]
    for rank, size in launchers:
        if rank in os.environ and size in os.environ:
            return Launch(int(os.environ[rank]), int(os.environ[size]))
    return Launch()


def _is_typed_in_srun_shell() -> bool:
    """Tells whether this is a command in the shell of `srun --pty`, whose other tasks do not run it.

    A further srun in that shell passes its variables on to real ranks, but not its terminal.
    """
    is_task_itself = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    if "SLURM_PTY_PORT" not in os.environ or is_task_itself:
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True


class Ranks:
    """The ranks of a job, as one of them sees them. This class serves a single process, and `MpiRanks` several.

    All ranks must make the same calls in the same order, from their main thread. `local_rank` and `local_size` count
    only the ranks of this host that see the same GPUs.
    """

    rank = 0
    size = 1
    local_rank = 0
    local_size = 1

    def __init__(self) -> None:
        self._process_id = os.getpid()

    @property
    def is_master(self) -> bool:
        """Whether this is rank 0, which alone reads the text and writes the run folder."""
        return self.rank == 0

    def broadcast[T](self, value: T) -> T:
        """Returns rank 0's `value` on every rank."""
        return value

    def scatter[T](self, values: Sequence[T] | None) -> T:
        """Returns this rank's element of rank 0's `values`. The other ranks pass None."""
        assert values
        return values[0]

    def allgather[T](self, value: T) -> list[T]:
        """Returns every rank's `value`, in the order of the ranks."""
        return [value]

    def abort(self, status: int) -> NoReturn:
        """Ends every rank."""
        raise SystemExit(status)

    @contextmanager
    def all_cores(self) -> Iterator[None]:
        """Lends this rank the cores of those that are waiting for it."""
        yield

    def release_cores(self) -> None:
        """Gives this process back all the cores that it had before the ranks divided them."""

    def on_master[T](self, function: Callable[[], T]) -> T:
        """Calls `function` on rank 0, and gives every rank its result or its refusal."""
        outcome: Any = None
        if self.is_master:
            try:
                outcome = function()
            except TickmtError as error:
                outcome = error
        outcome = self.broadcast(outcome)
        if isinstance(outcome, TickmtError):
            outcome.on_all_ranks = True
            raise outcome
        return outcome

    def refuse_fork(self) -> None:
        """Raises in a forked process, which lacks the threads of the models that its parent has loaded."""
        if os.getpid() != self._process_id:
            raise forked_error()

    def share[T, R](self, function: Callable[[T], R], items: Sequence[T], lanes: int = 1) -> list[R]:
        """Returns `function` of each of the `items`, which all ranks hold. Ranks and their lanes divide the work."""
        self.refuse_fork()
        with ThreadPoolExecutor(lanes) as pool:
            by_rank = self.allgather(list(pool.map(function, items[self.rank :: self.size])))
        return [by_rank[index % self.size][index // self.size] for index in range(len(items))]


class MpiRanks(Ranks):
    """Several ranks that talk through mpi4py. Those on one host divide its cores between them."""

    def __init__(self, expected: Launch) -> None:
        super().__init__()
        try:
            with default_environment(**_OPEN_MPI_SETTINGS):
                from mpi4py import MPI
        except ImportError:
            raise missing_extra(f"{expected.size} ranks were started, but mpi4py", "mpi") from None
        except RuntimeError as error:
            raise UsageError(f"{expected.size} ranks were started, but {str(error).splitlines()[0]}") from None
        self.world = MPI.COMM_WORLD.Dup()
        self.rank = self.world.rank
        self.size = self.world.size
        if self.size != expected.size:
            seen = f"{MPI.get_vendor()[0]} under mpi4py sees {self.size}"
            raise UsageError(f"{expected.size} ranks were started, but {seen}; {_how_to_connect()}")
        host = self.world.Split_type(MPI.COMM_TYPE_SHARED)
        # A launcher may have given each rank its own GPUs or cores. Only ranks that see the same ones divide them.
        self.local_rank, self.local_size = _place_among_rivals(host, _visible_gpus())
        is_free_to_move = any(self.allgather(is_bound_by_default()))
        self._all_cores = cores_without_binding() if is_free_to_move else usable_cores()
        self._own_cores = self._all_cores
        place, rivals = _place_among_rivals(host, self._all_cores)
        if count := len(self._all_cores) // rivals:
            self._own_cores = self._all_cores[place * count : (place + 1) * count]
        _use_cores(self._own_cores)

    @contextmanager
    def all_cores(self) -> Iterator[None]:
        """Lets this rank run on all the cores that it started with, while the others wait for it."""
        _use_cores(self._all_cores)
        try:
            yield
        finally:
            _use_cores(self._own_cores)

    def release_cores(self) -> None:
        """Lets this process run on all the cores that it started with, for good."""
        _use_cores(self._all_cores)

    def broadcast[T](self, value: T) -> T:
        """Returns rank 0's `value` on every rank. The others sleep until it is ready."""
        from mpi4py.util import pkl5  # It is not limited to 2 GiB, which a large model's state exceeds.

        arrived = self.world.Ibarrier()
        while not arrived.Test():  # MPI would spin, and take a core from a rank 0 that is still working.
            time.sleep(_POLL_SECONDS)
        received = pkl5.Intracomm(self.world).bcast(value)
        return value if self.is_master else received

    def scatter[T](self, values: Sequence[T] | None) -> T:
        """Returns this rank's element of rank 0's `values`."""
        return self.world.scatter(values)

    def allgather[T](self, value: T) -> list[T]:
        """Returns every rank's `value`, in the order of the ranks."""
        return self.world.allgather(value)

    def abort(self, status: int) -> NoReturn:
        """Has MPI end every rank with this exit status."""
        self.world.Abort(status)
        raise SystemExit(status)


def _how_to_connect() -> str:
    """Returns the remedy for ranks that were started together, but of which MPI sees only one."""
    is_srun = "SLURM_STEP_NUM_TASKS" in os.environ and "OMPI_COMM_WORLD_SIZE" not in os.environ
    if is_srun and "PMIX_RANK" not in os.environ:
        return "give srun --mpi=pmix, or --mpi=pmi2 for MPICH"
    return "the launcher and mpi4py must come from the same MPI library"


def _visible_gpus() -> tuple[str | None, bytes]:
    """Returns a value that is equal on ranks that see the same GPUs.

    Slurm can confine ranks to different GPUs that each knows as number 0, so their serial numbers count too.
    """
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout if shutil.which("nvidia-smi") else b""
    return os.environ.get("CUDA_VISIBLE_DEVICES"), listing


def _place_among_rivals(host: Any, resource: object) -> tuple[int, int]:
    """Returns this rank's place among the ranks of the `host` that have the same `resource`, and their number."""
    rivals = [rank for rank, theirs in enumerate(host.allgather(resource)) if theirs == resource]
    return rivals.index(host.rank), len(rivals)


def _use_cores(cores: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def connect() -> Ranks:
    """Returns the ranks of this job. MPI is loaded only if a launcher started several processes."""
    if launch().size > 1:
        return MpiRanks(launch())
    if is_bound_by_default():
        _use_cores(cores_without_binding())
    return Ranks()

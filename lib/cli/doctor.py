"""Shows what this installation has. Under mpirun, every rank reports."""

import platform
import shutil
from collections.abc import Callable
from importlib.util import find_spec

from .. import __version__, hardware
from ..distributed.ranks import Ranks
from ..errors import EXIT_FAILED
from ..settings.sources import parse_flags
from ..settings.training import HardwareSettings


def main(argv: list[str], ranks: Ranks) -> int:
    """Runs `nmt doctor`, and returns a failing exit status if MPI or Horovod is broken."""
    settings = HardwareSettings(**parse_flags(HardwareSettings, argv, "doctor", __doc__))
    machine = hardware.start(settings, ranks.local_rank, ranks.local_size)
    import tensorflow as tf

    facts = {
        "rank": f"{ranks.rank} of {ranks.size}, on {platform.node()}",
        "versions": f"tickmt {__version__}, Python {platform.python_version()}, TensorFlow {tf.__version__}",
        "GPUs seen": str(len(tf.config.list_physical_devices("GPU"))),
        "training on": str(machine),
        "mpirun": shutil.which("mpirun") or "not on the PATH",
        "MPI": _probe("mpi4py", _describe_mpi),
        "Horovod": _probe("horovod", _describe_horovod),
    }
    reports = ranks.allgather("\n".join(f"{name + ':':<13}{value}" for name, value in facts.items()))
    if ranks.is_master:
        print("\n\n".join(reports))
    return EXIT_FAILED if any("BROKEN" in report for report in reports) else 0


def _probe(module: str, describe: Callable[[], str]) -> str:
    """Returns what `describe` says of an optional `module`, or that the module is missing or broken."""
    try:
        return describe() if find_spec(module) else f"{module} is not installed"
    except Exception as error:
        return f"BROKEN: {' '.join(str(error).splitlines())}"


def _describe_mpi() -> str:
    from mpi4py import MPI

    from ..distributed.reducers import loaded_mpi_libraries

    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))} ({', '.join(loaded_mpi_libraries())})"


def _describe_horovod() -> str:
    from ..distributed.reducers import import_horovod

    hvd = import_horovod()
    from horovod import __version__

    return f"{__version__}, {'with' if hvd.nccl_built() else 'without'} NCCL"

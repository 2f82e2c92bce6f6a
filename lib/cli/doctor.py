"""Shows what this installation has. Under mpirun, every rank reports, and the link between them is measured."""

import platform
import shutil
from collections.abc import Callable
from importlib.util import find_spec

from .. import __version__, hardware
from ..distributed.ranks import Ranks
from ..errors import EXIT_FAILED
from ..settings.sources import parse_flags
from ..settings.training import HardwareSettings, RankSettings

_BASE_GRADIENT_BYTES = 122e6  # The base model has 61 million weights, which travel in 16 bits.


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
        print("\n\n".join(reports), flush=True)
    if any("BROKEN" in report for report in reports):
        return EXIT_FAILED
    if ranks.size > 1:
        link = _describe_link(ranks)
        if ranks.is_master:
            print(f"\n{link}")
    return 0


def _describe_link(ranks: Ranks) -> str:
    """Measures the link through the provider that training would choose. All ranks call it."""
    from ..distributed.link import measure_link
    from ..distributed.reducers import choose_reducer

    reducer = choose_reducer(RankSettings(), ranks)
    link = measure_link(reducer)
    # In a sum, each rank sends all but its own slice twice.
    bits_per_second = 8 * link.bytes_per_second * 2 * (ranks.size - 1) / ranks.size
    base_seconds = _BASE_GRADIENT_BYTES / link.bytes_per_second
    return (
        f"link:        {bits_per_second / 1e9:.3g} Gbit/s from each rank, through {reducer.name}\n"
        f"summing:     {1000 * link.latency:.1f} ms for one number, {1000 * base_seconds:,.0f} ms for base's gradients"
    )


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

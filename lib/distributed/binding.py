"""Finds out whether Open MPI has tied this rank to one core merely by default.

That default suits programs with one thread. Open MPI does not tell a rank who chose its binding, so this looks wherever
a user can have chosen one, and leaves it alone in any doubt.
"""

import os
import re
from itertools import takewhile
from pathlib import Path

from ..process import usable_cores

_PROGRAM = "nmt"
_LAUNCHERS = {"mpirun", "mpiexec", "prterun", "orterun"}
# Each of mpirun's options that place ranks, or that name a file which can, has one of these words.
_PLACING_OPTION = re.compile(r"bind|map|cpu|rank|slot|hwloc|app|tune|param_file|^-+rf$")
_PLACING_PARAMETER = re.compile(r"^\s*((OMPI|PRTE)_MCA_)?(hwloc|rmaps|bindto|mapby|mca_base_param_file)", re.MULTILINE)
_PARAMETER_FILES = ("~/.openmpi/mca-params.conf", "~/.prte/mca-params.conf")


def is_bound_by_default() -> bool:
    """Tells whether mpirun started `nmt` itself on this host, with no word on where. Other hosts cannot tell."""
    if not _is_started_directly():
        return False
    launcher, *arguments = _read(f"/proc/{os.getppid()}/cmdline").split("\0")
    options = takewhile(lambda word: Path(word).name != _PROGRAM, arguments)
    if Path(launcher).name.partition(".")[0] not in _LAUNCHERS or any(map(_PLACING_OPTION.search, options)):
        return False
    variables = _read(f"/proc/{os.getppid()}/environ").split("\0")  # It keeps its own parameters from the ranks.
    return not any(map(_PLACING_PARAMETER.search, [*variables, *map(_read, _PARAMETER_FILES)]))


def cores_without_binding() -> list[int]:
    """Returns the cores of Open MPI's own process on this host, if this rank has just one core.

    Whatever taskset, a container or Slurm allows the job is thus still all that it gets.
    """
    own = usable_cores()
    if not _is_started_directly():
        return own
    physical = {_read(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list") for core in own}
    return sorted(os.sched_getaffinity(os.getppid())) if len(physical) == 1 else own


def _is_started_directly() -> bool:
    """Tells whether Open MPI started `nmt`, and not a script or numactl, which may have placed it."""
    return hasattr(os, "sched_getaffinity") and Path(os.environ.get("OMPI_COMMAND", "")).name == _PROGRAM


def _read(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(errors="replace")
    except OSError, RuntimeError:  # The latter means that there is no home folder.
        return ""

"""The cores that ranks get under a real mpirun."""

import json
import os
import sys

import pytest
from helpers import mpirun, run

PLAIN_MPIRUN = [word for word in mpirun() if word not in ("--bind-to", "none")]
PROGRAM = f"""#!{sys.executable}
import os
from tickmt.distributed.binding import is_bound_by_default
from tickmt.distributed.ranks import connect

before = sorted(os.sched_getaffinity(0))
ranks = connect()
with ranks.all_cores():
    found = ranks.allgather([int(is_bound_by_default()), before, sorted(os.sched_getaffinity(0))])
if ranks.is_master:
    print(found)
"""


@pytest.fixture
def launched(tmp_path):
    """Starts a program named nmt, and returns each rank's verdict, with its cores before and after connecting."""
    program = tmp_path / "nmt"
    program.write_text(PROGRAM)
    program.chmod(0o755)

    def launch(*options, **variables):
        result = run([*PLAIN_MPIRUN, *options, program, "--cpu"], env=os.environ | variables, timeout=60)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return launch


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_plain_mpirun_leaves_the_ranks_all_its_cores(launched, ranks):
    for is_default, _, after in launched("-np", ranks):
        assert is_default
        assert set(after) == os.sched_getaffinity(0)


@pytest.mark.parametrize(
    ("options", "variables"),
    [(["--bind-to", "core"], {}), (["env"], {}), ([], {"PRTE_MCA_hwloc_default_binding_policy": "core"})],
)
def test_a_binding_that_the_user_may_have_chosen_stays(launched, options, variables):
    ((is_default, before, after),) = launched("-np", 1, *options, **variables)
    assert not is_default
    assert after == before

"""The share of an update that Muon's iterations take, with five plain steps and with the option `quick`."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from common import MULTI30K, NMT, corpus_flags, logged, run

WIDTH_256 = {"hid_size": 256, "ff_size": 512, "num_heads": 4, "num_layers_enc": 4, "num_layers_dec": 2}
# The batch at width 256 is the one that `default` has in the shortest run for which it chooses that width.
WORKLOADS = {
    "256": ["--config", "multi30k", "--hp", WIDTH_256, "--batch-len", 4800],
    "base": ["--config", "base"],
}


def iteration_seconds(weights: Path, precision: str, lanes: int, is_quick: bool) -> float:
    """Times the iterations alone, on the kernels of a checkpoint."""
    import numpy as np
    import tensorflow as tf

    from tickmt.train.optimizers import names_by_shape
    from tickmt.train.orthogonalising import orthogonalise

    with np.load(weights) as stored:
        kernels = {name: tf.linalg.l2_normalize(stored[name]) for name in stored if name.endswith("/kernel")}
    stacks = [[kernels[name] for name in names] for names in names_by_shape(kernels)]
    iterate = tf.function(lambda stacks: [orthogonalise(x, tf.as_dtype(precision), lanes, is_quick) for x in stacks])
    seconds = []
    for _ in range(3):
        began = time.monotonic()
        iterate(stacks)
        seconds.append(time.monotonic() - began)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--updates", type=int, default=8)
    parser.add_argument("--precision", default="float32", choices=("float32", "bfloat16"))
    parser.add_argument("--lanes", type=int, default=1, help="as many as there are cores")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [*WORKLOADS[args.workload], *corpus_flags(MULTI30K / "train.en", MULTI30K / "train.de")]
        flags += ["--optimizer-opts", {"quick": True}, "--precision", args.precision, "--lanes", args.lanes]
        flags += ["--folder", folder, "--num-batches", args.updates, "--time-every-steps", 1, "--dev-split", 0]
        run([*NMT, "train", *flags])
        records = [record for record in logged(folder) if "Time/tokens_per_second" in record]
        tokens = records[-1]["Train/tokens"] / args.updates
        update = tokens / statistics.median(record["Time/tokens_per_second"] for record in records[1:])
        weights = folder / "checkpoint/model-latest.npz"
        quick, plain = (iteration_seconds(weights, args.precision, args.lanes, is_quick) for is_quick in (True, False))
    print(f"quick: {quick:.3f} s of an update's {update:.3f} s, which is {quick / update:.1%}")
    print(f"plain: {plain:.3f} s, which would be {plain / (update - quick + plain):.1%}")


if __name__ == "__main__":
    main()

"""Exports the training step as StableHLO, with real batches, for `stablehlo_run.py` on a host without TensorFlow.

Other flags are those of `nmt train`. Without `--config`, the model is Transformer base. An update
is always one batch, and is compiled whole.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from common import corpus_flags, generated_corpus

import tickmt
from tickmt.settings import schema
from tickmt.settings.sources import parse_flags
from tickmt.settings.training import Settings
from tickmt.tf_runtime import import_tensorflow

WORKLOAD = {"precision": "bfloat16", "batch_maker": "packed", "dev_split": 0}
UNTIMED_PACE = {"seconds": 1.0, "tokens": 1.0, "epochs": 1.0}
PUBLISHED_BASE = {
    "config": "base",
    "batch_len": 24_000,
    "hp": {"ff_size": 2048, "ffn_type": "conv_relu", "dense_bias": True, "rotary_base": 0},
    "optimizer": "adamw",
}


def lower(step, variables: list, inputs: tuple) -> str:
    """The program from (*inputs, *variables), all flattened, to (results, *variables)."""
    import tensorflow as tf  # Not before tickmt has set it up.

    @tf.function(jit_compile=True, autograph=False)
    def update(sides, rate, average_rate):
        for variable in variables:  # Arguments go by first use, and only written variables come back.
            variable.assign(variable + 0, read_value=False)
        return step._update(step._gradients(sides), rate, average_rate)

    return update.experimental_get_compiler_ir(*tf.nest.map_structure(tf.constant, inputs))(stage="stablehlo")


@dataclass
class Export(tickmt.Ticker):
    """Stands in for the step to see what the loop gives it, and leaves before any checkpoint is written."""

    output: str
    count: int
    check: bool
    updates: list = field(default_factory=list)

    def on_started(self, run: tickmt.Run) -> None:
        self.folder, self.variables = Path(self.output), run.step.weights | run.step.state
        run.step._make_update = partial(self.record, run.step, run.step._make_update)
        first = self.values()
        self.state = {name: [x.shape, x.dtype.name, float(x.mean()), float(x.std())] for name, x in first.items()}
        if self.check:
            np.savez(self.folder / "first.npz", **first)

    def values(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables.items()}

    def record(self, step, make_update, batches, *rates):
        [[sides]] = batches
        rate, average_rate = map(float, rates)
        arrays = {}
        for index, side in enumerate(sides):  # The default problem has no values.
            fields = side._asdict() | (side.sample._asdict() if side.sample else {})
            arrays |= {f"{index}/{name}": x for name, x in fields.items() if isinstance(x, np.ndarray)}
        np.savez_compressed(self.folder / f"batch-{len(self.updates)}.npz", **arrays)
        program = f"step-{'-'.join('x'.join(map(str, side.ids.shape + side.grid.shape)) for side in sides)}.mlir"
        if all(update["program"] != program for update in self.updates):
            (self.folder / program).write_text(lower(step, [*self.variables.values()], (sides, rate, average_rate)))
        values = make_update(batches, *rates) if self.check else import_tensorflow().zeros(len(step._result_names))
        results = dict(zip(step._result_names, values.numpy().tolist()))
        tokens = int(np.count_nonzero(sides[-1].examples))
        self.updates.append({"program": program, "rates": [rate, average_rate], "tokens": tokens, "results": results})
        return values

    def after_decisions(self, run: tickmt.Run) -> None:
        if len(self.updates) < self.count and not run.ending:
            return
        if self.check:
            np.savez(self.folder / "last.npz", **self.values())
        about = {"hp": run.settings.hp, "precision": run.step.hardware.precision, "weights": list(run.step.weights)}
        about |= {"optimizer": run.settings.optimizer}
        about |= {"results": run.step._result_names, "state": self.state, "updates": self.updates}
        (self.folder / "about.json").write_text(json.dumps(about))
        print(f"Wrote {self.folder}: {sum(path.stat().st_size for path in self.folder.iterdir()) / 1e6:.1f} MB")
        sys.exit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--updates", type=int, default=8, help="how many batches to keep")
    parser.add_argument("--check", action="store_true", help="also train on them, and keep the first and last state")
    args, flags = parser.parse_known_args()
    if args.updates < 1 or any(args.output.glob("*")):
        parser.error("give a new or empty folder, and at least one update")
    try:
        if not any(flag.startswith(("--train-src", "--train_src")) for flag in flags):
            flags = [*map(str, corpus_flags(*generated_corpus(1_000_000, 5, 45))), *flags]
        given = parse_flags(Settings, flags, "train", None)
        model = {} if "config" in given else PUBLISHED_BASE
        settings = schema.merge(WORKLOAD, model, given, {"compile": "step", "update_batches": 1})
        ticker = {"output": str(args.output), "count": args.updates, "check": args.check}
        args.output.mkdir(parents=True, exist_ok=True)
        import_tensorflow()
        # A run would first time some updates, and one of a GPU's size takes a CPU minutes.
        untimed = mock.patch("tickmt.task.budget.time_updates", return_value=SimpleNamespace(**UNTIMED_PACE))
        with tempfile.TemporaryDirectory() as folder, untimed:
            tickmt.train_model(**settings | {"folder": folder, "tickers": {"__main__.Export": ticker}})
    except tickmt.UsageError as error:
        parser.error(str(error))

import re
import sys

import pytest
from helpers import ROOT, TINY_HP, run

pytestmark = pytest.mark.slow


def test_exported_step_under_jax_matches_tensorflow(toy, tmp_path):
    def script(name, *flags):
        finished = run([sys.executable, ROOT / f"benchmarks/stablehlo_{name}.py", tmp_path / "export", *flags])
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    # The keys' biases have only rounding errors for a gradient, and Adam's usual epsilon would magnify those.
    optimizer = {"optimizer_opts": {"epsilon": 1e-4}, "learning_rate": 0.01, "decay_policy": "constant"}
    flags = toy.flags(tmp_path / "run", hp=TINY_HP | {"ff_size": 32}, precision="float32", **optimizer)
    script("export", "--check", "--updates", 3, *flags)
    output = script("run", "--rounds", 1, "--passes", 1, "--torch", "eager")
    errors = {name: float(error) for name, error in re.findall(r"from TensorFlow in (\S+): (\S+)", output)}
    names = ("loss", "weights", "optimizer/mean", "optimizer/square", "average")
    assert errors == pytest.approx(dict.fromkeys(names, 0), abs=1e-4)
    assert "tickmt / PyTorch eager" in output


def test_the_default_recipe_is_exported_without_training_and_has_a_baseline(toy, tmp_path):
    folder = tmp_path / "export"
    flags = ["--config", "default", "--train-src", toy.src, "--train-dst", toy.dst, "--precision", "float32"]
    flags += ["--hp", {"hid_size": 16, "num_layers": 1}, "--updates", 2]
    exported = run([sys.executable, ROOT / "benchmarks/stablehlo_export.py", folder, *flags])
    assert exported.returncode == 0, exported.stderr
    timed = run([sys.executable, ROOT / "benchmarks/stablehlo_run.py", folder, "--rounds", 1, "--torch", "eager"])
    assert "tickmt / PyTorch eager" in timed.stdout, timed.stderr

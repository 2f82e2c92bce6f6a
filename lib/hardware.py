"""Starts TensorFlow quietly, with the devices, threads and precision that suit the machine."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .console import log
from .errors import TickmtError, UsageError
from .settings.training import HardwareSettings

_MAX_LANES = 8  # Each lane holds a whole gradient.


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    compile: str
    lanes: int
    gpus: int = 0  # That this rank has picked.

    @property
    def is_gpu(self) -> bool:
        return self.gpus > 0

    def place(self, device: str) -> str:
        """TensorFlow's name for one of the rank's devices; empty for the usual one, and without GPUs."""
        wanted = wanted_gpus(device)
        if wanted is None or wanted == [0] or not self.gpus:
            return ""
        if len(wanted) > 1 or max(wanted, default=0) >= self.gpus:
            raise UsageError(f"a rank has {self.gpus} GPU(s), so no {device}; raise --mpi-gpu-count-per-process")
        return f"/gpu:{wanted[0]}" if wanted else "/cpu:0"

    def __str__(self) -> str:
        compiled = {"step": "XLA for the whole step", "kernels": "XLA kernels", "off": "no XLA"}[self.compile]
        return f"{self.device}, {self.precision}, {compiled}, {self.lanes} lane(s)"


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def start(settings: HardwareSettings, local_rank: int = 0, local_size: int = 1) -> Hardware:
    """Call this before anything imports TensorFlow: most of these choices cannot be made later."""
    wanted = wanted_gpus(settings.device)
    _keep_freed_memory()
    tf, gpus = _import_tensorflow()
    if wanted and max(wanted) >= len(gpus):
        raise UsageError(f"--device {settings.device}: TensorFlow sees {len(gpus)} GPU(s); see nmt doctor")
    gpus = gpus if wanted is None else [gpus[index] for index in wanted]
    count = settings.mpi_gpu_count_per_process
    if gpus and len(gpus) < local_size * count:
        raise UsageError(f"{local_size} rank(s) on this host need {count} GPU(s) each, but it has {len(gpus)}")
    gpus = gpus[local_rank * count : (local_rank + 1) * count]
    cores = len(usable_cores())
    lanes = 1 if gpus or settings.compile == "step" else settings.lanes or min(cores, _MAX_LANES)
    with suppress(RuntimeError):  # A program that has used TensorFlow already keeps its own choices.
        _set_up_gpus(tf, gpus, settings)
        if not gpus:
            tf.config.threading.set_intra_op_parallelism_threads(1 if lanes >= cores else cores)
            tf.config.threading.set_inter_op_parallelism_threads(cores)
    _keep_sums_private()
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    if gpus:
        details = tf.config.experimental.get_device_details(gpus[0])
        device = details.get("device_name", "GPU")
        has_bfloat16 = details.get("compute_capability", (0, 0)) >= (8, 0)
    else:
        device, cpu = f"{cores} CPU core(s)", Path("/proc/cpuinfo")
        has_bfloat16 = cpu.exists() and bool(re.search("avx512_bf16|amx_bf16", cpu.read_text()))
    precision = "bfloat16" if has_bfloat16 else "float32"
    compiled = "off" if getattr(settings, "tfdbg", False) else "step" if gpus else "kernels"
    return Hardware(
        device,
        precision if settings.precision == "auto" else settings.precision,
        compiled if settings.compile == "auto" else settings.compile,
        lanes,
        len(gpus),
    )


@contextmanager
def memory_advice(setting: str) -> Iterator[None]:
    """Turns running out of memory into a message that names the setting to lower."""
    import tensorflow as tf

    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError):
        raise TickmtError(f"out of memory; lower {setting}") from None


def wanted_gpus(device: str) -> list[int] | None:
    if not device:
        return None
    names = [name.strip("'\" ") for name in device.lower().strip("[] ").split(",")]
    if all(re.fullmatch(r"/?(device:)?cpu(:0)?", name) for name in names):
        return []
    if not all(re.fullmatch(r"/?(device:)?gpu:\d+", name) for name in names):
        raise UsageError(f"--device must be /cpu:0, /gpu:N or a list of GPUs, not {device!r}")
    return [int(name.rpartition(":")[2]) for name in names]


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and every step would fault them in again."""
    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD, at its maximum


def release_freed_memory() -> None:
    """What the lanes have freed is of no use to other threads, so a copy of the weights would come on top of it."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def _keep_sums_private() -> None:
    """In a large model, Grappler's memory optimizer moves sums into variables that two lanes would then fight over.

    It has no public switch.
    """
    from tensorflow.core.protobuf.config_pb2 import ConfigProto
    from tensorflow.python.eager.context import context

    config = context()._config or ConfigProto()
    config.graph_options.rewrite_options.memory_optimization = config.graph_options.rewrite_options.NO_MEM_OPT
    context()._config = config


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Importing TensorFlow makes many objects and next to no garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _import_tensorflow() -> tuple[Any, list[Any]]:
    """TensorFlow and its GPUs. What it prints as it loads is shown only if something is wrong."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    is_fine = False
    with tempfile.TemporaryFile() as chatter, _no_collecting():
        sys.stderr.flush()
        standard_error = os.dup(2)
        os.dup2(chatter.fileno(), 2)
        try:
            import tensorflow as tf

            gpus = tf.config.list_physical_devices("GPU")
            is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            is_fine = bool(gpus) or is_hidden or not Path("/dev/nvidiactl").exists()
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
            if not is_fine:
                chatter.seek(0)
                sys.stderr.write(chatter.read().decode(errors="replace"))
    if not is_fine:
        log.warning("This machine has a GPU that TensorFlow cannot use; install tickmt's gpu extra")
    tf.get_logger().setLevel("ERROR")
    return tf, gpus


def _set_up_gpus(tf: Any, gpus: list[Any], settings: HardwareSettings) -> None:
    tf.config.set_visible_devices(gpus, "GPU")
    if gpus and settings.precision == "float32":
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if gpus and settings.gpu_allow_growth:
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # Unlike set_memory_growth, this admits a limit too.
    if settings.gpu_memory_fraction != HardwareSettings.gpu_memory_fraction:  # Which is about TensorFlow's own.
        for gpu in gpus:
            total = _gpu_memory(tf.config.experimental.get_device_details(gpu).get("device_name"))
            limit = tf.config.LogicalDeviceConfiguration(memory_limit=total * settings.gpu_memory_fraction)
            tf.config.set_logical_device_configuration(gpu, [limit])


def _gpu_memory(name: str) -> int:
    """In MiB. TensorFlow takes limits only in those, and does not tell the total."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, check=True, text=True).stdout.splitlines()
        return int(dict(line.rsplit(", ", 1) for line in lines)[name])
    except (OSError, subprocess.SubprocessError, KeyError, ValueError):
        raise UsageError(f"nvidia-smi does not tell the memory of {name}; use --gpu-allow-growth instead") from None

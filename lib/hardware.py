"""Chooses the devices, threads and precision that suit the machine, and starts TensorFlow with them."""

import math
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .console import log
from .errors import TickmtError, UsageError
from .process import default_environment, usable_cores
from .settings.training import HardwareSettings
from .tf_runtime import disable_memory_optimizer, has_started, import_tensorflow

_MAX_LANES = 8  # Each lane holds a whole gradient.
_BFLOAT16_CAPABILITY = (8, 0)  # NVIDIA's GPUs compute in bfloat16 from Ampere on.


@dataclass(frozen=True)
class Hardware:
    """What one rank computes on, and how, with every `auto` of the `HardwareSettings` decided.

    A lane is a thread that computes a slice of each batch. Only a CPU has more than one.
    """

    device: str  # This describes the device for the log; `place` gives TensorFlow's names.
    precision: str
    compile: str
    lanes: int
    gpus: int = 0  # This rank has picked so many.

    @property
    def is_gpu(self) -> bool:
        """Whether this rank computes on a GPU."""
        return self.gpus > 0

    def place(self, device: str) -> str:
        """Returns TensorFlow's name for one of the rank's devices. It is empty for the usual one, and without GPUs."""
        wanted = wanted_gpus(device)
        if wanted is None or wanted == [0] or not self.gpus:
            return ""
        if len(wanted) > 1 or max(wanted, default=0) >= self.gpus:
            raise UsageError(f"a rank has {self.gpus} GPU(s), so no {device}; raise --mpi-gpu-count-per-process")
        return f"/gpu:{wanted[0]}" if wanted else "/cpu:0"

    def __str__(self) -> str:
        compiled = {"step": "XLA for the whole step", "kernels": "XLA kernels", "off": "no XLA"}[self.compile]
        return f"{self.device} in {self.precision}, with {compiled}"


def start(settings: HardwareSettings, local_rank: int = 0, local_size: int = 1) -> Hardware:
    """Sets TensorFlow up, and returns what it will really use. Once it has run an operation, its devices are fixed."""
    wanted_gpus(settings.device)  # A mistake need not wait for TensorFlow.
    tf = import_tensorflow()
    disable_memory_optimizer()
    gpus = _use_gpus(tf, settings, local_rank, local_size)
    cores = len(usable_cores())
    lanes = settings.lanes or min(cores, _MAX_LANES)
    if gpus or settings.compile == "step":
        lanes = 1
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    if gpus:
        _set_up_gpus(tf, gpus, settings)
        details = tf.config.experimental.get_device_details(gpus[0])
        device = details.get("device_name", "GPU")
        has_bfloat16 = details.get("compute_capability", (0, 0)) >= _BFLOAT16_CAPABILITY
    else:
        _set_up_threads(tf, cores, lanes)
        device = f"{cores} CPU core{'s' if cores > 1 else ''}"
        has_bfloat16 = _cpu_has_bfloat16()
    precision = settings.precision
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16 else "float32"
    return Hardware(device, precision, _what_to_compile(settings, bool(gpus)), lanes, len(gpus))


def _cpu_has_bfloat16() -> bool:
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and bool(re.search("avx512_bf16|amx_bf16", cpu.read_text()))


def _what_to_compile(settings: HardwareSettings, is_gpu: bool) -> str:
    if settings.compile != "auto":
        return settings.compile
    if getattr(settings, "tfdbg", False):  # Only the settings of `nmt train` have this one.
        return "off"
    return "step" if is_gpu else "kernels"


def out_of_memory_errors() -> tuple[type[Exception], ...]:
    """Returns the errors with which Python and TensorFlow say that memory has run out."""
    import tensorflow as tf

    return MemoryError, tf.errors.ResourceExhaustedError


@contextmanager
def memory_advice(setting: str) -> Iterator[None]:
    """Turns running out of memory into a message that names the setting to lower."""
    try:
        yield
    except out_of_memory_errors():
        raise TickmtError(f"out of memory; lower {setting}") from None


class InPartsThatFit[T]:
    """Calls `function` on a batch, which is a sequence. Once memory has run out, it calls it on parts of each batch.

    Later batches are cut as finely, since TensorFlow waits ten seconds for memory before each failure.
    """

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function = function
        self.parts = 1

    def __call__(self, batch: Any) -> list[T]:
        """Returns a result for each part, in order. Only a single item that does not fit raises the error."""
        while (parts := self.parts) < len(batch):
            with suppress(*out_of_memory_errors()):  # The error's traceback would keep tensors alive.
                return self._call_on_parts(batch, math.ceil(len(batch) / parts))
            self.parts = 2 * parts
        return self._call_on_parts(batch, 1)

    def _call_on_parts(self, batch: Any, size: int) -> list[T]:
        return [self.function(batch[start : start + size]) for start in range(0, len(batch), size)]


def wanted_gpus(device: str) -> list[int] | None:
    """Returns the numbers of the GPUs that a `device` setting names: none for the CPU, and None if it is empty."""
    if not device:
        return None
    names = [name.strip("'\" ") for name in device.lower().strip("[] ").split(",")]
    if all(re.fullmatch(r"/?(device:)?cpu(:0)?", name) for name in names):
        return []
    if not all(re.fullmatch(r"/?(device:)?gpu:\d+", name) for name in names):
        raise UsageError(f"--device must be /cpu:0, /gpu:N or a list of GPUs, not {device!r}")
    return [int(name.rpartition(":")[2]) for name in names]


def _choose_gpus(tf: Any, settings: HardwareSettings, local_rank: int, local_size: int) -> list[Any]:
    """Returns the GPUs that this rank should have. With nothing asked for, those that a program hid stay hidden."""
    wanted = wanted_gpus(settings.device)
    gpus = tf.config.list_physical_devices("GPU")
    if wanted and max(wanted) >= len(gpus):
        raise UsageError(f"--device {settings.device}: TensorFlow sees {len(gpus)} GPU(s); see nmt doctor")
    if wanted is not None:
        gpus = [gpus[index] for index in wanted]
    elif local_size == 1:
        visible = tf.config.get_visible_devices("GPU")
        if gpus and not visible:
            log.warning("The GPUs were hidden from TensorFlow earlier in this process, so the CPU is used")
        gpus = visible
    count = settings.mpi_gpu_count_per_process
    if gpus and len(gpus) < local_size * count:
        raise UsageError(f"{local_size} rank(s) on this host need {count} GPU(s) each, but it has {len(gpus)}")
    return gpus[local_rank * count : (local_rank + 1) * count]


def _use_gpus(tf: Any, settings: HardwareSettings, local_rank: int, local_size: int) -> list[Any]:
    """Makes this rank's GPUs the ones that TensorFlow uses, and returns them. Refuses if it is too late for that."""
    gpus = _choose_gpus(tf, settings, local_rank, local_size)
    if not has_started():
        tf.config.set_visible_devices(gpus, "GPU")
    # TensorFlow runs on the first visible GPU, so further ones do no harm unless the CPU was asked for.
    in_use = tf.config.get_visible_devices("GPU")[: len(gpus) or 1]
    if in_use != gpus:
        raise UsageError(
            f"TensorFlow has already started on {_names(in_use)} in this process, and cannot move to {_names(gpus)}; "
            "use a new process, or give the same device from the first call on"
        )
    return gpus


def _names(gpus: list[Any]) -> str:
    return ", ".join(gpu.name.removeprefix("/physical_device:") for gpu in gpus) or "the CPU"


def _set_up_threads(tf: Any, cores: int, lanes: int) -> None:
    """Leaves alone the numbers that a host program has chosen, or that TensorFlow has started with."""
    threading = tf.config.threading
    if has_started():
        return
    if not threading.get_intra_op_parallelism_threads():
        threading.set_intra_op_parallelism_threads(1 if lanes >= cores else cores)
    if not threading.get_inter_op_parallelism_threads():
        threading.set_inter_op_parallelism_threads(cores)


def _set_up_gpus(tf: Any, gpus: list[Any], settings: HardwareSettings) -> None:
    """Applies the settings for TensorFloat-32 and for how much GPU memory to take."""
    if settings.precision == "float32":
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if settings.gpu_memory_fraction != HardwareSettings.gpu_memory_fraction:  # TensorFlow takes about that.
        for gpu in gpus:
            total = _gpu_memory(tf.config.experimental.get_device_details(gpu).get("device_name"))
            limit = tf.config.LogicalDeviceConfiguration(memory_limit=total * settings.gpu_memory_fraction)
            try:
                tf.config.set_logical_device_configuration(gpu, [limit])
            except RuntimeError:
                raise UsageError("--gpu-memory-fraction must be given before TensorFlow starts in a process") from None
    if settings.gpu_allow_growth:
        # Unlike set_memory_growth, the variable admits a limit too. It is read as the devices are made.
        with default_environment(TF_FORCE_GPU_ALLOW_GROWTH="true"):
            tf.config.list_logical_devices()


def _gpu_memory(name: str) -> int:
    """Returns a GPU's memory in MiB. TensorFlow takes limits only in those, and does not tell the total."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, check=True, text=True).stdout.splitlines()
        return int(dict(line.rsplit(", ", 1) for line in lines)[name])
    except OSError, subprocess.SubprocessError, KeyError, ValueError:
        raise UsageError(f"nvidia-smi does not tell the memory of {name}; use --gpu-allow-growth instead") from None

"""Starts TensorFlow quietly, with the devices, threads and precision that suit the machine."""

import ctypes
import gc
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from .console import log
from .errors import TickmtError, UsageError
from .settings.training import HardwareSettings

_MAX_LANES = 8  # Each lane holds a whole gradient.
_M_TRIM_THRESHOLD = -1  # These two are the numbers of glibc's options.
_M_MMAP_THRESHOLD = -3
_MAX_MMAP_THRESHOLD = 32 << 20
_CONFIG_MODULE = "tensorflow.python.framework.config"  # The public tf.config cannot turn determinism off.

_has_lost_threads = False  # True in a process that was forked after TensorFlow had started.
_thread_owners: WeakSet[object] = WeakSet()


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
    """Sets TensorFlow up, and returns what it will really use. Once it has run an operation, its devices are fixed."""
    wanted_gpus(settings.device)  # A mistake need not wait for TensorFlow.
    tf = import_tensorflow()
    _keep_sums_private()
    gpus = _use_gpus(tf, settings, local_rank, local_size)
    cores = len(usable_cores())
    lanes = 1 if gpus or settings.compile == "step" else settings.lanes or min(cores, _MAX_LANES)
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    if gpus:
        _set_up_gpus(tf, gpus, settings)
        details = tf.config.experimental.get_device_details(gpus[0])
        device = details.get("device_name", "GPU")
        has_bfloat16 = details.get("compute_capability", (0, 0)) >= (8, 0)
    else:
        _set_up_threads(tf, cores, lanes)
        device = f"{cores} CPU core(s)"
        cpu = Path("/proc/cpuinfo")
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


def forked_error() -> TickmtError:
    """Returns the error for a forked process, which would wait for ever for threads that only its parent has."""
    return TickmtError(
        "this process was forked after a model was loaded or TensorFlow had started, and their threads do not survive "
        "a fork; start workers with multiprocessing.get_context('spawn') and load the model in each, or fork first"
    )


def _has_started() -> bool:
    """Tells whether TensorFlow has made its devices and threads, for us or for a host program."""
    module = sys.modules.get("tensorflow.python.eager.context")
    context = getattr(module, "_context", None)
    return context is not None and context._context_handle is not None


def never_free_after_fork(owner: object) -> None:
    """Marks an object whose destructor waits for its threads, which in a forked process would be for ever."""
    _thread_owners.add(owner)


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = _has_started()
    for owner in _thread_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # An ordinary reference would be dropped at exit.


os.register_at_fork(after_in_child=_note_fork)


def silence_tensorflow() -> None:
    """Leaves only TensorFlow's errors on standard error for good, which suits a command but not a host program."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextmanager
def default_environment(**defaults: str) -> Iterator[None]:
    """Sets variables that a library reads once, unless the user has set them. Later child processes do not get them."""
    missing = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


@contextmanager
def restoring_arithmetic() -> Iterator[None]:
    """Puts op determinism and TensorFloat-32 back afterwards, as those switches hold for the whole process."""
    config: Any = sys.modules.get(_CONFIG_MODULE)
    was_deterministic = config.is_op_determinism_enabled() if config else False
    had_tf32 = config.tensor_float_32_execution_enabled() if config else True
    try:
        yield
    finally:
        if config := sys.modules.get(_CONFIG_MODULE):
            config.enable_tensor_float_32_execution(had_tf32)
            if config.is_op_determinism_enabled() and not was_deterministic:
                config.disable_op_determinism()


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


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from handing large freed blocks back to the kernel, as every step would fault them in again."""
    _set_malloc_option(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    _set_malloc_option(_M_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        # glibc cannot go back to adapting its thresholds, so they stay where large blocks would have taken them.
        _set_malloc_option(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD)
        release_freed_memory()


def _set_malloc_option(option: int, value: int) -> None:
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").mallopt(option, value)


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


def import_tensorflow() -> Any:
    """Returns TensorFlow, with its devices still open to choice. What it prints is shown only if something is wrong."""
    if _has_lost_threads:
        raise forked_error()
    return _import_quietly()


@cache
def _import_quietly() -> Any:
    is_fine = False
    environment = default_environment(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="1")
    with environment, tempfile.TemporaryFile() as chatter, _no_collecting():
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
    return tf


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
    if not _has_started():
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
    if _has_started():
        return
    if not threading.get_intra_op_parallelism_threads():
        threading.set_intra_op_parallelism_threads(1 if lanes >= cores else cores)
    if not threading.get_inter_op_parallelism_threads():
        threading.set_inter_op_parallelism_threads(cores)


def _set_up_gpus(tf: Any, gpus: list[Any], settings: HardwareSettings) -> None:
    if settings.precision == "float32":
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if settings.gpu_memory_fraction != HardwareSettings.gpu_memory_fraction:  # Which is about TensorFlow's own.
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
    """In MiB. TensorFlow takes limits only in those, and does not tell the total."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, check=True, text=True).stdout.splitlines()
        return int(dict(line.rsplit(", ", 1) for line in lines)[name])
    except (OSError, subprocess.SubprocessError, KeyError, ValueError):
        raise UsageError(f"nvidia-smi does not tell the memory of {name}; use --gpu-allow-growth instead") from None

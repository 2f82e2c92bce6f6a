"""Imports TensorFlow quietly, and handles the state that it keeps for the whole process.

Importing this module does not import TensorFlow.
"""

import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from .console import log
from .process import default_environment, forked_error

_CONFIG_MODULE = "tensorflow.python.framework.config"  # The public tf.config cannot turn determinism off.
_STDERR = 2  # TensorFlow's C++ code writes to this descriptor, past `sys.stderr`.

_has_lost_threads = False  # This is true in a process that was forked after TensorFlow had started.


def import_tensorflow() -> Any:
    """Returns TensorFlow, with its devices still open to choice. What it prints is shown only if something is wrong."""
    if _has_lost_threads:
        raise forked_error()
    return _import_quietly()


@cache
def _import_quietly() -> Any:
    """Imports TensorFlow, and holds its messages back unless the import fails or a GPU is left unusable."""
    is_fine = False
    environment = default_environment(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="1")
    with environment, tempfile.TemporaryFile() as messages, _without_garbage_collection():
        sys.stderr.flush()
        standard_error = os.dup(_STDERR)
        os.dup2(messages.fileno(), _STDERR)
        try:
            import tensorflow as tf

            gpus = tf.config.list_physical_devices("GPU")
            is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            is_fine = bool(gpus) or is_hidden or not Path("/dev/nvidiactl").exists()
        finally:
            os.dup2(standard_error, _STDERR)
            os.close(standard_error)
            if not is_fine:
                messages.seek(0)
                sys.stderr.write(messages.read().decode(errors="replace"))
    if not is_fine:
        log.warning("This machine has a GPU that TensorFlow cannot use; install tickmt's gpu extra")
    return tf


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, because importing TensorFlow makes many objects and next to no garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def silence_tensorflow() -> None:
    """Leaves only TensorFlow's errors on standard error for good, which suits a command but not a host program."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def has_started() -> bool:
    """Tells whether TensorFlow has made its devices and threads, for us or for a host program."""
    module = sys.modules.get("tensorflow.python.eager.context")
    context = getattr(module, "_context", None)
    return context is not None and context._context_handle is not None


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


def disable_memory_optimizer() -> None:
    """Turns off Grappler's memory optimizer, which has no public switch.

    In a large model it moves sums into variables that two lanes would then fight over.
    """
    from tensorflow.core.protobuf.config_pb2 import ConfigProto
    from tensorflow.python.eager.context import context

    config = context()._config or ConfigProto()
    config.graph_options.rewrite_options.memory_optimization = config.graph_options.rewrite_options.NO_MEM_OPT
    context()._config = config


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = has_started()


os.register_at_fork(after_in_child=_note_fork)

"""tickmt inside someone else's program: its logging, its forks, its GPUs and its settings."""

import json
import logging
import os
import sys

import pytest
import yaml
from helpers import ROOT, read_lines, run

from tickmt.data.voc import Voc

pytestmark = pytest.mark.slow

STORED = ROOT / "tests/fixtures/format-1/run"
# One program meets every case, because each start of TensorFlow takes seconds. It prints what it saw.
HOST = """
import gc, json, logging, multiprocessing, os, signal, sys
import tickmt

given = json.load(sys.stdin)
seen = {}

def settings():
    handlers = [str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    loggers = [(log.level, len(log.handlers)) for log in map(logging.getLogger, ("", "tickmt"))]
    ours = ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "XLA_FLAGS", "CUDA_VISIBLE_DEVICES")
    return handlers, loggers, logging.raiseExceptions, [os.environ.get(name) for name in ours]

def in_fork(work):
    def child():
        try:
            answers.put(work())
        except tickmt.TickmtError as error:
            answers.put(str(error))

    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    process = context.Process(target=child)
    process.start()
    process.join(10)
    process.kill()
    return "no answer" if answers.empty() else answers.get()

def translate_anew(**options):
    return tickmt.Translator(given["stored"], **options).translate(["one three two"])

seen["before"] = settings()
seen["fork first"] = in_fork(lambda: translate_anew(engine="ctranslate2"))
tickmt.import_model(**given["import"])
from tensorflow.python.eager.context import context
from tensorflow.python.framework import config
seen["import started devices"] = context()._context_handle is not None

tickmt.train_model(**given["poor"], deterministic=True)
seen["after"] = settings()
seen["switches"] = [config.is_op_determinism_enabled(), logging.getLogger("tensorflow").level]

print("The host sets its logging up.", file=sys.stderr)
logging.basicConfig(level=logging.INFO, format="host: %(message)s")
logging.getLogger("tickmt").setLevel(logging.ERROR)
tickmt.train_model(**given["lm"])
logging.getLogger("tickmt").setLevel(logging.NOTSET)
tickmt.train_model(**given["lm"])

translator = tickmt.Translator(given["stored"])
converted = tickmt.Translator(given["stored"], engine="ctranslate2")
model = tickmt.LanguageModel(given["lm"]["folder"])
seen["forks"] = [
    in_fork(lambda: translator.translate(["one"])),
    in_fork(lambda: translator.score(["one"], ["eins"])),
    in_fork(lambda: converted.translate(["one"])),
    in_fork(lambda: model.score(["one"])),
    in_fork(translate_anew),
]

def replace_converted():
    global converted
    converted = tickmt.Translator(given["stored"], engine="ctranslate2")
    gc.collect()
    return converted.translate(["one three two"])

seen["replaced"] = in_fork(replace_converted)
seen["parent"] = translator.translate(["one three two"])
print(json.dumps(seen))
"""
# TensorFlow is real, but for two GPUs that it is told of. Like it, they refuse changes once it has started.
WITH_GPUS = """
import json, sys
import tensorflow as tf
from tensorflow.python.eager.context import context

import tickmt
from tickmt import hardware
from tickmt.settings.training import HardwareSettings

gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{number}", "GPU") for number in range(2)]
visible = list(gpus)

def set_visible_devices(devices, kind):
    if devices != visible and context()._context_handle is not None:
        raise RuntimeError("Visible devices cannot be modified after being initialized")
    visible[:] = devices

tf.config.list_physical_devices = lambda kind: list(gpus)
tf.config.get_visible_devices = lambda kind: list(visible)
tf.config.set_visible_devices = set_visible_devices
tf.config.experimental.get_device_details = lambda gpu: {"device_name": gpu.name}

def start(**settings):
    try:
        return hardware.start(HardwareSettings(**settings)).device
    except tickmt.UsageError as error:
        return str(error)

given = json.load(sys.stdin)
tickmt.import_model(**given["import"])
seen = {"after import": len(visible)}
tickmt.export(given["import"]["folder"], given["export"], "savedmodel")
seen["after export"] = [start(), [gpu.name for gpu in visible]]
seen["too late"] = [start(device="/gpu:1"), start(device="/cpu:0")]
visible.clear()
seen["hidden"] = start()
print(json.dumps(seen))
"""


def import_options(folder):
    return {
        "folder": folder,
        "format": "tf1",
        "weights": STORED / "checkpoint/model-best.npz",
        "ivoc": STORED / "vocabulary/source.json",
        "ovoc": STORED / "vocabulary/target.json",
        "hp": yaml.safe_load((STORED / "config.yaml").read_text())["hp"],
    }


def run_program(program, given):
    """Returns what the program saw, and its standard error."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = run([sys.executable, "-c", program], input=json.dumps(given, default=str), env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


@pytest.fixture(scope="module")
def host(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    Voc("word", ["one"]).save(folder / "poor.voc")
    poor = {"ivoc": folder / "poor.voc", "num_batches": 1}
    given = {
        "stored": STORED,
        "import": import_options(folder / "imported"),
        "poor": toy.settings(folder / "poor", **poor),
        "lm": toy.settings(folder / "lm", model="lm", train_dst="", ovoc="", **poor),
    }
    seen, printed = run_program(HOST, given)
    by_default, once_set_up = printed.split("The host sets its logging up.\n")
    return seen | {"folder": folder, "by default": by_default.splitlines(), "once set up": once_set_up.splitlines()}


def test_warnings_and_nothing_else_are_printed_by_default(host):
    logged = (host["folder"] / "poor/train.log").read_text()
    assert any("COVERS ONLY" in line for line in host["by default"])
    assert all(f"WARNING: {line}" in logged for line in host["by default"]), host["by default"]


def test_the_hosts_logging_decides_what_is_printed(host):
    assert all(line.startswith("host: ") for line in host["once set up"])
    assert sum("COVERS ONLY" in line for line in host["once set up"]) == 1
    assert sum("Finished" in line for line in host["once set up"]) == 1


def test_the_runs_log_is_complete_whatever_the_host_prints(host):
    logged = (host["folder"] / "lm/train.log").read_text()
    assert (logged.count("COVERS ONLY"), logged.count("Finished")) == (2, 2)


def test_the_hosts_settings_stay_as_they_were(host):
    assert host["after"] == host["before"]
    assert host["switches"] == [False, logging.NOTSET]
    assert not host["import started devices"]


def test_a_model_in_a_forked_process_says_what_to_do(host):
    expected = read_lines(STORED.parent / "expected-translations.txt")[:1]
    assert all("get_context('spawn')" in answer for answer in host["forks"]), host["forks"]
    assert host["fork first"] == host["replaced"] == host["parent"] == expected


def test_import_and_export_leave_the_gpu_to_later_calls(tmp_path):
    given = {"import": import_options(tmp_path / "run"), "export": tmp_path / "export"}
    seen, printed = run_program(WITH_GPUS, given)
    assert seen["after import"] == 2
    assert seen["after export"] == ["/physical_device:GPU:0", ["/physical_device:GPU:0"]]
    assert "started on GPU:0 in this process, and cannot move to GPU:1" in seen["too late"][0]
    assert "cannot move to the CPU" in seen["too late"][1]
    assert "CPU" in seen["hidden"]
    assert "The GPUs were hidden" in printed

import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, Toy
from hypothesis import settings

from tickmt import hardware
from tickmt.cli import main
from tickmt.settings.training import HardwareSettings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
hardware.start(HardwareSettings())  # Before any test module imports TensorFlow.


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--slow", action="store_true", help="also run the slow tests, and those that need PyTorch or JAX")
    parser.addoption("--kills", type=int, default=3, help="how often the SIGKILL test kills its run")


def pytest_ignore_collect(collection_path, config):
    """Even importing these tests needs PyTorch."""
    return (collection_path.name == "test_marian.py" and not config.getoption("--slow")) or None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    """Real data that may not be redistributed."""
    path = Path(os.environ.get("NMT_DATA", Path(__file__).parents[2] / "shared/data"))
    if not path.is_dir():
        pytest.skip("needs Multi30k and the original's models; set NMT_DATA to their folder")
    return path


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return Toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def trained(toy, tmp_path_factory):
    """A run folder whose model has learnt the toy language. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("trained")
    toy.train(
        folder,
        hp={"hid_size": 32, "ff_size": 64, "res_dropout": 0.0, "rotary_base": 100, "ffn_type": "swiglu"},
        batch_len=400,
        optimizer="muon",
        learning_rate=0.02,
        decay_policy="warmup_linear",
        decay_steps="10%",
        moving_average="10%",
        num_batches=300,
        checkpoint_every_steps=100,
        params_summary_every_steps=150,
        score_dev_every=100,
        translate_dev=True,
        translate_dev_every=150,
        keep_best=1,
        test_src=toy.dev_src,
        test_dst=toy.dev_dst,
        **toy.dev,
    )
    return folder


@pytest.fixture
def nmt(capsys):
    """Runs a command in this process. Returns its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        status = main.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def example():
    """Finds the one block of code on a page of the manual that holds some text."""

    def find(page, text):
        path = ROOT / (page if page == "README.md" else f"docs/{page}")
        (block,) = (block for block in re.findall(r"```\w*\n(.*?)```", path.read_text(), re.DOTALL) if text in block)
        return block

    return find


@pytest.fixture
def chromium(tmp_path):
    from selenium import webdriver

    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "disable-sync", f"user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser

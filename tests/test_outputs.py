"""What commands write: streams, archives and permissions, and nothing partial after a signal."""

import bz2
import gzip
import json
import lzma
import os
import shlex
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
import yaml
from helpers import NMT, ROOT, read_lines, run, start, wait_until, weights, write_lines

import tickmt
from tickmt.atomic import atomic_write
from tickmt.data.voc import load_voc

STORED = ROOT / "tests/fixtures/format-1"
SOURCE = read_lines(STORED / "dev.en")[0]
TRANSLATION = read_lines(STORED / "expected-translations.txt")[0]
TRANSLATE = ["translate", "--folder", STORED / "run", "--engine", "ctranslate2"]  # It starts without TensorFlow.
DECOMPRESS = {"gz": gzip.decompress, "bz2": bz2.decompress, "xz": lzma.decompress}
# Runs a command, and sends it a signal just as it opens or renames a file with some text in its name.
# It waits until the command has made something in TMPDIR.
SIGNALLED = """
import os, sys
from tickmt.cli.main import main

number, name = int(sys.argv.pop(1)), sys.argv.pop(1)

def watch(event, arguments):
    if event in ("open", "os.rename") and name in str(arguments[0]) and os.listdir(os.environ["TMPDIR"]):
        os.kill(os.getpid(), number)

sys.addaudithook(watch)
main()
"""


def shell(script, command, folder):
    """Runs a script in which `nmt` stands for the command."""
    result = run(["bash", "-c", f'nmt() {{ {shlex.join(map(str, [*NMT, *command]))} "$@"; }}; {script}'], cwd=folder)
    assert result.returncode == 0, result.stderr


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "nmt --output /dev/stdout >> all",
        "nmt --output /dev/stderr 2>> all",
        "nmt --output /dev/fd/5 5>> all",
        "ln -s /dev/stdout first; ln -s first second; nmt --output second >> all",
        "nmt --output >(cat >> all); wait $!",
        "{ echo before; nmt --output /dev/stdout; } > all",
    ],
)
def test_an_open_descriptor_is_appended_to(tmp_path, script):
    write_lines(tmp_path / "all", ["before"])
    shell(script, [*TRANSLATE, "--input", write_lines(tmp_path / "source", [SOURCE])], tmp_path)
    assert read_lines(tmp_path / "all") == ["before", TRANSLATION]


def test_vocabularies_and_weights_on_standard_output_are_whole(toy, tmp_path):
    shell("nmt --outvoc /dev/stdout > voc", ["mkvoc", "--text", toy.src, "--text", toy.dst, "--n-words", 100], tmp_path)
    assert (tmp_path / "voc").read_bytes() == toy.voc.read_bytes()
    shell("nmt --output /dev/stdout >> mean.npz", ["average", "--folder", STORED / "run", "--last", 1], tmp_path)
    np.testing.assert_equal(dict(np.load(tmp_path / "mean.npz")), weights(STORED / "run", 200))


@pytest.mark.parametrize("suffix", DECOMPRESS)
def test_the_name_of_an_archive_gives_an_archive(nmt, toy, tmp_path, suffix):
    output = tmp_path / f"output.{suffix}"
    assert nmt(*TRANSLATE, "--input", write_lines(tmp_path / "source", [SOURCE]), "--output", output)[0] == 0
    assert DECOMPRESS[suffix](output.read_bytes()) == f"{TRANSLATION}\n".encode()

    tickmt.mkvoc(output, text=[toy.src, toy.dst], n_words=100)
    assert DECOMPRESS[suffix](output.read_bytes()) == toy.voc.read_bytes()
    words = json.loads(toy.voc.read_bytes())["words"]
    assert load_voc(output).tokens[3:] == words
    output.write_bytes(toy.voc.read_bytes())  # Earlier releases did not compress.
    assert load_voc(output).tokens[3:] == words

    with pytest.raises(tickmt.UsageError, match=r"name it \*.npz"):
        tickmt.average(STORED / "run", output, last=1)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444], ids=oct)
def test_an_output_keeps_its_mode_even_while_partial(tmp_path, mode):
    output = write_lines(tmp_path / "output", ["old"])
    output.chmod(mode)
    with atomic_write(output) as file:
        assert [mode_of(path) for path in tmp_path.iterdir()] == [mode, mode]
        file.write(b"new")
    assert (mode_of(output), output.read_bytes()) == (mode, b"new")


def test_an_export_keeps_the_mode_of_its_empty_folder(tmp_path):
    (tmp_path / "export").mkdir(mode=0o700)
    tickmt.export(STORED / "run", tmp_path / "export", "ctranslate2")
    assert mode_of(tmp_path / "export") == 0o700


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_translation_and_keeps_the_old_output(tmp_path, number):
    output = write_lines(tmp_path / "output", ["old"])
    process = start([*NMT, *TRANSLATE, "--output", output], stdin=subprocess.PIPE)
    print(SOURCE, file=process.stdin, flush=True)
    wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob(".output*")), process)
    process.send_signal(number)
    assert (process.wait(5), process.stderr.read()) == (-number, "")
    assert (list(tmp_path.iterdir()), read_lines(output)) == ([output], ["old"])


def test_a_translation_under_nohup_outlives_a_hangup(tmp_path):
    command = ["nohup", *NMT, *TRANSLATE, "--output", tmp_path / "output"]
    process = start(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    wait_until(lambda: any(tmp_path.iterdir()), process)
    process.send_signal(signal.SIGHUP)
    process.communicate(f"{SOURCE}\n", timeout=60)
    assert read_lines(tmp_path / "output") == [TRANSLATION]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["mkvoc", "average", "export", "import", "prepare", "translate"])
def test_a_signal_in_the_middle_of_writing_leaves_nothing(toy, tmp_path, command):
    work = tmp_path / "work"
    work.mkdir()
    output = work / "output"
    stored = ["--folder", STORED / "run"]
    vocabularies = STORED / "run/vocabulary"
    imported = ["--ivoc", vocabularies / "source.json", "--ovoc", vocabularies / "target.json"]
    imported += ["--weights", STORED / "run/checkpoint/model-best.npz"]
    imported += ["--hp", yaml.safe_load((STORED / "run/config.yaml").read_text())["hp"]]
    moment, flags = {
        "mkvoc": (".output", ["--text", toy.src, "--n-words", 9, "--outvoc", output]),
        "average": (".output", [*stored, "--last", 1, "--output", output]),
        "export": (".target.json", [*stored, "--format", "ctranslate2", "--output", output]),
        "import": (".config.yaml", [*imported, "--folder", output]),
        "prepare": (".facts.json", toy.flags(tmp_path / "run", cache_dir=work)),
        "translate": ("model.bin", [*TRANSLATE[1:], "--input", toy.dev_src]),
    }[command]
    environment = os.environ | {"TMPDIR": str(work)}
    result = run([sys.executable, "-c", SIGNALLED, int(signal.SIGTERM), moment, command, *flags], env=environment)
    assert result.returncode == -signal.SIGTERM, result.stderr
    assert [path for path in work.iterdir() if path.suffix != ".lock"] == []

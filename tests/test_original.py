"""Scripts, vocabularies and models of the TensorFlow 1 original."""

import ast
import shlex
import shutil

import numpy as np
import pytest
from helpers import metrics, read_lines, write_lines

import tickmt

MODELS = ["baseline", "tied"]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_imported_models_score_and_translate_as_the_original(nmt, data, tmp_path, name):
    given = data / "original" / name
    files = ["--weights", given / "model.npz", "--ivoc", given / "src.voc", "--ovoc", given / "dst.voc"]
    assert (
        nmt("import", "--format", "tf1", *files, "--hp", (given / "hp.txt").read_text(), "--folder", tmp_path)[0] == 0
    )
    common = ["--folder", tmp_path, "--precision", "float32"]
    scores = nmt("score", *common, "--src", given / "src.txt", "--dst", given / "dst.txt")[1]
    np.testing.assert_allclose(np.loadtxt(scores.splitlines()), np.loadtxt(given / "logprob.txt"), atol=1e-3)
    greedy = nmt("translate", *common, "--input", given / "src.txt", "--beam-size", 1)[1]
    assert greedy.splitlines() == read_lines(given / "greedy.txt")
    beam = tickmt.Translator(tmp_path, precision="float32").translate(read_lines(given / "src.txt"))
    assert beam == read_lines(given / "beam4.txt")


def test_weights_that_do_not_match_hp_are_refused(nmt, data, tmp_path):
    given = data / "original/tied"
    hp = ast.literal_eval((given / "hp.txt").read_text()) | {"num_layers": 1}
    files = ["--weights", given / "model.npz", "--ivoc", given / "src.voc", "--ovoc", given / "dst.voc"]
    status, _, log = nmt("import", *files, "--hp", hp, "--folder", tmp_path / "run")
    assert (status, "oder/1/" in log, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_originals_commands_train(nmt, data, tmp_path, monkeypatch, name):
    """In their own layout, where the vocabularies lie in the run folder; cut short, and with less dev text."""
    monkeypatch.chdir(tmp_path)
    for folder in (name, "data"):
        (tmp_path / folder).mkdir()
    for voc in ("src.voc", "dst.voc"):
        shutil.copyfile(data / "original" / name / voc, tmp_path / name / voc)
    for language in ("en", "de"):
        (tmp_path / f"data/train.{language}").symlink_to((data / f"multi30k/bpe/train.{language}").resolve())
        write_lines(tmp_path / f"data/valid.{language}", read_lines(data / f"multi30k/bpe/valid.{language}")[:20])
    command = shlex.split((data / "original" / name / "flags.txt").read_text())[2:]
    assert nmt(*command, "--num-batches", 25, "--compile", "off")[0] == 0
    losses = metrics(tmp_path / name, "Train/loss")
    assert losses[25] < losses[1] - 0.2
    assert list(metrics(tmp_path / name, "Dev/BLEU")) == [25]
    assert (tmp_path / name / "src.voc").read_bytes() == (data / "original" / name / "src.voc").read_bytes()

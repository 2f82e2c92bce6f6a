"""What a newcomer reads: the commands' help, and the log."""

import logging
import re

import pytest
from helpers import read_lines
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tickmt import console
from tickmt.cli import main
from tickmt.settings import schema
from tickmt.settings.sources import shipped_configs
from tickmt.settings.training import Settings
from tickmt.train.tickers.score_lines import log_scores


@pytest.fixture
def help_of(capsys):
    def help_of(command):
        with pytest.raises(SystemExit, match="0"):
            main.run([command, "--help"])
        return capsys.readouterr().out

    return help_of


def flags_in(text):
    return re.findall(r"^  --([\w-]+)", text, re.MULTILINE)


@pytest.mark.parametrize("command", main.COMMANDS)
def test_help_fits_100_columns(help_of, command):
    assert max(map(len, help_of(command).splitlines())) <= 100


def test_help_of_train_starts_with_examples_and_has_every_flag_and_config_once(help_of):
    text = help_of("train")
    start, _, rest = text.partition("Configs")
    assert start.index("nmt train --folder runs/ende --train memory.tmx --budget 30m") < start.index("\n  --folder")
    assert {"folder", "train-src", "config"} <= set(flags_in(start)) and len(flags_in(start)) <= 10
    assert sorted(flags_in(text)) == sorted(map(schema.dashed, schema.fields(Settings)))
    assert all(re.search(rf"^  {name}  +\w", rest, re.MULTILINE) for name in shipped_configs())
    assert "learning-rate" in flags_in(rest.partition("Optimizer and learning rate:")[2].partition("\n\n")[0])


def test_a_bare_train_shows_how_to_start(nmt):
    status, output, log = nmt("train")
    assert (status, output, "nmt train --folder runs/ende --train" in log) == (2, "", True)


@pytest.mark.parametrize("command", ["translate", "evaluate"])
def test_help_shows_no_default_that_the_run_overrides(help_of, command):
    defaults = dict(re.findall(r"--([\w-]+) [NX] [^\[]*\[([^\]]*)\]", " ".join(help_of(command).split())))
    assert (defaults["beam-size"], defaults["batch-size"]) == ("the run's own", "64")


@pytest.fixture
def shown(capsys):
    console.log_to_console(speaks=True)
    return lambda: capsys.readouterr().err.splitlines()


def test_a_long_line_is_wrapped_on_the_console_and_whole_in_the_file(shown, tmp_path):
    clauses = [f"{'/folder' * 9}/model.npz is damaged;", "the run goes on from an older checkpoint"]
    with console.recorded_log() as write_to:
        write_to(tmp_path / "train.log")
        console.log.info("%s", " ".join(clauses))
    assert [line[9:] for line in shown()] == clauses
    assert [line[20:] for line in read_lines(tmp_path / "train.log")] == [" ".join(clauses)]


def test_a_command_to_copy_stays_whole(shown):
    console.log.info("nmt translate --folder %s", "long/" * 30, extra={"is_command": True})
    assert len(shown()) == 1


@given(st.lists(st.sampled_from([" ", "; ", " | ", "\n", "word", "[b]", "/path" * 9, "漢字" * 20]), max_size=30))
def test_wrapping_fits_100_columns_and_loses_nothing(pieces):
    console.log_to_console(speaks=True)
    (handler,) = logging.getLogger("tickmt").handlers
    text = handler.format(logging.makeLogRecord({"msg": "".join(pieces), "levelno": logging.INFO}))
    assert max(map(cell_len, text.split("\n"))) <= 100
    assert "".join(text[9:].split()) == "".join("".join(pieces).split())


def test_each_set_has_its_own_lines_of_scores_with_the_best_metric(shown):
    names = ("loss", "perplexity", "accuracy", "top5_accuracy", "sentence_accuracy")
    log_scores({f"{part}/{name}": 0.12345 for part in ("Dev", "Dev1") for name in names}, "sentence_accuracy", 7)
    assert [line[9:] for line in shown()] == [
        "step 7 | Dev/loss 0.1235 | Dev/perplexity 0.1235 | Dev/accuracy 0.1235",
        "step 7 | Dev/sentence_accuracy 0.1235",
        "step 7 | Dev1/loss 0.1235 | Dev1/perplexity 0.1235 | Dev1/accuracy 0.1235",
        "step 7 | Dev1/sentence_accuracy 0.1235",
    ]


def test_a_runs_own_lines_fit_100_columns_unwrapped(trained):
    lines = [line for line in read_lines(trained / "train.log") if re.search(r" (step|Dev/\w+|Test/\w+) ", line)]
    assert any("signature" in line for line in lines)
    assert [line for line in lines if len(line) > 100] == []

"""The commands take files with both languages as they take plain text, and never mistake the one for the other."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from helpers import as_flags, read_lines, toy_pairs, write_lines
from test_pair_files import FILES, LINES, SWAPPED, po, save, table, tmx

import tickmt
from tickmt.errors import UsageError
from tickmt.task.announcements import corpus_facts
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare
from tickmt.task.texts import training_texts
from tickmt.train.folder import RunFolder

TRAIN = list(zip(*toy_pairs(400, 1)))
DEV = list(zip(*toy_pairs(20, 2)))
NO_PLAIN_TEXT = {"train_src": "", "train_dst": ""}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("memory.tmx", tmx(TRAIN[:300]))
    save("glossary.csv", table([("German", "English"), *(pair[::-1] for pair in TRAIN[300:])]))
    save("checked.csv", table([("de", "en"), *(pair[::-1] for pair in DEV)], ";"))


def pairs_of(text):
    return list(zip(*(read_lines(Path(path)) for path in text.paths)))


def test_pair_files_give_the_run_that_plain_files_give(toy):
    plain = prepare(configure(toy.settings("run", **toy.dev)))
    data = {"train": ["memory.tmx", "glossary.csv"], "dev": "checked.csv", "test": "checked.csv"}
    prepared = prepare(configure(toy.settings("run", **NO_PLAIN_TEXT, **data)))
    assert prepared.plan.corpus == plain.plan.corpus
    assert prepared.plan.dev_sets[0].lines == prepared.plan.test_sets[0].lines == plain.plan.dev_sets[0].lines
    assert prepared.languages == plain.languages == ("en", "de")
    (selection,) = prepared.selections
    assert [selection.corpus.source.place_of(index) for index in (0, 301)] == [("memory.tmx", 2), ("glossary.csv", 3)]


def test_the_manuals_example_is_read_and_logged(toy, nmt, example):
    _, _, *flags = shlex.split(example("data.md", "--train memory.tmx"))
    code, output, log = nmt("prepare", *as_flags(toy.settings("run", **NO_PLAIN_TEXT)), *flags)
    assert (code, output) == (0, "400 examples are ready\n")
    assert "glossary.csv has 100 pairs, en to de, with the sides swapped" in log


def test_an_edited_file_is_read_again(toy):
    settings = configure(toy.settings("run", **NO_PLAIN_TEXT, train="memory.tmx"))
    assert pairs_of(training_texts(settings)[0]) == TRAIN[:300]
    save("memory.tmx", tmx(DEV))
    assert pairs_of(training_texts(settings)[0]) == DEV


def test_rejected_lists_the_entries_that_reading_left_out_in_the_runs_direction(toy):
    unfinished = '#, fuzzy\nmsgid "Open"\nmsgstr "Offen"\n\nmsgid "Close"\nmsgstr ""\n\n'
    save("app.po", po([]) + unfinished + 'msgid "Yes"\nmsgstr "Ja"\n')
    flags = toy.settings("run", **NO_PLAIN_TEXT, train="app.po", src_lang="de", dst_lang="en", rejected="out.jsonl")
    assert tickmt.prepare(**flags) == (1, {"fuzzy": 1, "empty": 1})
    assert list(map(json.loads, read_lines(Path("out.jsonl")))) == [
        {"file": "app.po", "line": 4, "reason": "fuzzy", "src": "Offen", "dst": "Open"},
        {"file": "app.po", "line": 8, "reason": "empty", "src": "", "dst": "Close"},
    ]


def test_corpora_take_pair_files_beside_text_with_tabs(toy):
    corpora = {
        "sheet": {"src": save("sheet.tsv", FILES["ids.tsv"])},
        "turned": {"src": save("turned.tmx", tmx(SWAPPED, ("de", "en"), "de"))},
        "french": {"src": save("french.po", po([("Yes", "Oui")], "Language: fr\\n"))},
        "own": {"src": "sheet.tsv", "src_lang": "de"},
        "pasted": {"src": save("pasted.tsv", '"one"\teins\tnumber\n')},
    }
    texts = training_texts(configure(toy.settings("run", **NO_PLAIN_TEXT, corpora=corpora)))
    assert list(map(pairs_of, texts[:4])) == [LINES, LINES, [("Yes", "Oui")], [pair[::-1] for pair in LINES]]
    assert texts[4].paths == ["pasted.tsv"]


def test_a_run_that_began_on_text_with_tabs_keeps_reading_its_header_as_a_pair(toy):
    """Folders from 0.2.0 have no facts about their corpora, and took every such file as it is."""
    flags = toy.settings("run", **NO_PLAIN_TEXT, corpora={"own": {"src": "own.tsv"}})
    save("own.tsv", table([("en", "de"), *TRAIN], "\t"))
    new = prepare(configure(flags))
    folder = RunFolder("run")
    new.models.save(folder, new.settings)
    folder.checkpoints.path.mkdir()
    for path in (folder.checkpoints.model(1), folder.checkpoints.state(1)):
        path.touch()
    for _ in range(2):  # Each launch writes config.yaml anew.
        resumed = prepare(configure(flags))
        assert len(resumed.selections[0].corpus) == len(TRAIN) + 1
        resumed.models.save(folder, resumed.settings, corpora=corpus_facts(resumed))
    new.models.save(folder, new.settings, corpora=corpus_facts(new))
    assert len(prepare(configure(flags)).selections[0].corpus) == len(TRAIN)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_src": "a.en", "train_dst": "./a.en"}, "both the source and the target; .* --train$"),
        ({"train_src": "glossary.csv"}, r"glossary\.csv is a \.csv file, not plain text .* as --train$"),
        ({"train_src": "catalog"}, "catalog is PO, not plain text"),
        ({"train_src": "memory.tmx", "train_paste": True}, r"memory\.tmx is XML, not plain text"),
        ({"train_src": "sheet.tsv", "train_paste": True}, "first two columns are not its source and target"),
        ({"dev_src": "checked.csv", "dev_dst": "checked.csv"}, "as --dev$"),
        ({"src_lang": "de", "dst_lang": "en"}, "run from en to de, not from de to en"),
        ({"src_lang": "my own"}, "is no language"),
        ({"columns": "1,2"}, "--columns is for a table"),
        ({"columns": "1"}, "columns must be a source and a target"),
        ({"train": "memory.tmx"}, "only one of them"),
        ({**NO_PLAIN_TEXT, "train": "memory.tmx", "model": "lm", "ovoc": ""}, "remove --train$"),
    ],
)
def test_a_file_under_the_wrong_flag_is_refused(toy, changes, message):
    write_lines(Path("a.en"), ["one"])
    save("catalog", FILES["a.po"])
    save("sheet.tsv", FILES["ids.tsv"])
    with pytest.raises(UsageError, match=message):
        prepare(configure(toy.settings("run", **changes)))


@pytest.mark.parametrize("config", ["default", "small"])
def test_a_run_without_text_is_told_both_ways_to_give_it(toy, nmt, config):
    vocabularies = ["--ivoc", toy.voc, "--ovoc", toy.voc] if config == "small" else []
    code, _, log = nmt("train", "--folder", "run", "--config", config, *vocabularies)
    assert (code, "--train FILE, or --train-src and --train-dst" in log) == (2, True)


def test_a_second_source_file_is_refused_rather_than_dropping_the_first(toy, nmt):
    code, _, log = nmt("prepare", *toy.flags("run"), f"--train_src={toy.dev_src}")
    assert code == 2
    assert "--train-src is given twice; give several corpora as --corpora, or repeat --train" in log


@pytest.mark.slow
def test_a_run_on_pair_files_resumes_and_keeps_its_direction(toy, nmt):
    data = {**NO_PLAIN_TEXT, "train": ["memory.tmx", "glossary.csv"], "dev": "checked.csv"}
    for updates in (1, 2):
        assert tickmt.train_model(**toy.settings("run", **data, num_batches=updates)).is_finished
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (stored["src-lang"], stored["dst-lang"]) == ("en", "de")
    assert pairs_of(training_texts(configure({"init_from": "run", "train": "checked.csv"}))[0]) == DEV
    results = [
        json.loads(nmt("evaluate", "--folder", "run", *flags)[1])
        for flags in (["--test", "checked.csv"], ["--src", toy.dev_src, "--dst", toy.dev_dst])
    ]
    assert results[0] | {"speed": 0} == results[1] | {"speed": 0}

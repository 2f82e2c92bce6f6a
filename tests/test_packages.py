"""Packages and CTranslate2 exports: what they hold, what they must not, and that every command opens them."""

import base64
import hashlib
import json
import os
import re
import shutil
import sys
import threading
import tracemalloc
from contextlib import suppress
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import sacrebleu
import sentencepiece
import yaml
from helpers import NMT, ROOT, TINY_HP, distance, mpirun, read_lines, run, toy_pairs, weights, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import KINDS
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import tickmt
from tickmt import LanguageModel, Translator, UsageError
from tickmt.data.voc import MarianVoc, Voc, load_voc
from tickmt.task.configure import configure
from tickmt.task.redacting import without_training_text
from tickmt.task.seq2seq.spec import TranslationSpec
from tickmt.task.seq2seq.text.casing import Truecaser, concealed_word, to_capitals, to_small

FIXTURE = ROOT / "tests/fixtures/package-1"
PACKAGE = FIXTURE / "package"
EXPORT = FIXTURE / "ctranslate2"
SOURCES, TARGETS = map(list, zip(*(line.split("\t") for line in read_lines(FIXTURE / "pairs.tsv"))))
NAME = "McQuixote"
ADDRESS = "board@merger.example"
TAG = "<de|*>"
EVERYDAY = [f"ONE {NAME.upper()} TWO", f"Two, three. Write to {ADDRESS} or <b>jo@example.org</b>!", "", "%s four"]


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_config(folder, change):
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    change(stored)
    (folder / "config.yaml").write_text(yaml.safe_dump(stored))


def shown_to_model(translator, lines, monkeypatch):
    """The ids that reach the engine, on which the text handling has had its whole effect."""
    engine, seen = translator._pipeline.engine, []
    search = engine.search
    monkeypatch.setattr(engine, "search", lambda jobs: seen.extend(job.source for job in jobs) or search(jobs))
    translator.translate(lines)
    return seen


@pytest.fixture(scope="module")
def private_run(toy, tmp_path_factory):
    """A run on raw text with a private name and address, whose files and corpus are named `hush`."""
    work = tmp_path_factory.mktemp("hush")
    sources, targets = toy_pairs(300, 1)
    sources[::10] = [f"{line} {NAME} {ADDRESS}" for line in sources[::10]]
    src, dst = write_lines(work / "hush.en", sources), write_lines(work / "hush.de", targets)
    tickmt.mkvoc(work / "voc", text=[toy.src, toy.dst], type="bpe", n_words=300, tag=TAG)
    corpora = {"hush": {"src": str(src), "dst": str(dst), "tag": TAG, "dst_lang": "de-CH"}}
    changes = {"train_src": "", "train_dst": "", "ivoc": work / "voc", "ovoc": work / "voc", "src_lang": "en"}
    changes |= {"hp": {"custom": {"notes": "hush"}}, "problem_opts": {"custom": {"notes": "hush"}}}
    toy.train(work / "run", corpora=corpora, cache_dir=work / "cache", dump_dir=work / "dump", **changes, **toy.dev)
    return work / "run"


@pytest.fixture(scope="module")
def exported(private_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    for kind in ("tickmt", "ctranslate2"):
        tickmt.export(private_run, folder / kind, kind)
    return folder


@pytest.fixture(scope="module")
def package(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package") / "toy"
    tickmt.export(trained, folder, "tickmt")
    return folder


@pytest.mark.parametrize("folder", [PACKAGE, EXPORT], ids=["package", "ctranslate2"])
def test_version_1_still_translates(folder, monkeypatch):
    translator = Translator(folder, precision="float32")
    assert translator.translate(SOURCES) == TARGETS
    assert (translator.src_lang, translator.dst_lang) == ("en", "de")
    (ids,) = shown_to_model(translator, ["ONE IPHONE"], monkeypatch)
    assert load_voc(folder / "vocabulary/source.json").decode(ids) == "One iPhone"  # It is listed by its hash.


@pytest.mark.parametrize("kind", ["tickmt", "ctranslate2"])
def test_an_export_holds_no_path_and_no_training_text(kind, private_run, exported):
    stored = (private_run / "config.yaml").read_text()
    assert all(secret in stored for secret in (NAME, ADDRESS, "hush"))
    files = files_of(exported / kind)
    files["pieces"] = base64.b64decode(json.loads(files["vocabulary/source.json"])["sentencepiece"])
    for name, data in files.items():
        for secret in (NAME, ADDRESS, "hush", "/tmp", str(private_run.parents[1]), str(ROOT), toy_pairs(1, 1)[0][0]):
            assert secret.lower().encode() not in data.lower(), (name, secret)


@pytest.mark.parametrize("kind", ["tickmt", "ctranslate2"])
def test_an_export_handles_text_as_its_run_does(kind, private_run, exported, monkeypatch):
    ours, theirs = (Translator(folder, engine="ctranslate2", max_len=8) for folder in (private_run, exported / kind))
    shown = shown_to_model(theirs, EVERYDAY, monkeypatch)
    assert shown == shown_to_model(ours, EVERYDAY, monkeypatch)
    text = " ".join(map(load_voc(private_run / "vocabulary/source.json").decode, shown))
    assert NAME in text and ADDRESS in text and "jo@example.org" not in text
    assert theirs.translate(EVERYDAY) == ours.translate(EVERYDAY)
    assert (theirs.src_lang, theirs.dst_lang) == (ours.src_lang, ours.dst_lang) == ("en", "de-CH")
    assert Translator(exported / kind, engine="ctranslate2", tag=TAG).dst_lang == "de-CH"


@given(st.text("aAzZßẞİıiIσςΣǅéÉ", min_size=1, max_size=6))
def test_a_concealed_word_gets_its_case_back(word):
    hidden = concealed_word(word)
    assert concealed_word(hidden) == hidden
    assert Truecaser(Voc("char", []), [hidden]).usual_form(to_small(word)) == word
    assert Truecaser(Voc("char", []), [concealed_word("iPhone")]).usual_form(to_capitals("iPhone")) == "iPhone"


def test_long_words_in_capitals_are_not_kept_in_memory():
    truecaser = Truecaser(load_voc(PACKAGE / "vocabulary/source.json"))
    tracemalloc.start()
    for length in range(10_000, 10_020):
        truecaser.usual_form("A" * length)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100_000


def test_the_notes_of_sentencepieces_trainer_are_dropped(toy, tmp_path):
    prefix = tmp_path / "hush"
    options = {"vocab_size": 25, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(input=toy.src, model_prefix=prefix, **options)
    # Field 4, in which older trainers keep sample sentences, with one such sample.
    model = prefix.with_suffix(".model").read_bytes() + b"\x22\x0c\x0a\x0a\x0a\x08sentence"
    assert str(tmp_path).encode() in model
    voc = MarianVoc(model, [piece.piece for piece in ModelProto.FromString(model).pieces[3:]], [1, 2, 0])
    clean = without_training_text(TranslationSpec.create("transformer", TINY_HP, {"source": voc, "target": voc})).source
    assert not any(secret in clean.model for secret in (b"hush", b"train.en", b"sentence"))
    assert clean.encode(SOURCES).tolist() == voc.encode(SOURCES).tolist()


def test_a_package_has_only_the_chosen_weights_and_every_command_takes_it(trained, package, toy, nmt, tmp_path):
    vocabularies = {"vocabulary/source.json", "vocabulary/target.json"}
    assert set(files_of(package)) == {"README.md", "config.yaml", "checkpoint/model-latest.npz", *vocabularies}
    assert distance(weights(package, "latest"), weights(trained, "best")) == 0
    pairs = ["--src", toy.dev_src, "--dst", toy.dev_dst]
    for command in (["translate", "--input", toy.dev_src], ["score", *pairs]):
        ours, theirs = (nmt(*command, "--folder", folder)[:2] for folder in (trained, package))
        assert ours == theirs and ours[0] == 0
    scores = json.loads(nmt("evaluate", *pairs, "--folder", package, "--ensemble", package, "--baseline", package)[1])
    assert scores["bleu"] > 80 and scores["baseline"]["bleu"]["score"] > 80
    tickmt.export(package, tmp_path / "again", "tickmt")
    assert files_of(tmp_path / "again").keys() == files_of(package).keys()
    for name in ("README.md", "config.yaml"):
        assert (tmp_path / "again" / name).read_text() == (package / name).read_text()


def test_the_card_has_the_scores_of_the_packaged_weights(trained, package, toy, tmp_path):
    card = (package / "README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["language"] == ["en", "de"]
    bleu = sacrebleu.BLEU()
    score = bleu.corpus_score(Translator(package).translate(read_lines(toy.dev_src)), [read_lines(toy.dev_dst)]).score
    assert f"| Test/BLEU | {score:.2f} |" in card and f"Test/BLEU  {bleu.get_signature()}\n" in card
    assert "| Dev/BLEU |" in card and "muon, rate 0.02" in card and "400 examples" in card
    tickmt.export(trained, tmp_path / "early", "tickmt", checkpoint="200")
    assert "BLEU" not in (tmp_path / "early/README.md").read_text()


def test_other_weights_do_not_inherit_a_packages_scores(trained, package, tmp_path):
    tickmt.export(package, tmp_path / "other", "tickmt", checkpoint=str(trained / "checkpoint/model-200.npz"))
    assert "BLEU" not in (tmp_path / "other/README.md").read_text()


def test_a_run_folder_of_the_first_release_is_packaged(tmp_path):
    tickmt.export(ROOT / "tests/fixtures/format-1/run", tmp_path / "package", "tickmt")
    assert "## Recipe" in (tmp_path / "package/README.md").read_text()
    assert not re.search(r"(?m)[ '\"]/\w", (tmp_path / "package/config.yaml").read_text())


def test_a_tag_stays_text_in_the_card(exported):
    assert r"\<de\|\*\>" in (exported / "tickmt/README.md").read_text()


def test_fine_tuning_a_package_equals_fine_tuning_its_run(trained, package, toy, tmp_path):
    data = {"train_src": toy.src, "train_dst": toy.dst, "num_batches": 2, "dev_split": 0, "compile": "off"}
    for name, parent in {"run": trained, "package": package}.items():
        tickmt.train_model(tmp_path / name, init_from=parent, translate_dev=False, **data)
    assert distance(weights(tmp_path / "run"), weights(tmp_path / "package")) == 0


def later_settings(toy, folder, **flags):
    """The settings of a run that starts from the model in `folder`, and of one that starts from its package."""
    package = folder.with_name("package")
    tickmt.export(folder, package, "tickmt")
    flags |= {"folder": folder.with_name("later"), "train_src": toy.src, "train_dst": toy.dst}
    return [configure(flags | {"init_from": parent}) for parent in (folder, package)]


def stored_run(tmp_path, **settings):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1/run", tmp_path / "run")
    edit_config(folder, lambda stored: stored.update({name.replace("_", "-"): x for name, x in settings.items()}))
    return folder


def test_fine_tuning_an_imported_model_has_an_end(toy, tmp_path):
    run = ROOT / "tests/fixtures/format-1/run"
    files = {"ivoc": run / "vocabulary/source.json", "ovoc": run / "vocabulary/target.json"}
    hp = yaml.safe_load((run / "config.yaml").read_text())["hp"]
    tickmt.import_model(tmp_path / "run", "tf1", weights=run / "checkpoint/model-best.npz", hp=hp, **files)
    assert all(0 < later.epochs <= 40 for later in later_settings(toy, tmp_path / "run"))


@pytest.mark.parametrize("problem", ["concrete", "mrt"])
def test_fine_tuning_takes_neither_the_schedule_nor_the_frozen_parts_of_a_second_stage(toy, tmp_path, problem):
    folder = stored_run(tmp_path, problem=problem, num_batches=1000, optimizer_opts={"variables": ["encoder/*"]})
    for later in later_settings(toy, folder):
        assert later.num_batches != 1000 and 0 < later.epochs <= 40
        assert not later.optimizer_options.variables


def test_a_second_stage_cleans_and_splits_as_the_first_did(toy, tmp_path):
    for later in later_settings(toy, stored_run(tmp_path, clean=True, dev_split=7), config="mrt"):
        assert (later.clean, later.dev_split) == (True, 7)


def test_the_options_of_a_users_problem_stay_behind_with_it(toy, tmp_path):
    folder = stored_run(tmp_path, problem="own.py:Pruning", problem_opts={"concrete_coef": 2, "sum_loss": True})
    tickmt.export(folder, tmp_path / "package", "tickmt")
    flags = {"folder": tmp_path / "later", "train_src": toy.src, "train_dst": toy.dst}
    assert configure(flags | {"init_from": tmp_path / "package"}).problem_opts == {"sum_loss": True}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["both ways", "factors", "language model"])
def test_other_kinds_of_run_are_packaged(kind, toy, tmp_path):
    folder, output = tmp_path / "run", tmp_path / "package"
    toy.train(folder, **KINDS[kind](toy, tmp_path) | {"num_batches": 2}, **(toy.dev if kind == "both ways" else {}))
    choice = {"model_name": "back"} if kind == "both ways" else {}
    tickmt.export(folder, output, "tickmt", **choice)
    assert not any(str(tmp_path).encode() in data for data in files_of(output).values())
    if kind == "language model":
        assert LanguageModel(output).score(SOURCES) == LanguageModel(folder).score(SOURCES)
        with pytest.raises(UsageError, match="holds a language model; remove --beam-size"):
            tickmt.export(folder, tmp_path / "other", "tickmt", beam_size=2)
        return
    sources = ["one|||keep two|||turn"] if kind == "factors" else ["eins zwei"]
    packaged = Translator(output)
    assert packaged.score(sources, ["one"]) == Translator(folder, **choice).score(sources, ["one"])
    if choice:
        assert (packaged.src_lang, packaged.dst_lang) == ("de", "en")
        assert re.findall(r"\| (\w+)/loss", (output / "README.md").read_text()) == ["Dev_back"]


def test_a_class_that_a_package_names_is_never_imported(toy, nmt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = tmp_path / "own.py"
    code.write_text("from tickmt.modelling import Transformer\nopen('ran', 'w').close()\nclass Own(Transformer): ...\n")
    folder = shutil.copytree(PACKAGE, tmp_path / "run")
    names = {"problem": f"{code}:Own", "tickers": {f"{code}:Own": {}}}
    edit_config(folder, lambda stored: stored.update(names, model=f"{code}:Own"))
    np.savez(folder / "checkpoint/model-latest.npz", **weights(PACKAGE, "latest"))  # Its label named the plain model.
    pairs = ["--src", toy.dev_src, "--dst", toy.dev_dst]
    for command in (
        ["translate", "--folder", folder, "--input", toy.dev_src],
        ["score", "--folder", folder, *pairs],
        ["evaluate", "--folder", PACKAGE, "--baseline", folder, *pairs],
        ["export", "--folder", folder, "--format", "savedmodel", "--output", "saved"],
        ["train", "--init-from", folder, "--folder", "tuned", "--train-src", toy.src, "--train-dst", toy.dst],
    ):
        status, _, error = nmt(*command)
        assert status == 2 and "if you trust that code" in error, error
    tickmt.export(folder, "package", "tickmt", model=f"{code}:Own")
    assert not (tmp_path / "ran").exists()
    assert not any(str(tmp_path).encode() in data for data in files_of(tmp_path / "package").values())
    assert Translator("package", model=f"{code}:Own", precision="float32").translate(SOURCES) == TARGETS
    edit_config(folder, lambda stored: stored["hp"].update(custom={"files": [str(code)]}))
    with pytest.raises(UsageError, match="hp custom holds the path"):
        tickmt.export(folder, "other", "tickmt", model=f"{code}:Own")


def test_a_problem_or_a_ticker_that_a_package_names_is_never_imported(toy, tmp_path):
    name = f"{tmp_path / 'own.py'}:Own"
    folder = shutil.copytree(PACKAGE, tmp_path / "package")
    flags = {"init_from": folder, "folder": tmp_path / "tuned", "train_src": toy.src, "train_dst": toy.dst}
    edit_config(folder, lambda stored: stored.update(tickers={name: {}}))
    assert not configure(flags).tickers
    edit_config(folder, lambda stored: stored.update(problem=name))
    with pytest.raises(UsageError, match="if you trust that code"):
        configure(flags)


def test_an_export_translates_without_tensorflow_or_the_code_of_training(tmp_path):
    source = write_lines(tmp_path / "source", SOURCES)
    result = run([sys.executable, "-X", "importtime", *NMT[1:], "translate", "--folder", EXPORT, "--input", source])
    assert result.stdout.splitlines() == TARGETS
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "ctranslate2" in imported
    assert not imported & {"tensorflow", "torch", "rich", "lxml", "sacrebleu", "tickmt.api", "tickmt.task.registry"}


def test_every_public_name_can_be_imported():
    assert all(getattr(tickmt, name).__name__ == name for name in tickmt.__all__)
    assert set(tickmt.__all__) <= set(dir(tickmt)) and not hasattr(tickmt, "Translater")


def test_the_manual_lists_every_public_call():
    manual = (ROOT / "docs/translating.md").read_text().partition("## Python")[2].partition("\n## ")[0]
    names = [*tickmt.__all__, *(name for name in vars(Translator) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"`(tickmt)?\.?{name}[`(]", manual)] == []


def test_an_exports_search_and_quantisation_are_its_defaults(tmp_path):
    output = tmp_path / "export"
    tickmt.export(PACKAGE, output, "ctranslate2", int8=True, beam_size=1, max_len=2)
    assert all(len(line.split()) <= 2 for line in Translator(output).translate(SOURCES))
    assert Translator(output, max_len=10_000, int8=False).translate(SOURCES)[0] == TARGETS[0]
    for options, expected in (({}, "int8"), ({"int8": False}, "float32"), ({"precision": "float32"}, "float32")):
        assert Translator(output, **options)._pipeline.engine._translator.compute_type.startswith(expected)


def test_a_short_line_in_the_batch_does_not_lower_anothers_least_length(tmp_path):
    folder = shutil.copytree(EXPORT, tmp_path / "export")
    edit_config(folder, lambda stored: stored["run"].update(length_ratios=[1.25, 8.0]))
    translator = Translator(folder, beam_size=1)
    (alone,) = translator.translate([SOURCES[2]])
    assert translator.translate([SOURCES[2], "one"])[0] == alone != TARGETS[2]


def test_a_long_line_in_the_batch_does_not_get_anothers_translation_cut():
    translator = Translator(EXPORT, len_alpha=20)  # So strong a penalty makes the search prefer what is too long.
    lines = ["six", "xyz", "five six"]
    assert translator.translate([*lines, SOURCES[2]])[:-1] == [translator.translate([line])[0] for line in lines]


def test_a_sentence_does_not_wait_for_a_running_batch():
    translator = Translator(EXPORT, lanes=1, device="/cpu:0")
    lengths = {"min_decoding_length": 60, "max_decoding_length": 60}
    running = translator.engine._translator.translate_batch([["▁one"]] * 1000, asynchronous=True, **lengths)
    assert translator.translate(SOURCES[:1]) == TARGETS[:1]
    assert not running[0].done()
    running[0].result()


def test_an_exports_shortlist_is_used_unless_it_is_turned_off(tmp_path):
    folder = shutil.copytree(EXPORT, tmp_path / "export")
    word = TARGETS[0].split()[0]
    tokens = json.loads((folder / "target.json").read_text())["tokens"]
    allowed = [token for token in tokens[3:] if token != f"▁{word}" and token.startswith("▁") and len(token) > 4]
    (folder / "vmap.txt").write_text("\t" + " ".join(allowed) + "\n")
    (limited,) = Translator(folder).translate(SOURCES[:1])
    assert limited and word not in limited.split()
    assert Translator(folder, shortlist=False).translate(SOURCES) == TARGETS
    assert Translator(folder).translate(SOURCES[:1], [word])[0].startswith(word)


def test_an_export_translates_documents_and_is_evaluated_without_a_loss(tmp_path):
    page = tmp_path / "page.html"
    page.write_text(f'<meta charset="utf-8"><p>{SOURCES[0]}</p>')
    tickmt.translate_document(EXPORT, page, tmp_path / "out.html")
    assert f"<p>{TARGETS[0]}</p>" in (tmp_path / "out.html").read_text()
    files = {"src": write_lines(tmp_path / "src", SOURCES), "dst": write_lines(tmp_path / "dst", TARGETS)}
    scores = tickmt.evaluate(EXPORT, **files)
    assert scores["chrf"] == 100 and "loss" not in scores


@pytest.mark.slow
def test_ranks_share_an_export_that_only_the_first_can_read(tmp_path):
    shutil.copytree(EXPORT, tmp_path / "first/export")
    source = write_lines(tmp_path / "source", SOURCES)
    command = [*NMT, "translate", "--folder", "export", "--input", source, "--batch-size", 2]
    result = run([*mpirun(1), "--wdir", tmp_path / "first", *command, ":", "-np", 1, "--wdir", tmp_path, *command])
    assert result.stdout.splitlines() == TARGETS, result.stderr


def test_mistakes_are_refused_and_change_nothing(toy, nmt, tmp_path):
    package, export, newer = (shutil.copytree(x, tmp_path / name) for x, name in zip((PACKAGE, EXPORT, PACKAGE), "pen"))
    edit_config(newer, lambda stored: stored["run"]["package"].update(version=2, novelty=1))
    bare = shutil.copytree(EXPORT, tmp_path / "bare", ignore=shutil.ignore_patterns("*.yaml"))
    damaged = shutil.copytree(EXPORT, tmp_path / "damaged")
    (damaged / "model.bin").write_bytes((EXPORT / "model.bin").read_bytes()[:3000])
    before = files_of(tmp_path)
    translate = ["translate", "--input", toy.dev_src, "--folder"]
    train = ["train", "--train-src", toy.src, "--train-dst", toy.dst]
    to_package = ["export", "--format", "tickmt", "--output", tmp_path / "out", "--folder"]
    mistakes = [
        ("format version 2; upgrade", [*translate, newer]),
        ("export the run again", [*translate, bare]),
        ("CTranslate2 cannot load", [*translate, damaged]),
        ("remove --engine", [*translate, export, "--engine", "tensorflow"]),
        ("remove --checkpoint", [*translate, export, "--checkpoint", "best"]),
        ("gives only text", [*translate, export, "--jsonl"]),
        ("no ensembles", [*translate, export, "--sample"]),
        ("only translates", [*translate, package, "--ensemble", export]),
        ("gives only text", ["score", "--folder", export, "--src", toy.dev_src, "--dst", toy.dev_dst]),
        ("only translates", [*to_package, export]),
        ("--int8 needs", [*to_package, package, "--int8"]),
        ("only translates", [*train, "--folder", tmp_path / "out", "--init-from", export]),
        ("cannot hold a run", [*train, "--folder", package]),
        ("cannot hold a run", [*train, "--folder", export]),
        ("cannot hold a run", [*train, "--folder", "hf://owner/name"]),
        ("is not of the form", [*translate, "hf://name"]),
        ("is not of the form", [*translate, "hf://owner/../name"]),
    ]
    for message, command in mistakes:
        status, output, error = nmt(*command)
        assert (status, output) == (2, "") and message in error, (command, error)
    assert files_of(tmp_path) == before


STORED = yaml.safe_load((EXPORT / "config.yaml").read_text())
_PARTS = {(): STORED, ("run",): STORED["run"], **{("run", x): STORED["run"][x] for x in ("package", "text_habits")}}
PLACES = [(*path, key) for path, part in _PARTS.items() for key in part]
ODD_VALUES = [None, True, -1, 0, 1e30, "", "text", "a:b", [], [1], ["a", "b"], [[]], {}, {"a": None}]


@settings(max_examples=100)
@given(st.sampled_from(PLACES), st.sampled_from(ODD_VALUES))
def test_a_spoilt_config_is_refused_or_harmless(tmp_path_factory, place, value):
    folder = shutil.copytree(EXPORT, tmp_path_factory.getbasetemp() / "spoilt", dirs_exist_ok=True)
    part = stored = deepcopy(STORED)
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    (folder / "config.yaml").write_text(yaml.safe_dump(stored))
    with suppress(UsageError):
        assert len(Translator(folder).translate(["ONE TWO THREE"])) == 1


class Hub(BaseHTTPRequestHandler):
    """As much of the Hub's HTTP interface as its client needs for a download."""

    COMMIT = "c0ffee".ljust(40, "0")

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        match = re.fullmatch(r"(?:/api/models)?/(\w+/\w+)(?:/(revision|tree|resolve)/\w+/?(.*))?", path)
        files = self.server.repositories.get(match[1]) if match else None
        if not files:
            return self.answer(b"{}", 404, {"X-Error-Code": "RepoNotFound"})
        hashes = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if match[2] == "resolve":
            return self.answer(files[match[3]], 200, {"X-Repo-Commit": self.COMMIT, "ETag": f'"{hashes[match[3]]}"'})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": hashes[name]} for name in files]
        about = {"id": match[1], "sha": self.COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return self.answer(json.dumps(tree if match[2] == "tree" else about).encode(), 200, {})

    do_HEAD = do_GET

    def answer(self, body, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    """A local Hub, with `nmt` to run a command against it. The client reads its address only as it is imported."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    extras = {"modeling.py": b"raise SystemExit", "checkpoint/state-9.npz": b"large"}
    server.repositories = {"acme/toy": files_of(PACKAGE) | extras, "acme/fast": files_of(EXPORT)}
    server.requests = []
    environment = {name: x for name, x in os.environ.items() if not re.match(r"HF_|.*_proxy$", name, re.IGNORECASE)}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
    server.nmt = lambda *arguments, **more: run([*NMT, *arguments], env=environment | more, input="\n".join(SOURCES))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_models_come_from_the_hub_and_then_from_its_cache(hub, tmp_path):
    result = hub.nmt("translate", "--folder", "hf://acme/fast@v1")
    assert result.stdout.splitlines() == TARGETS, result.stderr
    assert hub.requests.count("/api/models/acme/fast/revision/v1") == 1
    result = hub.nmt("export", "--folder", "hf://acme/toy", "--format", "tickmt", "--output", tmp_path / "copy")
    assert distance(weights(tmp_path / "copy", "latest"), weights(PACKAGE, "latest")) == 0, result.stderr
    assert not any(path.endswith((".py", "state-9.npz")) for path in hub.requests)
    result = hub.nmt("translate", "--folder", "hf://acme/missing")
    assert result.returncode == 2 and result.stderr.startswith("nmt: downloading acme/missing from Hugging Face failed")
    hub.requests.clear()
    assert hub.nmt("translate", "--folder", "hf://acme/fast@v1", HF_HUB_OFFLINE="1").stdout.splitlines() == TARGETS
    assert not hub.requests


@pytest.mark.slow
def test_a_model_from_the_hub_is_fine_tuned_and_resumes_without_it(hub, toy, tmp_path):
    command = ["train", "--init-from", "hf://acme/toy", "--folder", tmp_path / "tuned", "--compile", "off"]
    command += ["--train-src", toy.src, "--train-dst", toy.dst, "--dev-split", 0, "--translate-dev", "false"]
    result = hub.nmt(*command, "--num-batches", 2, "--learning-rate", 1e-6)
    assert result.returncode == 0, result.stderr
    assert distance(weights(tmp_path / "tuned"), weights(PACKAGE, "latest")) < 1e-3
    shutil.rmtree(tmp_path / "hf")
    hub.requests.clear()
    result = hub.nmt(*command, "--num-batches", 3, "--learning-rate", 1e-6, "--reset-horizon")
    assert result.returncode == 0 and not hub.requests, result.stderr

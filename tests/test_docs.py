"""The manual's examples run as written, on toy text and with the shipped configs shrunk."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, read_lines, run, status, write_lines
from kinds import factored_pairs

import tickmt
from tickmt.settings import schema
from tickmt.settings.span import Span
from tickmt.task import recipe, rules

SMALL = {
    "hp": {"hid_size": 16, "ff_size": 16, "num_layers_enc": 1, "num_layers_dec": 1},
    "num_batches": 3,
    "checkpoint_every_steps": Span(1),
    "translate_dev": False,
    "compile": "off",
}


@pytest.fixture
def follow(nmt, example, toy, tmp_path, monkeypatch):
    """Runs a block's `nmt` commands in this process, and hands whatever they are piped into to a shell."""
    monkeypatch.chdir(tmp_path)
    read = recipe.read_shipped
    monkeypatch.setattr(recipe, "read_shipped", lambda name: schema.merge(read(name), SMALL))
    for name in ("choose_for_new_model", "choose_for_fine_tuning"):
        choose = getattr(rules, name)
        monkeypatch.setattr(recipe, name, lambda *facts, choose=choose: schema.merge(choose(*facts), SMALL))
    monkeypatch.setattr(rules, "most_passes", lambda config: 0.1)  # That ends a run long before its budget.
    for name in ("train", "own", "back", "valid", "dev", "test", "reference", "crawled"):
        for suffixes, big, small in ((("en", "src"), toy.src, toy.dev_src), (("de", "dst"), toy.dst, toy.dev_dst)):
            for suffix in suffixes:
                shutil.copy(big if name in ("train", "own", "back") else small, f"{name}.{suffix}")
    pairs = zip(read_lines(toy.src), read_lines(toy.dst))
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    units = "".join(f"<tu>{variant('en', source)}{variant('de', target)}</tu>" for source, target in pairs)
    Path("memory.tmx").write_text(f'<tmx version="1.4"><header srclang="en"/><body>{units}</body></tmx>')
    write_lines(Path("test.classes"), [re.sub(r"\S+", "number", line) for line in read_lines(toy.dev_dst)])
    write_lines(Path("tagged.en"), factored_pairs(400, 1)[0])

    def follow(page, text):
        outputs = []
        for line in example(page, text).replace("\\\n", "").splitlines():
            command, _, pipeline = line.partition(" | ")
            words = ["--input" if word == "<" else word for word in shlex.split(command, comments=True)]
            if words[0] == "nmt" and words[1] != "serve":  # The server has its own tests.
                code, output, log = nmt(*words[1:], *["--compile", "off"] * (words[1] == "train"))
                assert code == 0, log
                outputs.append(output)
            if pipeline:
                assert run(["bash", "-o", "pipefail", "-c", pipeline], input=output).returncode == 0
        return outputs

    return follow


def test_from_a_translation_memory_to_a_tuned_and_exported_model(follow, example, capsys):
    assert len(follow("README.md", "--folder runs/ende")[1].splitlines()) == 20
    assert "width 16" in Path("report.html").read_text()
    exec(example("README.md", "import tickmt"), {})
    follow("training.md", "--init-from runs/ende")
    assert status(Path("runs/tuned"))["state"] == "finished"
    follow("export.md", "nmt export")
    for block in ("import ctranslate2", "tf.saved_model.load"):
        exec(example("export.md", block), {})
        assert capsys.readouterr().out.strip()


@pytest.mark.slow
def test_translating(follow, example):
    exec(example("translating.md", "import tickmt"), {})
    assert "the mean of steps" in follow("translating.md", "nmt average")[-1]


@pytest.mark.slow
def test_a_ticker_and_mixed_corpora(follow, example):
    Path("good_enough.py").write_text(example("training.md", "class GoodEnough"))
    follow("data.md", "--tag")
    files = {"train_src": "train.en", "train_dst": "train.de", "ivoc": "joint.voc", "ovoc": "joint.voc"}
    tickers = {"good_enough.py:GoodEnough": {"limit": 99}}
    assert tickmt.train_model("run", **files, tickers=tickers, score_dev_every=1) == (True, "good enough")


@pytest.mark.slow
def test_cleaning_and_augmenting(follow):
    follow("cleaning.md", "--rejected")
    assert read_lines(Path("rejected.jsonl"))
    follow("augmentation.md", "--stand-ins")
    assert "everyday" in json.loads(follow("augmentation.md", "--everyday")[-1])


@pytest.mark.slow
def test_other_models(follow):
    follow("data.md", "train.de --type bpe")
    follow("models.md", "--config inflection")
    assert len(follow("models.md", "--models")[-1].splitlines()) == 20
    assert len(follow("models.md", "--feat-vocs")[-1].splitlines()) == 400
    follow("models.md", "--config lm")
    assert len(read_lines(Path("ranked.tsv"))) == 20


@pytest.mark.slow
def test_back_translating_and_distilling(follow, example, trained, capsys):
    follow("distilling.md", "--folder runs/deen")
    assert status(Path("runs/both"))["state"] == "finished"
    shutil.copytree(trained, "runs/ende")
    table, translations = follow("distilling.md", "nmt distill")
    assert table.splitlines()[2].startswith("Student") and len(translations.splitlines()) == 20
    exec(example("distilling.md", "import tickmt"), {})
    assert float(capsys.readouterr().out) >= 0


@pytest.mark.slow
def test_pruning_heads(follow):
    follow("README.md", "--folder runs/ende")
    follow("heads.md", "--config prune")
    assert "enc-self: 4 of 4 open" in Path("heads.html").read_text()
    assert status(Path("runs/pruned"))["state"] == "finished"


@pytest.mark.slow
def test_minimum_risk_training(follow, trained):
    shutil.copytree(trained, "runs/ende")
    config = recipe.read_shipped("mrt")
    del config["hp"]  # The model is the first run's.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "read_shipped", lambda name: config)
        assert "baseline" in json.loads(follow("minimum-risk.md", "--config mrt")[-1])
    assert status(Path("runs/mrt"))["state"] == "finished"


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert target.exists() and (not anchor or anchor in anchors), (page, file, anchor)

"""`nmt report` is read back with lxml, and in Chromium."""

import json
import os
import shutil
import sys
from pathlib import Path

import lxml.html
import pytest
import sacrebleu
import yaml
from helpers import ROOT, metrics, read_lines, run, toy_pairs, write_lines
from hypothesis import given
from hypothesis import strategies as st
from kinds import BOTH_WAYS, corpora, language_model

import tickmt
from tickmt.task.report import charts
from tickmt.task.report.stored_run import Series, distinct_names

FIXTURES = ROOT / "tests/fixtures"
MARKUP = [
    "<script>document.title='run'</script>",
    '<img src="missing.png" onerror="document.title=1">',
    "</dd></dl><h1>big &amp; {{ 7 * 7 }} <!--",
    "<style>body{display:none}</style>",
    "\u202eשלום " + "long" * 40,
]


@pytest.fixture(scope="module")
def project(toy, tmp_path_factory):
    """A user's folder, in which `runs/marked` split its dev set off files with markup and with relative paths."""
    folder = tmp_path_factory.mktemp("project")
    for name, lines in zip(("train.en", "train.de"), toy_pairs(400, 3)):
        write_lines(folder / name, [f"{line} {MARKUP[index % len(MARKUP)]}" for index, line in enumerate(lines)])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        tickmt.mkvoc("joint.voc", text=["train.en", "train.de"], n_words=100)
        files = {"train_src": "train.en", "train_dst": "train.de", "ivoc": "joint.voc", "ovoc": "joint.voc"}
        toy.train("runs/marked", **files, dev_split=20, translate_dev=True)
    (folder / "joint.voc").unlink()
    return folder


@pytest.fixture
def copy(project, tmp_path):
    """The run folder in a copy of the project."""
    return shutil.copytree(project, tmp_path / "project") / "runs/marked"


@pytest.fixture
def page(tmp_path):
    def page(*folders, **options):
        tickmt.report(folders, tmp_path / "report.html", **options)
        return lxml.html.parse(tmp_path / "report.html").getroot()

    return page


def table(root, name):
    rows = root.xpath(f"//*[@id='{name}']//tr[th[@scope='row']]")
    return {row[0].text_content(): [cell.text_content() for cell in row[1:]] for row in rows}


def texts(element, kind):
    return [found.text_content() for found in element.find_class(kind)]


def edit_config(folder, about=None, /, **settings):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["run"] |= about or {}
    config |= {name.replace("_", "-"): value for name, value in settings.items()}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_scores_signatures_and_sentences_are_those_of_sacrebleu(page, trained, toy):
    root = page(trained, sentences=3)
    bleus = metrics(trained, "Dev/BLEU")
    step = int(table(root, "progress")["Best weights"][0].split()[1])
    assert bleus[step] == max(bleus.values())
    outputs = read_lines(trained / f"translations/Dev-{step}.txt")
    references = read_lines(toy.dev_dst)
    for name, metric in (("BLEU", sacrebleu.BLEU()), ("chrF", sacrebleu.CHRF())):
        score = metric.corpus_score(outputs, [references]).score
        for tag in (f"Dev/{name}", f"Test/{name}"):
            assert table(root, "scores")[tag] == [f"{score:.2f}"]
            assert table(root, "signatures")[tag] == [str(metric.get_signature())]
    shown = list(zip(*(texts(root, kind) for kind in ("source", "reference", "translation"))))
    assert len(shown) == 6 and set(shown) <= set(zip(read_lines(toy.dev_src), references, outputs))
    chrfs = sorted(sacrebleu.sentence_chrf(output, [line]).score for output, line in zip(outputs, references))
    assert [sacrebleu.sentence_chrf(output, [line]).score for _, line, output in shown] == chrfs[:-4:-1] + chrfs[:3]


def test_a_split_off_dev_set_is_found_from_elsewhere_without_tensorflow_or_a_cache(project, tmp_path):
    before = contents(project)
    command = [sys.executable, "-X", "importtime", ROOT / "nmt.py", "report", "--folder", project / "runs/marked"]
    result = run([*command, "--output", "-"], cwd=tmp_path, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "tensorflow" in imported, "Training on" in result.stderr) == (0, False, False)
    root = lxml.html.fromstring(result.stdout)
    shown = set(zip(texts(root, "source"), texts(root, "reference")))
    assert len(shown) == 20 and shown <= set(zip(read_lines(project / "train.en"), read_lines(project / "train.de")))
    assert contents(project) == before


def test_no_text_is_shown_on_request(page, project):
    assert "eins" not in page(project / "runs/marked", sentences=0).text_content()


def test_the_stored_plan_and_counts_are_shown(page, copy):
    counts = {"name": "<b>own</b>", "pairs": 1500, "dropped": {"duplicates": 500, "in the wrong script": 0}}
    edit_config(copy, {"plan": {"Model": "width 192, 4+2 layers", "Budget": "<i>30m"}, "corpora": [counts]})
    root = page(copy)
    assert list(table(root, "plan").items()) == [("Model", ["width 192, 4+2 layers"]), ("Budget", ["<i>30m"])]
    assert table(root, "data") == {"Trained on": ["1,500", "75.0%"], "Left out: duplicates": ["500", "25.0%"]}
    assert "<b>own</b>" in root.text_content()


def link_translations_to(folder, path):
    (translations,) = (folder / "translations").iterdir()
    translations.rename(path)
    translations.symlink_to(path)


SPOILERS = {
    "no longer there": lambda folder, secret: (folder.parents[1] / "train.de").unlink(),
    "no longer what the run scored": lambda folder, secret: edit_config(
        folder, dev_src=[str(secret)], dev_dst=[str(write_lines(secret.with_name("other"), ["a SECRET"] * 20))]
    ),
    "no longer be read": lambda folder, secret: edit_config(folder, train_src=str(secret)),
    "from -, which": lambda folder, secret: edit_config(folder, dev_src=["-"], dev_dst=["-"]),
    "no longer what it scored": lambda folder, secret: shutil.copy(secret, folder / "translations/Dev-4.txt"),
    "of its own": link_translations_to,
}


@pytest.mark.parametrize("reason", SPOILERS)
def test_text_that_the_run_did_not_score_stays_off_the_page(page, copy, tmp_path, reason):
    SPOILERS[reason](copy, write_lines(tmp_path / "private", ["SECRET one"] * 20))
    root = page(copy)
    assert reason in texts(root, "left-out")[0]
    assert not texts(root, "translation") and "SECRET" not in root.text_content()
    assert "Dev/BLEU" in table(root, "scores")


def test_a_downloaded_folder_runs_no_code_and_writes_nothing(page, copy, tmp_path):
    code = write_lines(tmp_path / "code.py", [f"open({str(tmp_path / 'ran')!r}, 'w')"])
    places = {"dump_dir": str(tmp_path / "dump"), "cache_dir": str(tmp_path / "cache")}
    edit_config(copy, model=f"{code}:Model", problem=str(code), tickers={str(code): {"key": "SECRET"}}, **places)
    root = page(copy)
    assert len(texts(root, "translation")) == 20 and "SECRET" not in root.text_content()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["code.py", "project", "report.html"]


def test_a_running_run_may_have_half_a_line_or_nothing_yet(page, copy):
    (copy / "status.json").write_text(json.dumps({"state": "running", "reason": "", "step": None}))
    with (copy / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "Train/loss": null, "Train/epochs": 1.5}\n{"step": 6, "Train/lo')
    assert table(page(copy), "progress")["Trained for"] == ["5 updates 1.5 epochs"]
    (copy / "metrics.jsonl").unlink()
    shutil.rmtree(copy / "checkpoint")
    assert table(page(copy), "progress") == {"State": ["running"]}


def test_older_runs_stand_side_by_side(page):
    root = page(FIXTURES / "format-1/run", FIXTURES / "unrecorded-recipe/run")
    assert texts(root, "run")[:2] == [" format-1/run", " unrecorded-recipe/run"]
    assert table(root, "scores")["Dev/loss"] == ["0.968", "3.372"]
    assert table(root, "signatures")["Dev/BLEU"] == ["–", "nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:2.6.0"]
    assert table(root, "differing-settings")["hp hid_size"] == ["16", "8"]
    assert "seed" not in table(root, "differing-settings")
    assert "width 8, 4+2 layers" in table(root, "plan")["Model"][1]


def test_runs_share_sentences_and_compare_only_on_one_dev_set(page, project, copy):
    root = page(project / "runs/marked", copy, sentences=2)
    assert (len(texts(root, "source")), len(texts(root, "translation")), texts(root, "warning")) == (4, 8, [])
    assert "do not compare" in texts(page(copy, FIXTURES / "format-1/run"), "warning")[0]


@pytest.mark.slow
def test_every_kind_of_run_has_a_report(page, toy, tmp_path):
    backwards = {"models": BOTH_WAYS, "best_metric": "Dev_back/chrF", "translate_dev": True}
    toy.train(tmp_path / "both", **backwards, **toy.dev)
    toy.train(tmp_path / "mixed", **corpora(toy, tmp_path), dev_split=9, translate_dev=True)
    toy.train(tmp_path / "lm", **language_model(toy, tmp_path), dev_split=9)
    stored = FIXTURES / "format-1/run"
    hp = yaml.safe_load((stored / "config.yaml").read_text())["hp"]
    vocs = {"ivoc": stored / "vocabulary/source.json", "ovoc": stored / "vocabulary/target.json"}
    tickmt.import_model(tmp_path / "imported", "tf1", weights=stored / "checkpoint/model-best.npz", hp=hp, **vocs)

    root = page(tmp_path / "both")
    assert {"Dev/BLEU", "Dev_back/BLEU"} <= table(root, "scores").keys() & table(root, "signatures").keys()
    assert set(texts(root, "source")) == set(read_lines(toy.dev_dst))
    assert len(texts(page(tmp_path / "mixed"), "source")) == 9
    root = page(tmp_path / "lm", tmp_path / "imported")
    assert table(root, "scores")["Dev/perplexity"] == [f"{metrics(tmp_path / 'lm', 'Dev/perplexity')[4]:.2f}", "–"]
    assert "does not translate" in texts(root, "left-out")[0] and "was imported" in root.text_content()


def test_mistakes_are_refused_and_nothing_is_overwritten(nmt, copy, tmp_path):
    before = contents(tmp_path)
    for flags, message in (
        (["--folder", copy], "missing --output"),
        (["--folder", tmp_path, "--output", tmp_path / "r.html"], "is not a run folder"),
        (["--folder", copy, "--output", copy / "metrics.jsonl"], "is also an input"),
        (["--folder", copy, "--output", copy.parents[1] / "train.de"], "is also an input"),
    ):
        status, _, log = nmt("report", *flags)
        assert (status, message in log) == (2, True)
    assert contents(tmp_path) == before


def test_folders_of_one_name_are_told_apart():
    assert distinct_names(["/a/x/run", "/b/x/run/", "/a/x/run"]) == ["a/x/run", "b/x/run", "a/x/run"]


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=9), st.sampled_from([1, 100]))
def test_curves_and_ticks_stay_within_their_chart(values, repeats):
    values = values * repeats
    chart = charts.lay_out("", {0: Series(range(len(values)), values)})
    (curve,) = chart.curves
    assert len(curve.points) <= 200 and 2 <= len(chart.y_ticks) <= 8
    assert len({tick.label for tick in chart.y_ticks}) == len(chart.y_ticks)
    assert all(charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM for x, y in curve.points)


@pytest.mark.slow
def test_in_chromium_markup_stays_text_nothing_loads_and_a_phone_holds_the_page(chromium, project, copy, tmp_path):
    named = copy.rename(copy.with_name("<img src=x onerror=alert(1)>"))
    edit_config(named, {"plan": dict(zip(MARKUP, MARKUP))}, folder=f"runs/{named.name}")
    tickmt.report([project / "runs/marked", named], tmp_path / "report.html")
    for width in (360, 1280):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
        chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        chromium.get((tmp_path / "report.html").as_uri())
        assert chromium.execute_script("return document.documentElement.scrollWidth") <= width
    assert chromium.title == f"marked, {named.name} · tickmt"
    assert chromium.get_log("browser") == []  # It would hold whatever the page's policy had blocked.
    assert chromium.execute_script("return performance.getEntriesByType('resource')") == []
    assert chromium.find_elements("css selector", "script, img, link, body style, h1 ~ * h1, [src], [href]") == []
    shown = {element.text for element in chromium.find_elements("class name", "source")}
    assert len(shown) == 20 and all(any(markup in line for line in shown) for markup in MARKUP[:4])
    assert all(curve.size["width"] > 100 for curve in chromium.find_elements("css selector", "figure:last-child g"))


def test_the_manuals_examples(nmt, example, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ende", "old"):
        shutil.copytree(project / "runs/marked", f"runs/{name}")
    for line in example("reports.md", "nmt report").splitlines():
        assert nmt(*line.split()[1:])[0] == 0
    assert Path("ende.html").exists() and Path("both.html").exists()

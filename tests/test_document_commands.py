"""`nmt translate` and the Python call on documents, with a real model."""

import gzip
import io
import lzma
import shutil
import sys
from xml.etree import ElementTree

import pytest
import srt
import yaml
from helpers import NMT, mpirun, run

import tickmt

PAGE = "<!DOCTYPE html><meta charset=utf-8>\r\n<h1 id=one>{}</h1><pre>one two</pre>\r\n<p> {} </p>"
SENTENCES = ["one two three", "four five six seven"]


@pytest.fixture(scope="module")
def translated_page(trained):
    return PAGE.format(*tickmt.Translator(trained, engine="ctranslate2").translate(SENTENCES))


@pytest.fixture
def translate(nmt, trained):
    return lambda *flags: nmt("translate", "--folder", trained, "--engine", "ctranslate2", *flags)


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.html"
    path.write_bytes(PAGE.format(*SENTENCES).encode())
    return path


def test_a_document_comes_from_a_file_an_archive_a_pipe_or_python(
    translate, trained, page, translated_page, monkeypatch
):
    assert translate("--input", page)[:2] == (0, translated_page)

    archive = page.with_name("page.HTM.xz")
    archive.write_bytes(lzma.compress(page.read_bytes()))
    output = page.with_name("out.html.gz")
    assert translate("--input", archive, "--output", output)[:2] == (0, "")
    assert gzip.decompress(output.read_bytes()).decode() == translated_page

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(page.read_bytes())))
    assert translate("--format", "html")[:2] == (0, translated_page)

    tickmt.translate_document(trained, page, page.with_name("out.html"), engine="ctranslate2")
    assert page.with_name("out.html").read_bytes().decode() == translated_page


def test_format_text_overrides_the_suffix(translate, page):
    page.write_text("<!-- one\ntwo\n")
    status, output, _ = translate("--input", page, "--format", "text")
    assert (status, output.count("\n")) == (0, 2)


def test_a_glossary_reaches_a_document(trained, page):
    tickmt.translate_document(trained, page, page.with_name("out.html"), glossary={"five": "Quintett"})
    assert "Quintett" in page.with_name("out.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--n-best", 2], "remove --n-best"),
        (["--jsonl"], "--jsonl"),
        (["--prefix", "starts.txt"], "--prefix"),
        (["--output", "page.html"], "also an input"),
        (["--format", "srt"], "page.html, line 1,"),
        (["--format", "xliff"], "page.html, line 1,"),
        (["--format", "po"], "page.html, line 1,"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_written(nmt, trained, page, monkeypatch, flags, message):
    monkeypatch.chdir(page.parent)
    output = [] if "--output" in flags else ["--output", "out.html"]
    status, _, log = nmt("translate", "--folder", trained, "--input", page, *output, *flags)
    assert status == 2 and message in log
    assert list(page.parent.iterdir()) == [page]


def test_a_catalog_must_be_for_the_language_of_the_run_or_of_the_tag(nmt, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config |= {"dst-lang": "de", "corpora": {"french": {"src": "a.tsv", "tag": "<fr>", "dst_lang": "fr"}}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    catalog = tmp_path / "it.po"
    catalog.write_text('msgid ""\nmsgstr "Language: it\\n"\n')
    for flags, language in (([], "de"), (["--tag", "<fr>"], "fr")):
        status, _, log = nmt("translate", "--folder", folder, "--input", catalog, *flags)
        assert status == 2 and f"translates into {language}" in log


def test_a_cut_translation_is_named_by_its_text(translate, page):
    log = translate("--input", page, "--max-len", 2)[2]
    assert "cut the translation of 'one two three…' and 1 more;" in " ".join(log.split())


def test_a_damaged_document_is_refused_before_tensorflow_loads(trained, page):
    page.write_text("<p>one\n<a href='two")
    result = run([sys.executable, "-X", "importtime", *NMT[1:], "translate", "--folder", trained, "--input", page])
    assert (result.returncode, result.stdout) == (2, "")
    assert "line 2" in result.stderr and " tensorflow\n" not in result.stderr


def test_real_files_keep_their_structure_with_a_model_that_knows_no_markup(translate, data, tmp_path):
    samples = data / "localisation"
    finished = samples / "mozillavpn.de.xliff"
    assert translate("--input", finished)[1] == finished.read_text()

    catalog = samples / "django.de.po"  # One of its messages is untranslated.
    entries = zip(catalog.read_text().split("\n\n"), translate("--input", catalog)[1].split("\n\n"), strict=True)
    assert ["#, fuzzy" in new for old, new in entries if old != new] == [True]

    source = samples / "bleu-metric.en.srt"
    files = (source.read_text(), translate("--input", source)[1])
    before, after = ([(cue.start, cue.end, cue.content.count("\n")) for cue in srt.parse(file)] for file in files)
    assert before == after

    units = tmp_path / "units.xlf"
    units.write_text("<xliff><trans-unit><source>one <g id='1'>two</g> %1 <x id='2'/></source></trans-unit></xliff>")
    target = ElementTree.fromstring(translate("--input", units)[1]).find(".//target")
    assert [child.tag for child in target] == ["g", "x"] and "%1" in "".join(target.itertext())


def test_the_manuals_examples_run(nmt, example, trained, page, monkeypatch):
    monkeypatch.chdir(page.parent)
    (page.parent / "runs").mkdir()
    (page.parent / "runs/ende").symlink_to(trained)
    page.with_name("messages.pot").write_text('msgid "one two"\nmsgstr ""\n')
    status, _, log = nmt(*example("documents.md", "--input messages.pot").splitlines()[0].split()[1:])
    assert status == 0, log
    exec(example("documents.md", "import tickmt"), {})
    assert "#, fuzzy" in page.with_name("de.po").read_text() and page.with_name("page.de.html").exists()


@pytest.mark.slow
def test_two_ranks_write_one_document(trained, page, translated_page):
    command = [*mpirun(2), *NMT, "translate", "--folder", trained, "--engine", "ctranslate2", "--input", page]
    result = run(command)
    assert (result.returncode, result.stdout) == (0, translated_page.replace("\r", "")), result.stderr

"""Text as people write it, through real models and both engines."""

import shutil

import pytest
import yaml
from helpers import write_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from raw_lines import assert_keeps, lines_with_spans

import tickmt
from tickmt import Translator


def train(toy, folder, voc, **changes):
    tickmt.train_model(**toy.settings(folder, ivoc=voc, ovoc=voc, num_batches=1, **changes))
    return folder


def habits_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())["run"]["text_habits"]


@pytest.fixture(scope="module")
def voc(toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("subwords") / "voc"
    tickmt.mkvoc(path, text=[toy.src, toy.dst], type="bpe", n_words=320, stand_ins=True)
    return path


@pytest.fixture(scope="module")
def untrained(toy, voc, tmp_path_factory):
    """It writes random bytes and stand-ins."""
    return train(toy, tmp_path_factory.mktemp("untrained"), voc, augment_stand_ins=0.1)


@pytest.fixture(scope="module")
def without_habits(untrained, tmp_path_factory):
    folder = shutil.copytree(untrained, tmp_path_factory.mktemp("older") / "run")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    del config["run"]["text_habits"]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


@pytest.fixture(scope="module")
def sampler(untrained):
    return Translator(untrained, sample=True, n_best=2, max_len=12, precision="float32")


@pytest.fixture(scope="module")
def fast(without_habits):
    return Translator(without_habits, engine="ctranslate2", max_len=12)


@settings(max_examples=20)
@given(st.lists(lines_with_spans(), min_size=3, max_size=3))
def test_an_untrained_model_keeps_every_span(sampler, fast, examples):
    lines = [line for line, _ in examples]
    for (_, spans), n_best, text in zip(examples, sampler.search(lines), fast.translate(lines), strict=True):
        for translation in (text, *(found.text for found in n_best)):
            assert_keeps(translation, spans)


def test_as_is_turns_it_off(nmt, untrained, tmp_path):
    lines = ["42", "<b>%s</b>"]
    command = ["translate", "--folder", untrained, "--input", write_lines(tmp_path / "lines", lines)]
    command += ["--engine", "ctranslate2"]
    assert nmt(*command)[1].split("\n")[:2] == lines
    assert not set(nmt(*command, "--as-is")[1].split("\n")) & set(lines)


def test_a_word_vocabulary_gets_it_only_when_asked(trained):
    lines = ["one two three 😀 four"]
    assert "😀" not in Translator(trained, engine="ctranslate2").translate(lines)[0]
    assert "😀" in Translator(trained, engine="ctranslate2", as_is=False).translate(lines)[0]


def test_tags_alignments_prefixes_and_terms_follow_the_words(trained):
    translator = Translator(trained, as_is=False, glossary={"five": "<Fünf>"}, precision="float32")
    plain = translator.translate(["one two three four"])[0].split()
    (found,) = translator.search(['😀 ONE <a href="x">TWO</a> THREE FOUR'])[0]
    assert found.text.replace('<a href="x">', "").replace("</a>", "").split() == ["😀", *map(str.upper, plain)]
    assert {(0, 0)} < set(found.alignment)
    assert {j for _, j in found.alignment} >= {1, len(found.text.split()) - 1}
    text = translator.translate(["one <b>two three</b> four five {n}"], ["acht <b>acht"])[0]
    assert text.startswith("acht <b>acht")
    assert [text.count(span) for span in ("<b>", "</b>", "{n}", "<Fünf>")] == [1, 1, 1, 1]


def test_second_tries_leave_the_samples_of_later_lines_alone(untrained):
    lines = ["one 38214 two. three 555", "four", "five 1234", "six"]
    whole, parts = (Translator(untrained, sample=True, max_len=8, precision="float32") for _ in range(2))
    assert parts.translate(lines[:1]) + parts.translate(lines[1:]) == whole.translate(lines)


def test_the_run_folder_keeps_the_habits_and_fine_tuning_inherits_them(toy, voc, untrained, tmp_path):
    assert habits_of(untrained)["case"] == "lower"
    source = write_lines(tmp_path / "source", ["One two. Three four."] * 20)
    target = write_lines(tmp_path / "target", ["Eins zwei. Drei vier."] * 20)
    tuned = train(toy, tmp_path / "tuned", voc, init_from=untrained, train_src=source, train_dst=target)
    assert [habits_of(tuned)[name] for name in ("case", "paragraphs", "stand_ins")] == ["mixed", True, True]


def test_a_run_without_habits_resumes(toy, voc, untrained, without_habits, tmp_path):
    folder = shutil.copytree(without_habits, tmp_path / "run")
    assert tickmt.train_model(
        **toy.settings(folder, ivoc=voc, ovoc=voc, num_batches=2, augment_stand_ins=0.1)
    ).is_finished
    assert habits_of(folder)["stand_ins"]

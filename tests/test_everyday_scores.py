"""`nmt evaluate --everyday`: the variations of a test set, and their scores."""

import json
import random
import re
import unicodedata

import pytest
import sacrebleu
from helpers import read_lines, spec_of, toy_pairs
from hypothesis import given
from hypothesis import strategies as st

import tickmt
from tickmt.data.text import tidy
from tickmt.data.voc import Voc
from tickmt.errors import UsageError
from tickmt.task.seq2seq.everyday import spans, variations
from tickmt.task.seq2seq.everyday.scores import EverydayTest, check_model, table
from tickmt.task.seq2seq.metrics import Scoring

ENGLISH = [f"{line.capitalize()}." for line in toy_pairs(30, 3)[0]]
JAPANESE = [f"{word}は京都にある古い寺である。" for word in ("清水寺", "金閣寺", "銀閣寺", "東寺", "南禅寺")]
THAI = ["วันนี้อากาศดีมากเลยนะ", "ฉันชอบกินข้าวผัดกุ้ง"]
PLANTERS = (spans.with_address, spans.with_placeholder, spans.with_tags, spans.with_emoji, spans.with_number)
LINES = st.text(min_size=1).map(tidy).filter(str.strip) | st.sampled_from(
    [*ENGLISH, *JAPANESE, *THAI, "7", "a &amp; b"]
)


def results(translate, lines, references=None):
    """Scores a stand-in for a model, whose right translation of a line is the line itself."""

    def translate_all(lines):
        return list(map(translate, lines))

    return EverydayTest(
        translate_all, Scoring.suiting(lines), references or [lines], lines, translate_all(lines)
    ).results()


def visible(line):
    return " ".join("".join(char for char in line if unicodedata.category(char) != "Cf").split())


@pytest.mark.parametrize(("lines", "rows"), [(ENGLISH, 14), (JAPANESE, 12), (THAI, 8)])
def test_a_perfect_translator_loses_only_to_typos_in_any_script(lines, rows):
    found = results(lambda line: line if "\u200d" in line else visible(line), lines)
    assert len(found) == rows == len(table(found, "bleu").splitlines()) - 1
    assert found.pop("one typo a line")["share"] < 0.99
    assert all(row["share"] == pytest.approx(1) and row.get("kept", 1) == 1 for row in found.values())


def test_dropped_sentences_and_spans_show():
    found = results(lambda line: re.sub(r"[^A-Za-z. ]", "", line).split(". ")[0], ENGLISH)
    firsts = [line[:-1] for line in ENGLISH[::2]]
    both = [f"{first} {second}" for first, second in zip(ENGLISH[::2], ENGLISH[1::2])]
    assert found["2 sentences a line"]["score"] == pytest.approx(sacrebleu.corpus_bleu(firsts, [both]).score)
    assert [found[name]["kept"] for name in ("placeholders", "tags", "emoji", "long numbers")] == [0] * 4


def test_a_clean_score_of_zero_and_missing_references_are_no_errors():
    assert results(lambda line: "x", ENGLISH)["capitals"]["share"] is None
    halves = [[line * (index % 4 < 2) for index, line in enumerate(ENGLISH)], ["", *ENGLISH[1:]]]
    assert results(visible, ENGLISH, halves)["3 sentences a line"]["share"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("translation", "is_kept"),
    [
        ("Nr. 38.214", True),
        ("38 214", True),
        ("٣٨٢١٤", True),
        ("138214", False),
        ("114", False),
        ("38214 38214", False),
    ],
)
def test_a_number_is_kept_with_any_separators_and_digits_but_once(translation, is_kept):
    assert spans.Planted("number 38214", ("38214",)).check(translation)[0] == is_kept


def test_swapped_tags_are_not_kept():
    assert spans.Planted("<b>a</b>", ("<b>", "</b>")).check("</b>a<b>") == (False, "a")


@given(LINES, st.integers(0, 1000))
def test_variations_change_only_what_they_name(line, seed):
    rng = random.Random(seed)
    with_invisibles = variations.with_invisibles(line, rng)
    assert with_invisibles != line and visible(with_invisibles) == visible(line)
    assert abs(len(variations.with_one_typo(line, rng)) - len(line)) <= 1
    for plant in PLANTERS:
        planted = plant(line, rng)
        assert planted.check(planted.line)[0] and not planted.check(line)[0]


def test_casing_leaves_entities_alone():
    line = 'it &apos;s "straße" élan'
    assert variations.in_capitals(line, None) == 'IT &apos;S "STRASSE" ÉLAN'
    assert variations.in_title_case(line, None) == 'It &apos;s "Straße" Élan'


def test_a_model_for_text_that_was_split_beforehand_is_refused():
    with pytest.raises(UsageError, match="remove --everyday"):
        check_model(spec_of({"hid_size": 16}, Voc("word", ["a"], "@@")))


@pytest.mark.slow
def test_the_command_prints_json_and_a_table_and_python_gets_the_same(nmt, trained, toy):
    files = ("--src", toy.dev_src, "--dst", toy.dev_dst)
    status, output, log = nmt("evaluate", "--folder", trained, *files, "--everyday", "--beam-size", 1)
    printed = json.loads(output)
    assert status == 0 and printed["everyday"]["clean"]["score"] == printed["bleu"]
    assert re.search(r"^one typo a line +20 ", log, re.MULTILINE)
    translator = tickmt.Translator(trained, beam_size=1)
    returned = translator.evaluate(read_lines(toy.dev_src), read_lines(toy.dev_dst), everyday=True)
    assert returned["everyday"] == printed["everyday"]

"""Glossaries as spreadsheets save them and as people type them."""

import csv

import pytest
from helpers import write_lines

from tickmt import UsageError
from tickmt.data.languages import Languages
from tickmt.data.voc import Voc
from tickmt.task.seq2seq.decoding.glossary import Glossary

TERMS = {"dog": "Hund", '5" disk': "5-Zoll-Diskette", "yes, sir": 'jawohl; "Herr"', '"hot" dog': "Hotdog"}


def found_in(path, line):
    return [target for _, target in Glossary.read(str(path), Voc("word", []), Languages("en", "de")).find(line)]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", "\t"), ("a.csv", ","), ("a.CSV", ";")])
def test_a_saved_sheet_gives_its_terms(tmp_path, name, delimiter, quoting):
    rows = [("Source", "Target", ""), *((*pair, "") for pair in TERMS.items()), ("", "", "")]
    with (tmp_path / name).open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert found_in(tmp_path / name, " source ".join(TERMS)) == list(TERMS.values())


@pytest.mark.parametrize(
    "lines",
    [
        ["English,German", "dog,Hund"],
        ["source_term,target_term", "dog,Hund"],
        ["de-DE,en-US", "Hund,dog"],
        ["Target,Source", "Hund,dog"],
        ["dog,Hund", "French,Französisch"],
    ],
)
def test_a_header_is_no_term_and_tells_the_direction(tmp_path, lines):
    assert found_in(write_lines(tmp_path / "terms.csv", lines), "An English dog") == ["Hund"]


def test_a_first_term_that_spells_two_language_codes_is_a_term(tmp_path):
    assert found_in(write_lines(tmp_path / "terms.csv", ["it,es", "dog,Hund"]), "it is a dog") == ["es", "Hund"]


def test_quotation_marks_in_a_typed_file_belong_to_the_terms(tmp_path):
    terms = {'5" disk': 'Diskette 5"', '"hot" dog': "Hotdog", '"tis': "es ist", "motto": '"Ja" sagen'}
    path = write_lines(tmp_path / "terms.tsv", map("\t".join, terms.items()))
    assert found_in(path, " and ".join(terms)) == list(terms.values())


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("a.tsv", ["cat\tKatze", '"hot', 'dog"\tHotdog'], "line 2, must hold .* line breaks in cells"),
        ("a.tsv", ["dog\tHund\tnoun"], "line 1, must hold .* further columns"),
        ("a.csv", ["English,French", "dog,chien"], "line 1, names en to fr, but the model translates en to de"),
        ("a.txt", ["yes, sir"], "line 1, must hold a source term, one tab"),
        ("a.csv", ["yes, sir;jawohl"], "at its commas or at its semicolons"),
    ],
)
def test_unclear_files_are_refused(tmp_path, name, lines, message):
    with pytest.raises(UsageError, match=message):
        found_in(write_lines(tmp_path / name, lines), "")

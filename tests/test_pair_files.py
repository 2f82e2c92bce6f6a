"""Files with both languages give the pairs that were put into them, or a refusal that says what to do."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import struct
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import openpyxl
import pyarrow
import pytest
from babel.messages import mofile, pofile
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from tickmt.data.languages import Languages, languages_in_name, languages_of_files
from tickmt.data.pair_files.entries import Request
from tickmt.data.pair_files.reading import PairReader
from tickmt.data.text import tidy
from tickmt.errors import UsageError

PAIRS = [
    ("A dog runs.", "Ein Hund rennt."),
    ('She says "hello", twice.', 'Sie sagt "hallo"; zweimal.'),
    ("Two men\nare talking.", "Zwei Männer\nunterhalten sich."),
    ("A girl & <her> cat.", "Ein Mädchen & <ihre> Katze."),
]
LINES = [(source.replace("\n", " "), target.replace("\n", " ")) for source, target in PAIRS]
SWAPPED = [pair[::-1] for pair in PAIRS]
NUMBERED = [(number, *pair) for number, pair in enumerate(PAIRS, 1)]


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def tmx(rows, codes=("en-US", "de-DE"), source="en-US", quote=escape):
    units = (
        "".join(f'<tuv xml:lang="{code}"><seg>{quote(text)}</seg></tuv>' for code, text in zip(codes, row))
        for row in rows
    )
    body = "".join(f"<tu>{unit}</tu>\n" for unit in units)
    return f'<tmx version="1.4"><header srclang="{source}"/><body>\n{body}</body></tmx>'


def xliff(*files):
    body = "".join(
        f'<file source-language="{source}" target-language="{target}"><body>{units}</body></file>'
        for source, target, units in files
    )
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">{body}</xliff>'


def units(pairs):
    return "".join(
        f"<trans-unit><source>{escape(source)}</source><target>{escape(target)}</target></trans-unit>"
        for source, target in pairs
    )


def xliff2(body):
    root = 'xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de"'
    return f"<{root}><file>{body}</file></xliff>"


def po(pairs, header="Language: de\\n"):
    entries = (
        f"msgid {json.dumps(a, ensure_ascii=False)}\nmsgstr {json.dumps(b, ensure_ascii=False)}\n" for a, b in pairs
    )
    return f'msgid ""\nmsgstr "{header}"\n\n' + "\n".join(entries)


def mo(text):
    data = io.BytesIO()
    mofile.write_mo(data, pofile.read_po(io.StringIO(text)))
    return data.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def records(keys, rows=PAIRS):
    return [dict(zip(keys, row)) for row in rows]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet_of(records):
    data = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(records), data)
    return data.getvalue()


def save(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(*paths, source="", target="", columns=()):
    reader = PairReader(Request(Languages(source, target), columns))
    return [pair[:2] for pair in reader.read(*map(str, paths))], reader


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


NESTED = [{"id": "7", "translation": record} for record in records(("de", "en"), SWAPPED)]
TITLES = [["Our sentences"], [], ["Source language:", "English"], ["Target language:", "German"], ["", ""]]
FILES = {
    "a.tmx": tmx(PAIRS),
    "target-first.TMX": tmx(SWAPPED, ("DE", "EN"), "EN"),
    "utf16.tmx": ('<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">' + tmx(PAIRS)).encode(
        "utf-16"
    ),
    "three.en-de.tmx": tmx([(*pair, "Oui") for pair in PAIRS], ("en", "de", "fr"), "*all*"),
    "a.xlf": xliff(("en-GB", "de", units(PAIRS[:1])), ("de", "en", units(SWAPPED[1:]))),
    "two.xliff": xliff2("<unit>" + units(PAIRS).replace("trans-unit", "segment") + "</unit>"),
    "a.po": po(PAIRS),
    "app.de.po": "\ufeff" + po(PAIRS, "").replace("\n", "\r\n"),
    "latin.po": po(PAIRS, "Language: de_DE\\nContent-Type: text/plain; charset=ISO-8859-1\\n").encode("latin-1"),
    "a.csv": table([("en", "de"), *PAIRS]),
    "ids.tsv": table([("ID", "English", "German"), *NUMBERED[:3], ("", "", ""), NUMBERED[3]], "\t"),
    "excel.csv": "\ufeffsep=;\r\n" + table([("Nr.", "Englisch", "Deutsch"), *NUMBERED], ";"),
    "titles.csv": table([*TITLES, ("English (US)", "German (de-DE)"), *PAIRS], ";"),
    "unicode.txt": table([("en_US", "DE"), *PAIRS], "\t").encode("utf-16"),
    "joined.csv": table([("en", "de"), *PAIRS[:2], ("\ufeffen", "de"), *PAIRS[2:]]),
    "roles.csv": table([("Target (de)", "Source text (en)", "Comment"), *((*pair, "Is it so?") for pair in SWAPPED)]),
    "roles-above.csv": table([("Source", "Target"), ("en", "de"), *PAIRS[:2], ("en", "de"), *PAIRS[2:]]),
    "roles-below.csv": table([("German", "English"), ("Target", "Source"), *SWAPPED]),
    "keys.csv": table([("id", "text_en", "text_de", "source"), *(("welcome", *pair, "Wikipedia") for pair in PAIRS)]),
    "timed.csv": table([("en", "de", "ts"), *((*pair, 1700000000) for pair in PAIRS)]),
    "headless.en-de.csv": table(NUMBERED),
    "unnamed.en_de.csv": table([("Row", "Before", "After"), *NUMBERED]),
    "a.xlsx": workbook(
        Notes=[("Author", "Ann Lee"), ("Checked", "Not yet")],
        One=[*TITLES, (None, "English", "German"), *NUMBERED[:2]],
        Two=[("German", "English"), *SWAPPED[2:]],
        hidden=[("en", "de"), ("old", "alt")],
    ),
    "a.jsonl": json_lines(records(("id", "en", "de"), NUMBERED)) + "\n",
    "sorted.en-de.jsonl": json_lines(NESTED),
    "rows.jsonl": json_lines(records(("src_lang", "tgt_lang", "src", "tgt"), [("en", "de", *pair) for pair in PAIRS])),
    "a.parquet": parquet_of(records(("eng_Latn", "deu_Latn"))),
    "nested.en-de.parquet": parquet_of(NESTED),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_pairs_and_languages_in_either_direction(name):
    pairs, reader = read(save(name, FILES[name]))
    assert pairs == LINES
    assert [code[:2] for code in reader.languages] == ["en", "de"]
    assert read(name, source="de", target="en")[0] == [pair[::-1] for pair in LINES]
    assert read(name, target="de")[0] == LINES
    with pytest.raises(UsageError, match=r"has no pairs from en to ja; it has .*de"):
        read(name, source="en", target="ja")


@pytest.mark.parametrize("name", ["a.tmx", "a.po", "ids.tsv", "unicode.txt", "a.xlsx", "a.jsonl", "a.parquet"])
def test_a_compressed_file_gives_the_same_and_a_cut_off_one_is_refused(name):
    data = Path(save(name, FILES[name])).read_bytes()
    for suffix, module in (("gz", gzip), ("bz2", bz2), ("xz", lzma)):
        assert read(save(f"{name}.{suffix}", module.compress(data)))[0] == LINES
        with pytest.raises(UsageError, match="damaged"):
            read(save(f"{name}.{suffix}", module.compress(data)[:-20]))


def test_each_pair_knows_its_line():
    places = {
        "ids.tsv": [("ids.tsv", line) for line in (2, 3, 4, 8)],
        "a.po": [("a.po", line) for line in (4, 7, 10, 13)],
        "a.tmx": [("a.tmx", line) for line in (2, 3, 4, 7)],
        "a.xlsx": [("a.xlsx#One", 7), ("a.xlsx#One", 8), ("a.xlsx#Two", 2), ("a.xlsx#Two", 3)],
    }
    for name, expected in places.items():
        assert [pair[2:] for pair in PairReader(Request()).read(save(name, FILES[name]))] == expected


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ('<bpt i="1">&lt;b&gt;</bpt>H<ept i="1">&lt;/b&gt;</ept>ello <hi>you</hi><!-- note -->', "Hello you"),
        ('one<ph>&lt;img alt="<sub>a cat</sub>"&gt;</ph>two (<ph>{0}</ph>three<ph/>).', "one two (three)."),
        ('Stop.<ph>&lt;br/&gt;</ph>"Go"', 'Stop. "Go"'),
        ("one<ept>&lt;/p&gt;</ept><bpt>&lt;p&gt;</bpt>two<ut>{\\b</ut>", "one two"),
        ('<g id="1">un</g>done<x ctype="lb"/>¿Sí?<bx/><ex/> <mrk mtype="term">now</mrk>', "undone ¿Sí? now"),
        ('<pc>a<cp hex="0009"/>b</pc><sc/>c<ec/> <![CDATA[<d>]]>', "a bc <d>"),
        ("東京<ph/>駅", "東京駅"),
    ],
)
def test_inline_codes_leave_no_markup_and_join_no_words(markup, text):
    assert read(save("a.tmx", tmx([(markup, "x")], quote=str)))[0] == [(text, "x")]


def test_xliff_gives_only_finished_translations():
    body = """
        <trans-unit><source>a</source><target state="final">A</target>
            <alt-trans><source>x</source><target>X</target></alt-trans></trans-unit>
        <trans-unit><source>b</source><alt-trans><target>B</target></alt-trans></trans-unit>
        <trans-unit><source>c</source><target state="needs-translation">c</target></trans-unit>
        <trans-unit><source>d</source><target state-qualifier="fuzzy-match">D</target></trans-unit>
        <group translate="no"><trans-unit><source>e</source><target>e</target></trans-unit>
            <trans-unit translate="yes"><source>f</source><target>F</target></trans-unit></group>
        <trans-unit><source>g h</source>
            <seg-source><mrk mtype="seg" mid="1">g</mrk> <mrk mtype="seg" mid="2">h</mrk></seg-source>
            <target><mrk mtype="seg" mid="1">G</mrk><mrk mtype="seg" mid="2"/></target></trans-unit>"""
    pairs, reader = read(save("a.xlf", xliff(("en", "de", body))))
    assert pairs == [("a", "A"), ("f", "F"), ("g", "G")]
    assert reader.left_out == {"empty": 2, "fuzzy": 2, "not to be translated": 1}
    body = """<unit><segment state="initial"><source>a</source><target>a</target></segment>
        <ignorable><source>-</source><target>-</target></ignorable>
        <segment><source>b</source><target>B</target></segment></unit>"""
    assert read(save("b.xlf", xliff2(body)))[0] == [("b", "B")]


CATALOG = """msgid ""
msgstr "Language: de\\nContent-Type: text/plain; charset=UTF-8\\n"

msgctxt "month"
msgid "May"
msgstr "Mai"

#,fuzzy
msgid "Open"
msgstr "Offen"

msgid "New"
msgstr ""

msgid "one file"
msgid_plural "%d files"
msgstr[0] "eine Datei"
msgstr[1] "%d "
"Dateien"

#~ msgid "Old"
#~ msgstr "Alt"
"""


def test_catalogs_give_plurals_but_no_contexts_or_unfinished_messages():
    expected = [("May", "Mai"), ("one file", "eine Datei"), ("%d files", "%d Dateien")]
    pairs, reader = read(save("a.po", CATALOG))
    assert pairs == expected
    assert reader.notes == ["a.po has 3 pairs, en to de; left out: 1 fuzzy, 1 empty, 1 obsolete"]
    assert sorted(read(save("a.mo", mo(CATALOG.replace(",fuzzy", ", fuzzy"))))[0]) == sorted(expected)
    assert read("a.po", source="fr", target="de")[0] == expected
    assert read(save("b.po", po([("a\u2028b", "c")])))[0] == [("a b", "c")]


def test_a_workbook_gives_no_number_that_looks_otherwise_on_the_screen():
    rows = [("en", "de"), ("twelve", 12.0), ("a day", datetime.date(2024, 2, 1)), ("oh", "#N/A"), ("a_x000D_\nb", "c")]
    pairs, reader = read(save("a.xlsx", workbook(Sheet=rows)))
    assert pairs == [("twelve", "12"), ("a b", "c")]
    assert reader.left_out == {"not text": 2}


def test_flags_choose_among_the_languages_of_sheets_units_and_columns():
    french = [(source, "Oui") for source, _ in PAIRS]
    files = {
        "a.xlsx": workbook(French=[("source", "target"), *french], German=[("source", "target"), *PAIRS]),
        "a.xlf": xliff(("en", "fr", units(french)), ("en", "de", units(PAIRS))),
        "a.csv": table([("fr", "de", "en"), *(("Oui", *pair) for pair in SWAPPED)]),
        "a.tmx": tmx([(*pair, "Oui") for pair in PAIRS], ("en", "de", "fr"), "en"),
    }
    for name, content in files.items():
        assert read(save(name, content), source="en", target="de")[0] == LINES
        with pytest.raises(UsageError, match=r"(?=.*\bfr\b)(?=.*\bde\b).*--src-lang"):
            read(name)


def test_columns_are_chosen_by_name_or_number():
    save(
        "a.csv",
        table([("Row", "Before", "Note", "After"), *((1, source, "A note", target) for source, target in PAIRS)]),
    )
    assert read("a.csv", columns=("before", "After"))[0] == read("a.csv", columns=("2", "4"))[0] == LINES
    for columns in ((), ("2", "5"), ("2", "Before")):
        with pytest.raises(UsageError, match="columns are 1 'Row', 2 'Before', 3 'Note', 4 'After'"):
            read("a.csv", columns=columns)
    with pytest.raises(UsageError, match="has de to en in --columns"):
        read(save("b.csv", FILES["a.csv"]), source="en", target="de", columns=("2", "1"))


def test_data_that_looks_like_a_header_or_like_quoting_is_kept():
    pairs = [("English", "Englisch"), ('"Hello," she said.', '"Hallo", sagte sie.'), ('"So', '"Also'), ("it", "es")]
    assert read(save("a.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs)))[0] == pairs
    indonesian = [("A dog runs.", "Seekor anjing berlari.")]
    assert read(save("a.csv", table([("id", "en"), indonesian[0][::-1]])), source="en")[0] == indonesian


@pytest.mark.parametrize(
    "header",
    ["Original,Übersetzung", "question,answer", "Text,Translation", "sentence1,sentence2", "Spalte 1,Spalte 2", "0,1"],
)
def test_a_header_that_names_no_language_is_no_pair(header):
    assert read(save("a.csv", f"{header}\r\n{table(PAIRS)}"))[0] == LINES
    assert read(save("indexed.csv", f",{header}\r\n{table(NUMBERED)}"))[0] == LINES


@pytest.mark.parametrize(
    "first", [("Hi", "Hallo"), ("Question", "Question"), ("Part 1", "Teil 1"), ("7", "8"), ("a b", "b a")]
)
def test_a_short_first_pair_is_no_header(first):
    assert read(save("a.csv", table([first, *PAIRS])))[0] == [first, *LINES]


def test_the_rest_of_a_tsv_file_tells_whether_the_quotes_around_a_cell_are_text():
    filler = [("Yes.", "Ja.")] * 300
    pairs = [('"Stop!"', '"Halt!"'), *filler, ('It says "open".', 'Da steht "offen".')]
    assert read(save("corpus.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs)))[0] == pairs
    assert read(save("sheet.tsv", table([*filler, *pairs], "\t")))[0] == filler + pairs


def test_later_files_are_turned_to_fit_the_first_or_refused():
    pairs, reader = read(save("a.tmx", FILES["a.tmx"]), save("b.csv", table([("German", "English"), *SWAPPED])))
    assert pairs == LINES * 2
    assert reader.notes[1] == "b.csv has 4 pairs, en to de, with the sides swapped"
    with pytest.raises(UsageError, match=r"c\.po has no pairs from en to de; it has en to fr"):
        read("a.tmx", save("c.po", po(PAIRS, "Language: fr\\n")))
    with pytest.raises(UsageError, match=r"d\.csv runs the other way round"):
        read("a.tmx", save("d.csv", table(SWAPPED)))
    with pytest.raises(UsageError, match="it has en to zh-TW"):
        read(*(save(f"{code}.po", po(PAIRS, f"Language: {code}\\n")) for code in ("zh_CN", "zh_TW")))


BOMB = '<!ENTITY a0 "ha">' + "".join(f'<!ENTITY a{level + 1} "{f"&a{level};" * 10}">' for level in range(12))
REFUSED = {
    "bomb.tmx": (f"<!DOCTYPE tmx [{BOMB}]>" + tmx([("&a12;", "x")], quote=str), "entity"),
    "external.tmx": ('<!DOCTYPE tmx [<!ENTITY a SYSTEM "a.txt">]>' + tmx([("&a;", "x")], quote=str), "entity 'a'"),
    "html.tmx": ('<!DOCTYPE tmx SYSTEM "a.dtd">' + tmx([("a&nbsp;b", "x")], quote=str), "line 2, .*'nbsp'"),
    "deep.tmx": (tmx([("<hi>" * 300 + "</hi>" * 300, "x")], quote=str), "line 2, .*depth"),
    "cut.tmx": (tmx(PAIRS)[:-30], "line 7, is not well-formed"),
    "either-way.tmx": (tmx(PAIRS, source="*all*"), "languages en-US, de-DE; choose with --src-lang"),
    "page.xml": ("<html/>", "neither TMX nor XLIFF"),
    "quote.po": (po(PAIRS).replace('rennt."', "rennt."), "line 5, is not valid PO"),
    "cut.po": (po(PAIRS) + '\nmsgid "a"\n', "line 16, .* no msgstr"),
    "latin.po": (po(PAIRS).encode("latin-1"), "line 11, is not utf-8"),
    "template.pot": (po([("a", "")]), "no pairs .* 1 empty"),
    "cut.mo": (mo(po(PAIRS))[:-9], "damaged"),
    "endless.mo": (struct.pack("<7I", 0x950412DE, 0, 2**32 - 1, 28, 28, 0, 0), "damaged"),
    "comma.csv": ("en,de\nYes,Ja\nWell, no,Nein\n", "line 3, has 3 cells instead of 2"),
    "turned.csv": ("en,de\nYes,Ja\nde,en\nNein,No\n", "line 3, has the header again in another order"),
    "quote.csv": ('en,de\nYes,Ja\n"No,Nein\nSo,So\n', "line 3, starts a row that cannot be read"),
    "cut.tsv": (FILES["ids.tsv"].partition("unterhalten")[0], "line 4, starts a row that cannot be read"),
    "windows.csv": (FILES["a.csv"].encode("cp1252"), "line 4, is not UTF-8"),
    "long.csv": ("a," * (1 << 20), "line 1, is over 1 MiB"),
    "wide.csv": ("a," * 600, "over 500 columns"),
    "one-language.csv": ("id,en\n1,Yes\n2,No\n", "does not have two columns of text"),
    "text.xlsx": ("en,de", "no xlsx file"),
    "continued.xlsx": (workbook(A=[("en", "de"), *PAIRS], B=PAIRS * 9), "sheet 'B', has no header"),
    "sorted.jsonl": (json_lines(NESTED), "columns are 1 'de', 2 'en'. Give --src-lang"),
    "deep.jsonl": ('{"en": "a", "de": "b"}\n' + "[" * 100_000, "line 2, is not a whole JSON object"),
    "cut.parquet": (FILES["a.parquet"][:-9], "no Parquet file"),
    "train.en": ("A dog runs.\n", "--train-src and --train-dst"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_damaged_or_ambiguous_file_is_refused_by_name(name):
    content, message = REFUSED[name]
    with pytest.raises(UsageError, match=message) as refusal:
        read(save(name, content))
    assert name in str(refusal.value)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


SEGMENT = st.text('aä ,;|\t"\n', min_size=1, max_size=8).filter(str.strip)


@given(st.lists(st.tuples(SEGMENT, SEGMENT), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_that_the_csv_module_writes_comes_back(scratch, pairs, delimiter):
    path = save(scratch / "a.csv", table([("en", "de"), *pairs], delimiter))
    assert read(path)[0] == [tuple(tidy(side.replace("\n", " ")) for side in pair) for pair in pairs]


@pytest.mark.parametrize(
    "name", ["a.tmx", "a.xlf", "latin.po", "a.mo", "titles.csv", "unicode.txt", "a.xlsx", "a.jsonl"]
)
@given(place=st.integers(0, 1 << 14), junk=st.binary(max_size=3), cut=st.integers(0, 9))
def test_random_damage_is_read_or_refused_but_never_crashes(scratch, name, place, junk, cut):
    data = Path(save(scratch / name, FILES.get(name) or mo(po(PAIRS)))).read_bytes()
    place %= len(data)
    with suppress(UsageError):
        read(save(scratch / name, data[:place] + junk + data[place + cut :]))


def test_names_tell_languages():
    for source, target in (("a/train.en.gz", "a/train.de.gz"), ("x.de-en.en", "x.de-en.de"), ("a_en.txt", "a_de.txt")):
        assert languages_of_files(source, target) == ("en", "de")
    assert languages_of_files("train.src", "train.tgt") == languages_in_name("glossary.pt-br.csv") == ("", "")
    assert languages_in_name("my_en_to_pt-BR.csv") == ("en", "pt-BR")


@pytest.mark.parametrize("name", ["my_car.csv", "to-do.csv", "no_id.csv", "it-is.csv", "MY_IT.csv"])
def test_everyday_words_in_a_name_are_no_languages(name):
    pairs, reader = read(save(name, table(PAIRS)))
    assert (pairs, reader.languages) == (LINES, ("", ""))
    assert read(name, source="en", target="de")[0] == LINES


def test_such_words_are_languages_where_those_are_asked_for():
    assert read(save("he-it.csv", table(SWAPPED)), source="it", target="he")[0] == LINES


def test_short_words_below_a_header_of_other_languages_are_a_pair():
    assert read(save("a.csv", table([("en", "de"), ("it", "es"), *PAIRS])))[0] == [("it", "es"), *LINES]


def test_real_files_give_what_independent_readers_find(data):
    def found(name):
        return [tuple(" ".join(side.split()) for side in pair) for pair in read(data / "localisation" / name)[0]]

    def expected(pairs):
        tidy_pairs = (tuple(" ".join(tidy(side).split()) for side in pair) for pair in pairs)
        return [pair for pair in tidy_pairs if all(pair)]

    root = ElementTree.fromstring(lzma.decompress((data / "localisation/omegat.de.tmx.xz").read_bytes()))
    assert found("omegat.de.tmx.xz") == expected(
        [seg.text or "" for seg in unit.iter("seg")] for unit in root.iter("tu")
    )
    root = ElementTree.parse(data / "localisation/mozillavpn.de.xliff")
    sides = (
        [unit.findtext(side, "") for side in ("{*}source", "{*}target")] for unit in root.iterfind(".//{*}trans-unit")
    )
    assert found("mozillavpn.de.xliff") == expected(sides)
    catalog = (data / "localisation/django.de.po").read_text()
    messages = [message for message in pofile.read_po(io.StringIO(catalog)) if message.id and not message.fuzzy]
    forms = (zip(each.id, each.string) if each.pluralizable else [(each.id, each.string)] for each in messages)
    assert found("django.de.po") == expected(pair for pairs in forms for pair in pairs)

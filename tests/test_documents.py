"""Each format with a function in the place of a model, reopened by parsers that share no code with ours."""

import gettext
import random
import re
import shutil
from collections import Counter
from xml.etree import ElementTree

import html5lib
import pytest
import srt
from helpers import run
from hypothesis import given
from hypothesis import strategies as st

from tickmt import UsageError
from tickmt.task.seq2seq.documents.formats import MAX_DOCUMENT_BYTES, format_of, read_document, translated_bytes

MARKER = r"(\{x\d+\}|</?[gx]\d+/?>)"
JUNK = [*"<>&\"'\\%{}$~\n\r\0 ", "<b>", "</p>", "<!--", "]]>", "%s", "%(a)d", "{0}", "-->", "<g1>", "{x1}", "日本", "ü"]


def shout(line):
    """Stands for a model that keeps every marker in its place."""
    return "".join(part if index % 2 else part.upper() for index, part in enumerate(re.split(MARKER, line)))


def unruly(seed):
    """Returns a model that drops, repeats and shuffles markers, and writes what looks like markup."""
    rng = random.Random(seed)

    def model(line):
        parts = [part for part in re.split(rf"{MARKER}|( )", line) if part]
        for _ in range(rng.randrange(3)):
            parts.insert(rng.randint(0, len(parts)), parts.pop(rng.randrange(len(parts))))
        for _ in range(rng.randrange(4)):
            parts.insert(rng.randint(0, len(parts)), rng.choice(JUNK))
        return "".join(parts[rng.random() < 0.2 :])

    return model


def translate(source, format, model=shout, language=""):
    """Returns the translated file, as text if it was given as text."""
    data = source.encode() if isinstance(source, str) else source
    result = translated_bytes(read_document(data, format, "file", language), lambda lines: list(map(model, lines)))
    return result.decode() if isinstance(source, str) else result


def lines_of(source, format):
    """Returns what the model is shown."""
    lines = []
    translate(source, format, lambda line: lines.append(line) or line)
    return lines


def test_the_suffix_tells_the_format():
    names = ["a.HTM", "a.html.gz", "a.pot", "a.xlf.xz", "a.en.srt", "a.txt", "po", "a.po.txt", "-"]
    assert list(map(format_of, names)) == ["html", "html", "po", "xliff", "srt", None, None, None, None]
    assert format_of("a.docx.sdlxliff") == "xliff"


@pytest.mark.parametrize("name", ["memory.tmx", "memory.TMX.xz", "letter.docx"])
def test_a_format_that_cannot_be_translated_is_not_taken_for_plain_text(name):
    with pytest.raises(UsageError, match="only plain text, HTML, PO, XLIFF and SRT"):
        format_of(name)


@pytest.mark.parametrize(
    ("format", "source", "line"),
    [
        ("html", b"<p>one\n<a href='x>two</a>", 2),
        ("html", b"<p>one\n\n<!-- two", 3),
        ("html", b"\n<script>one", 2),
        ("html", b"<p>one\ncaf\xe9", 2),
        ("html", b"\n<meta charset=klingon>", 2),
        ("html", "<p>one".encode("utf-16-le"), 1),
        ("html", b"<b>\n" * 2000, 1001),
        ("po", b'msgid "a"\nmsgstr ""\n\nmsgid "b\nmsgstr ""\n', 4),
        ("po", b'msgid "a"\nmsgstr ""\n\nmsgid "b"\n', 4),
        ("po", b'\nmsgid "a"\nmsgid_plural "b"\nmsgstr[1] ""\n', 2),
        ("po", b'msgid ""\nmsgstr "Plural-Forms: nplurals=2; plural=n;"\nmsgid "a"\nmsgid_plural "b"\nmsgstr[0] ""', 1),
        ("xliff", b"<xliff>\n<file>\n</xliff>", 3),
        ("xliff", b"\n<tmx/>", 2),
        ("xliff", b'<!DOCTYPE xliff [<!ENTITY a "b">]>\n<xliff>&a;</xliff>', 2),
        ("srt", b"1\n00:00:01,000 -> 00:00:02,000\none\n", 2),
        ("srt", b"1\n00:00:01,000 --> 00:00:02,000\none\n\n2\ntwo\n", 6),
        ("srt", b"1\n00:00:01,000 --> 00:00:02,000\none\n\n2\n00:00:03,000 --> 00:0", 6),
        ("srt", b"Only text.\n", 1),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_damaged_file_is_refused_with_its_line(format, source, line):
    with pytest.raises(UsageError, match=rf"^file.* line {line}\b"):
        read_document(source, format, "file")


def test_a_huge_document_is_refused():
    with pytest.raises(UsageError, match="limit of 32 MiB"):
        read_document(bytes(MAX_DOCUMENT_BYTES + 1), "html")


# HTML


@pytest.mark.parametrize(
    ("page", "lines"),
    [
        ("<p>A <b>big\n  dog</b> runs.<p>A cat.", ["A <g1>big dog</g1> runs.", "A cat."]),
        ("<p>Run <a href=x><code>ls -l</code></a> <img src=a> now.", ["Run {x1} <x2/> now."]),
        ("<a href=/>Home</a> | <a href=b/>About us</a>", ["Home", "About us"]),
        ("<li><b><i>All bold</i></b>", ["All bold"]),
        ("<p>A dog<br>runs.<br>A cat<br>Street", ["A dog runs.", "A cat", "Street"]),
        ("<p>Caf&eacute; &amp; bar&nbsp;tab, &lt;b&gt; too", ["Café {x1} bar <x2/> tab, {x3} too"]),
        ("<p>See https://a.org/?b=1&amp;c=2 or {{ user.name }}.{% if a > b %}Yes", ["See {x1} or {x2}.", "Yes"]),
        ("<p translate=no>one<p>two<ul><li class='a notranslate'>three<li>four</ul>", ["two", "four"]),
        ("<div translate=NO>one <div>two</div> three <b translate=yes>four</b></div>five", ["four", "five"]),
        ("<table><tr translate=no><td>one<td>two<tr><td>three</table>", ["three"]),
        ("<pre>one <b>two</b></pre><textarea>three</textarea><style>p>a{}</style>", []),
        ("<script><!--\nwrite('<script>a</script> b')\n--></script>one", ["one"]),
        ("<title>One <b> two</title><p title='a > b'>1 < 2 holds", ["One {x1} two", "1 {x1} 2 holds"]),
        ("<p>Press <svg><title>icon</title><path/></svg> twice<sup>1</sup>.", ["Press <x1/> twice<x2/>."]),
        ("<p>&nbspOne &#x74wo &notaname; &copy2020", ["One two <x1/> <x2/>2020"]),
        ("<p>one <b>two <i>three</b> four</i>", ["one", "two", "three", "four"]),
    ],
)
def test_a_page_is_shown_to_the_model_as_sentences(page, lines):
    assert lines_of(page, "html") == lines


def test_only_the_text_of_a_page_changes():
    page = (
        "\ufeff<!doctype html>\r\n<P CLASS=a alt='b'>\r\n  {} <A href=c>{}</A><!-- d -->&nbsp;&copy; {}\r\n<br/>&mdash;"
    )
    assert translate(page.format("one", "two", "six"), "html") == page.format("ONE", "TWO", "SIX")


def test_tags_follow_their_words():
    reordered = translate("<p>A <i>red</i> <b>car</b>", "html", lambda _: "Une <g2>voiture</g2> <g1>rouge</g1>")
    assert reordered == "<p>Une <b>voiture</b> <i>rouge</i>"


@pytest.mark.parametrize("answer", ["Ein Auto", "<g1></g1> Auto", "</g1>Ein<g1> Auto", "<g1>a</g1> <g1>b</g1>", ""])
def test_text_is_translated_in_parts_if_the_model_breaks_a_tag(answer):
    result = translate("<p>A <a href=x>red</a> car", "html", lambda line: answer if "<" in line else line.upper())
    assert result == "<p>A <a href=x>RED</a> CAR"


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        ("<meta charset=utf-8>", "utf-8"),
        ("<meta http-equiv=Content-Type content='text/html; charset=ISO-8859-1'>", "latin-1"),
        ("<!-- <meta charset=utf-8> --><meta charset=shift_jis>", "shift_jis"),
        ("\ufeff", "utf-16-be"),
        ("<html>", "ascii"),
    ],
)
def test_a_browser_reads_the_translation_in_any_encoding(head, encoding):
    result = translate(f"{head}<p>one".encode(encoding), "html", lambda _: "fünf „日本“")
    assert result.startswith(head.encode(encoding))
    assert html5lib.parse(result, namespaceHTMLElements=False).find(".//p").text == "fünf „日本“"


def tree_of(element):
    code = "".join(element.itertext()) if element.tag in ("code", "script") else ""
    return str(element.tag), sorted(element.attrib.items()), code, sorted(map(tree_of, element))


WORDS = st.sampled_from(["one", "two three", " ", ". ", "&amp;", " < ", "&nbsp;", "%s", "<br>", "<img>", "<!--c-->"])
ELEMENTS = ["b", "i title='>'", "span translate=no", "code", "div", "script"]
PAGES = st.recursive(
    WORDS,
    lambda inner: st.tuples(st.sampled_from(ELEMENTS), st.lists(inner, max_size=5)).map(
        lambda pair: f"<{pair[0]}>a {' '.join(pair[1])}</{pair[0].split()[0]}>"
    ),
)


@given(st.lists(PAGES, min_size=3), st.integers())
def test_no_model_can_change_the_tree_of_a_page(parts, seed):
    page = " ".join(parts)
    pages = (page, translate(page, "html", unruly(seed)))
    before, after = (tree_of(html5lib.parse(text, namespaceHTMLElements=False)) for text in pages)
    assert before == after


@given(st.lists(st.sampled_from([*JUNK, "a", "<p>", "</b>", "<code>", "<a b=", "<title>", "</title>", "<?", "{%"])))
def test_any_page_is_read_whole_or_refused(parts):
    page = "".join(parts)
    try:
        pieces = read_document(page.encode(), "html").pieces
    except UsageError:
        return
    unescaped = "".join(piece.raw for piece in pieces).replace("&lt;", "<").replace("&amp;", "&")
    assert unescaped == page
    translate(page, "html")


# PO

HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset={}\\n"\n"Plural-Forms: {}\\n"\n\n'
GERMAN = HEADER.format("UTF-8", "nplurals=2; plural=n != 1;")
RUSSIAN = "nplurals=3; plural=n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2;"
FILES = '#, c-format\nmsgid "one file"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
MESSAGES = {
    "c": [r"\n  %s took %5.2f%% of %lu, % d or %<PRIu64>.\n", r"say \"%2$s\" to\tthe\n%1$*3$d\a now", "%s: %d"],
    "python": ["%(name)s has <b>%(count)d</b> new", "see http://a.org/%s for %r"],
    "python-brace": ["{name} has {0:>{width}} or {{ two }}"],
    "java": ["don''t give {0} to {1,number}"],
    "qt": ["%1 of %2 done"],
    "sh": ["copy $source to ${target} now"],
    "lisp": ["found ~D in ~A"],
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Has gettext check and compile a catalog, and returns that as a program sees it."""
    if not shutil.which("msgfmt"):
        pytest.skip("needs gettext's msgfmt")
    path = tmp_path_factory.mktemp("catalog") / "out.po"

    def compile(catalog):
        path.write_bytes(catalog.encode() if isinstance(catalog, str) else catalog)
        result = run(["msgfmt", "--check", "--use-fuzzy", "-o", path.with_suffix(".mo"), path])
        assert result.returncode == 0, (result.stderr, catalog)
        with path.with_suffix(".mo").open("rb") as file:
            return gettext.GNUTranslations(file)

    return compile


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_empty_entries_change_and_become_fuzzy(newline):
    catalog = GERMAN + (
        '# Done.\nmsgid   "one"\nmsgstr ""\n"ei"\n"ns"\n\n#, fuzzy\nmsgid "two"\nmsgstr "zwo"\n\n'
        '#, fuzzy\n#~ msgid "old"\n#~ msgstr ""\n\n'
        '#: a.c:1\n{}#| msgid "sex"\nmsgctxt "count"\nmsgid ""\n"  six: "\nmsgstr "{}"\n\n'
        '#,{} c-format\nmsgid "%d day"\nmsgid_plural "%d days"\nmsgstr[0] "%d Tag"\nmsgstr[1] "{}"\n# The end.'
    )
    before = catalog.format("", "", "", "").replace("\n", newline)
    after = catalog.format("#, fuzzy\n", "  SIX: ", " fuzzy,", "%d DAYS").replace("\n", newline)
    assert translate(before, "po") == after
    assert translate(after, "po", str.lower) == after


@pytest.mark.parametrize(
    ("forms", "expected"),
    [
        ("nplurals=1; plural=0;", ["%d FILES", "%d FILES"]),
        ("nplurals=2; plural=n != 1;", ["ONE FILE", "%d FILES"]),
        ("nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;", ["ONE FILE", "%d FILES"]),
        (RUSSIAN, ["%d FILES", "%d FILES"]),
    ],
)
def test_plural_forms_follow_the_header(compiled, forms, expected):
    result = translate(HEADER.format("UTF-8", forms) + FILES, "po")
    assert result.count("msgstr[") == int(forms[len("nplurals=")])
    assert [compiled(result).ngettext("one file", "%d files", count) for count in (1, 5)] == expected


@pytest.mark.parametrize(("language", "forms"), [("", 2), ("pl", 3), ("ja-JP", 1), ("xx", 2)])
@pytest.mark.parametrize(
    "header",
    [
        "",
        "\ufeff",
        'msgid ""\nmsgstr ""\n',
        "#, fuzzy\n" + HEADER.format("CHARSET", "nplurals=INTEGER; plural=EXPRESSION;"),
    ],
    ids=["none", "only a mark", "empty", "template"],
)
def test_a_template_becomes_a_catalog_that_compiles(compiled, header, language, forms):
    result = translate(header + FILES, "po", lambda line: f"{line} ü", language)
    assert result.count("msgstr[") == forms
    assert compiled(result).ngettext("one file", "%d files", 5) == "%d files ü"


@pytest.mark.parametrize(("answer", "charset"), [("fünf", "ISO-8859-1"), ("пять", "UTF-8")])
def test_a_catalog_keeps_its_charset_if_that_has_the_letters(compiled, answer, charset):
    catalog = HEADER.format("ISO-8859-1", RUSSIAN) + 'msgid "five"\nmsgstr ""\n\nmsgid "coffee"\nmsgstr "café"\n'
    result = compiled(translate(catalog.encode("latin-1"), "po", lambda _: answer))
    assert (result.charset(), result.gettext("five"), result.gettext("coffee")) == (charset, answer, "café")


def test_a_wrapped_sentence_is_translated_whole_and_keeps_its_lines():
    catalog = GERMAN + r'msgid "Usage:\n  -a, --all    show all of\nthe files\n\nDone.\nnow go\n"' + '\nmsgstr ""\n'
    assert lines_of(catalog, "po") == ["Usage:", "show all of the files", "Done.", "now go"]
    assert r'msgstr "USAGE:\n  -a, --all    SHOW ALL OF\nTHE FILES\n\nDONE.\nNOW GO\n"' in translate(catalog, "po")


@pytest.mark.parametrize(("source", "expected"), [("%s of %s", "%s OF %s"), ("%1$s of %2$s", "%2$s no %1$s")])
def test_only_numbered_arguments_change_places(source, expected):
    catalog = f'{GERMAN}#, c-format\nmsgid "{source}"\nmsgstr ""\n'
    assert f'msgstr "{expected}"' in translate(catalog, "po", lambda line: "{x2} no {x1}" if "{" in line else "OF")


@pytest.mark.parametrize("sign", "_&")
def test_a_label_is_read_in_whole_words_and_keeps_an_accelerator(compiled, sign):
    labels = [label.replace("_", sign) for label in ("_File", "E_xit", "Save _as %s")]
    catalog = GERMAN + "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in [*labels, "bad user_id", "R&D"])
    assert lines_of(catalog, "po") == ["File", "Exit", "Save as {x1}", "bad user_id"]
    result = compiled(translate(catalog, "po"))
    assert list(map(result.gettext, labels)) == [f"{sign}FILE", f"{sign}EXIT", f"{sign}SAVE AS %s"]
    assert lines_of(f'{GERMAN}msgid "no _id"\nmsgstr ""\n', "po") == ["no _id"]


def test_no_model_can_break_a_catalog(compiled):
    entries = [
        f'#, {name}-format\nmsgctxt "{copy}"\nmsgid "{message}"\nmsgstr ""\n'
        for name, messages in MESSAGES.items()
        for message in messages
        for copy in range(3)
    ]
    for seed in range(60):
        compiled(translate(GERMAN + "\n".join(entries), "po", unruly(seed)))


# XLIFF

REVIEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def xliff(units):
    return (
        f"<xliff version='1.2' xmlns='urn:oasis:names:tc:xliff:document:1.2'><file><body>{units}</body></file></xliff>"
    )


def unit(source):
    return xliff(f"<trans-unit id='1'><source>{source}</source></trans-unit>")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\r\n  <source> one </source>\r\n", f"\r\n  <source> one </source>\r\n  <target {REVIEW}> ONE </target>\r\n"),
        ("<source>one</source><target a='>' />", f"<source>one</source><target a='>' {REVIEW}>ONE</target>"),
        ("<source>a</source><target state='new'>a</target>", f"<source>a</source><target {REVIEW}>A</target>"),
        ("<source>one</source><target state='new'>eins</target>", None),
        ("<source>OK</source><target>OK</target>", None),
        ("<source/><alt-trans><source>one</source><target/></alt-trans>", None),
        (
            "<source>a</source><seg-source><mrk mtype='seg'>a</mrk></seg-source><target><mrk mtype='seg'/></target>",
            "<source>a</source><seg-source><mrk mtype='seg'>a</mrk></seg-source>"
            f"<target {REVIEW}><mrk mtype='seg'>A</mrk></target>",
        ),
    ],
)
def test_only_open_targets_change_and_are_marked_for_review(before, after):
    file = "<?xml version='1.0'?>\n<!DOCTYPE xliff [<!-- ]> -->]><!-- c -->" + xliff("<trans-unit>{}</trans-unit>")
    assert translate(file.format(before), "xliff") == file.format(after or before)


@pytest.mark.parametrize(
    ("format", "file"),
    [
        ("po", '\nmsgid ""\nmsgstr "Language: {}\\n"\n\nmsgid "one"\nmsgstr ""\n'),
        ("xliff", "<xliff>\n<file target-language='{}'><trans-unit><source>one</source></trans-unit></file></xliff>"),
        ("xliff", "\n<xliff trgLang='{}'><unit><segment><source>one</source></segment></unit></xliff>"),
    ],
)
def test_a_file_for_another_language_is_refused(format, file):
    for declared in ("fr", "fr_CA", "French", "sr@latin"):
        with pytest.raises(UsageError, match=r"line 2, asks for .*, but the model translates into de-DE"):
            translate(file.format(declared), format, language="de-DE")
    for declared, language in [("de_AT", "de-DE"), ("German", "de"), ("no", "nb"), ("LANGUAGE", "de"), ("fr", "")]:
        assert "ONE" in translate(file.format(declared), format, language=language)


def test_a_page_that_starts_with_text_keeps_its_byte_order_mark():
    assert translate("\ufeffone<br>".encode("utf-16-le"), "html", lambda _: "eins").decode("utf-16") == "eins<br>"
    assert translate("\ufeffone", "html", lambda _: "eins") == "\ufeffeins"


def test_a_link_around_only_punctuation_is_a_lost_one():
    answers = {"A <g1>dog</g1> runs": "Ein Hund rennt<g1>.</g1>", "A": "Ein", "dog": "Hund", "runs": "rennt"}
    assert translate("A <a>dog</a> runs", "html", answers.get) == "Ein <a>Hund</a> rennt"


def test_xliff_2_gets_its_language_and_states_and_heeds_translate_no():
    file = (
        "<x:xliff xmlns:x='urn:oasis:names:tc:xliff:document:2.0' version='2.0' srcLang='en'{}><x:file id='f'>"
        "<x:group translate='no'><x:unit><x:segment><x:source>one</x:source></x:segment></x:unit>"
        "<x:unit translate='yes'><x:segment{}><x:source>two</x:source>{}</x:segment>"
        "<x:ignorable><x:source> </x:source></x:ignorable></x:unit></x:group></x:file></x:xliff>"
    )
    state = ' state="initial" subState="tickmt:needs-review"'
    expected = file.format(' trgLang="de"', state, "<x:target>TWO</x:target>")
    assert translate(file.format("", "", ""), "xliff", language="de") == expected


SOURCES = {
    "A <g id='1'>big <x id='2'/></g> dog": ["A <g1>big {x2}</g1> dog"],
    "A <bpt id='1'>&lt;b></bpt>big<ept id='1'>&lt;/b></ept> <ph id='2'>code</ph>": ["A <g1>big</g1> {x2}"],
    "A <pc id='1'>big</pc> <sc id='2'/>dog<ec startRef='2'/>": ["A <g1>big</g1> <g2>dog</g2>"],
    "Use <mrk translate='no'>Tick</mrk> or <mrk mtype='protected'>Tock</mrk>": ["Use {x1} or {x2}"],
    "Use <sm id='1' translate='no'/>Tick<em startRef='1'/> now": ["Use", "now"],
    "Go &lt;a href='<x id='1'/>'&gt;home&lt;/a&gt; with %1": ["Go <g1>home</g1> with {x2}"],
    "<![CDATA[A <b>big</b> dog & cat]]>": ["A <g1>big</g1> dog {x2} cat"],
    "{n, plural, one {a <x id='1'/> dog} other {# dogs}}": ["a {x1} dog", "{x1} dogs"],
}


@pytest.mark.parametrize(("source", "lines"), SOURCES.items())
def test_no_model_can_change_the_inline_markup_of_a_unit(source, lines):
    def markup(element):
        return Counter(
            (parent is element or parent.tag, e.tag, str(e.attrib)) for parent in element.iter() for e in parent
        )

    assert lines_of(unit(source), "xliff") == lines
    for seed in range(20):
        before, after = ElementTree.fromstring(translate(unit(source), "xliff", unruly(seed))).find(".//{*}trans-unit")
        assert markup(before) == markup(after)


@pytest.mark.parametrize(
    ("name", "encoding"), [("ISO-8859-1", "latin-1"), ("UTF-16", "utf-16"), ("UTF-8", "utf-8-sig")]
)
def test_xliff_keeps_its_encoding(name, encoding):
    declaration = f"<?xml version='1.0' encoding='{name}'?>"
    result = translate((declaration + unit("café")).encode(encoding), "xliff", lambda line: f"{line} 日本")
    assert result.startswith(declaration.encode(encoding))
    assert ElementTree.fromstring(result).findtext(".//{*}target") == "café 日本"


# SRT


def subtitles(*cues, pause=0):
    timing = "00:00:{0:02},000 --> 00:00:{0:02},900"
    return "".join(f"{n}\n{timing.format(n * (1 + pause))}\n{cue}\n\n" for n, cue in enumerate(cues, 1))


def contents(file):
    return [cue.content for cue in srt.parse(file)]


@pytest.mark.parametrize(
    ("cues", "lines"),
    [
        (["I saw Dr.\nSmith and", "Anna today.", "Good."], ["I saw Dr. Smith and Anna today.", "Good."]),
        (["- Who is\nthere\n-Me", "- Hi. - Bye."], ["Who is there", "Me", "Hi.", "Bye."]),
        (["{\\an8}<i>A dog</i>", "<i>runs\nhome.</i>"], ["A dog runs home."]),
        (["I saw <i>The\nDog</i>", "twice."], ["I saw <g1>The Dog</g1> twice."]),
        (
            ["(door opens)", "so we", "[laughs]", "♪ la la ♪", "JO: Go"],
            ["(door opens)", "so we", "[laughs]", "la la", "JO: Go"],
        ),
        (["I think...", "...that it works."], ["I think... that it works."]),
        (["犬が", "走る。", "はい"], ["犬が走る。", "はい"]),
        (["It was", "1999", "then."], ["It was 1999 then."]),
    ],
)
def test_a_sentence_over_several_cues_is_translated_whole(cues, lines):
    assert lines_of(subtitles(*cues), "srt") == lines
    assert translate(subtitles(*cues), "srt", str) == subtitles(*cues)


def test_a_long_pause_or_many_lines_end_a_sentence():
    assert lines_of(subtitles("The End", "A dog", "runs.", pause=5), "srt") == ["The End", "A dog runs."]
    assert max(len(line.split()) for line in lines_of(subtitles(*["on\non"] * 20), "srt")) == 13


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Wenn es heute regnet, bleiben wir zu Hause.", ["<i>Wenn es\nheute regnet,</i>", "bleiben wir zu Hause."]),
        ("もし今日雨が降ったら、私たちは家にいます。", ["<i>もし今日\n雨が降ったら、</i>", "私たちは家にいます。"]),
        ("Nein.", ["<i>Nein.\nNein.</i>", "Nein."]),
    ],
)
def test_a_translation_is_shared_out_over_the_lines(answer, expected):
    file = subtitles("<i>If it is\nraining today,</i>", "we stay at home.")
    assert contents(translate(file, "srt", lambda _: answer)) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_the_text_of_subtitles_changes(newline):
    file = "\ufeff\n7\n0:00:01.5 --> 0:00:02.0 X1:4\n- {} \n8\n00:00:03,000-->00:00:04,000\n\n\n"
    file += "00:00:05,000 --> 00:00:06,000\n{}"
    file = file.replace("\n", newline)
    assert translate(file.format("one", "two"), "srt") == file.format("ONE", "TWO")


CUE_LINES = st.sampled_from(
    ["a dog", "runs home.", "- no", "<i>a b</i>", "<i>a", "b</i> c", "a <b>c</b> d", "42", "{\\an8}a"]
)


@given(st.lists(st.lists(CUE_LINES, min_size=1, max_size=3).map("\n".join), min_size=1, max_size=9), st.integers())
def test_no_model_can_change_the_cues(cues, seed):
    def outline(file):
        timings = [(cue.index, cue.start, cue.content.count("\n")) for cue in srt.parse(file)]
        return timings, Counter(re.findall(r"[<{].*?[>}]|(?m:^- )", file))

    assert outline(translate(subtitles(*cues), "srt", unruly(seed))) == outline(subtitles(*cues))

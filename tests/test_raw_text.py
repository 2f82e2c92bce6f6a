"""The text handling on its own: what a model is shown, and what becomes of whatever it writes."""

import re
from collections import Counter

import pytest
from helpers import write_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from raw_lines import SPANS, assert_keeps, lines_with_spans

from tickmt.data.mkvoc import VocSettings, make_voc
from tickmt.data.stand_ins import STAND_INS
from tickmt.data.text import read_whole, tidy_lines
from tickmt.task.seq2seq.text.habits import TextHabits
from tickmt.task.seq2seq.text.line import Line
from tickmt.task.seq2seq.text.masking import Reader
from tickmt.task.seq2seq.text.restoring import Output
from tickmt.task.seq2seq.text.sentences import split_sentences
from tickmt.task.seq2seq.text.spans import count_spans, find_spans

TEXT = ["A man is riding a red bicycle in Paris.", "Today I see the dog of a man.", "The dog is in the USA."] * 20
A, B = STAND_INS[:2]


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    path = write_lines(tmp_path_factory.mktemp("text") / "text", TEXT)
    return make_voc(VocSettings(text=[str(path)], type="bpe", n_words=400, stand_ins=True))[0]


def line_of(text, voc, prefix="", **habits):
    return Line(tidy_lines([text])[0], prefix, Reader(TextHabits(**habits), voc, 20))


def shown(text, voc, **habits):
    return [sentence.shown() for sentence in line_of(text, voc, **habits).sentences]


def written(sentence, text):
    """A model's output, in which a word such as Hund=dog has attended to that word of the source."""
    words = [word.partition("=") for word in text.split(" ")]
    attention = [max(0, sentence.shown().find(source or word)) for word, _, source in words for _ in f"{word} "]
    return Output(" ".join(word for word, _, _ in words), lambda: attention)


def joined(text, voc, *outputs, **habits):
    line = line_of(text, voc, **habits)
    return line.join([written(*pair) for pair in zip(line.sentences, outputs, strict=True)]).text


def test_brackets_around_a_sentence_are_kept_from_the_model(voc):
    text = "A man sits. (A dog runs.) A man (old) sits."
    assert shown(text, voc) == ["A man sits.", "A dog runs.", "A man (old) sits."]
    assert joined(text, voc, "Eins.", "Zwei.", "Drei.") == "Eins. (Zwei.) Drei."


@pytest.mark.parametrize(
    "span",
    [
        *SPANS,
        *("192.168.0.1:80", "localhost:8080", "shop.example.it", "example.es", "jo%x@example.org", "@jo_1"),
        *("/usr/bin/env", "./run.sh", "docs/index.html", r"C:\Program Files\App\x.dll", r"\\server\share"),
        *("%NAME%", "%user_name%", "%#@files@", "%1!s!", "$t(key)", "<%= name %>", "%Y-%m-%d", "{a}/{b}"),
        *("<!-- a -->", '<a title="x<y">', "<input disabled>", "<br />", "<_:link-1/>", "✓"),
        *("1 250", "AB1234X", "0x1F00", "550e8400-e29b-41d4-a716-446655440000"),
    ],
)
def test_a_span_is_found_whole(span):
    for frame in ("{}", "See {}.", "(see {}), or", 'the "{}" one', "これは{}、です"):
        assert [found.text for found in find_spans(frame.format(span))] == [span]


@pytest.mark.parametrize("address", ["192.168.0.17", "163.com", "555@example.org"])
def test_an_address_is_no_part_of_the_number_before_it(address):
    assert [found.text for found in find_spans(f"room 2 {address} or 2 500")] == [address, "2 500"]


@pytest.mark.parametrize(
    "text",
    [
        *("50% of it, 50%off", "die 5 %-Hürde", "AT&T; $5", "1:02 PM or 1.02 pm", "and/or, e.g.so", "3.5 km", "350万"),
        *("a < b > c", "if a<b and c>d", "those <5 years or >65 years", "I <3 you ->"),
    ],
)
def test_plain_text_has_no_spans(text):
    assert find_spans(text) == []


def test_a_korean_particle_is_no_part_of_an_address():
    text = "example.com을 jo@example.org로 https://example.com/a에서"
    assert list(count_spans(text)) == ["example.com", "jo@example.org", "https://example.com/a"]


def test_numbers_count_by_their_digits():
    assert count_spans("1,250 and 12.03.2020") == count_spans("٢٠٢٠, 1.250") == {"1250": 1, "2020": 1}


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith walks a dog.", 'A woman says "stop."', "(A child waves.)", '"Go!" he says.'],
        ['A 5" nail.', "See https://example.com/a.B?c=1.", "<b>Run.</b> 😀", "<i>It is 1234.</i>", "Yes"],
        ["He said , &quot; Go . &quot;", "Mr. Li left .", "it is over ."],
        ["It was &quot; Rain . &quot;", "And I left ."],
        ["ዛሬ የሉም፡፡", "សួស្តី។", "सब ठीक है।", "「今は存在しません。」と述べた。", "کچھ نہیں۔"],
    ],
)
def test_sentences_are_split_in_any_script(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_the_language_chooses_the_abbreviations():
    assert split_sentences("Er kam am 3. Mai. Sie ging.", "de-AT") == ["Er kam am 3. Mai.", "Sie ging."]


def test_news_is_split_at_its_line_ends(data):
    for path in (data / "ntrex").glob("*.txt"):
        lines = [line for line in read_whole([str(path)])[0] if line.endswith(tuple(".。।។۔፡"))][:100]
        endings = [sentence[-8:] for sentence in split_sentences(" ".join(lines))]
        assert sum(line[-8:] in endings for line in lines) >= 90, path


@pytest.mark.parametrize(
    "text",
    [
        "A MAN IS RIDING A RED BICYCLE IN PARIS.",
        "A Man Is Riding A Red Bicycle In Paris.",
        "A Man is Riding a Red Bicycle in Paris.",
        "\u200eA man is rid\xading a\xa0red\u2009 bi\u200bcycle\tin Pa\u200cris.\u202c",
    ],
)
def test_a_model_reads_the_clean_sentence(voc, text):
    assert shown(text, voc) == [TEXT[0]]


def test_acronyms_and_the_joiners_of_a_script_stay(voc):
    assert shown("TODAY I SEE THE DOG IN THE USA", voc) == ["Today I see the dog in the USA"]
    for text in ("PDF", "می\u200cخواهم", "ශ්\u200dරී", "ខ្មែរ\u200bភាសា", "これはNHKの番組です", "قال Red Bicycle إن"):
        assert shown(text, voc) == [text]


def test_text_takes_the_only_case_that_a_model_knows(voc):
    assert shown("The Dog is red", voc, case="lower") == ["the dog is red"]
    assert shown("The dog", voc, case="upper") == ["THE DOG"]


def test_capitals_are_translated_into_capitals(voc):
    assert joined("A DOG {n}. A man.", voc, "Ein weißer 12", "Ein Mann.") == "EIN WEIẞER {n} Ein Mann."


@pytest.mark.parametrize("text", ["42", "...", "\u200b", "<b>%s</b>: 1234 😀", "https://example.com", A])
def test_a_line_without_words_comes_back_as_it_is(voc, text):
    assert joined(text, voc) == text


def test_a_model_for_paragraphs_gets_as_many_sentences_as_it_is_used_to(voc):
    assert shown(" ".join(TEXT[:3]), voc, paragraphs=True) == [" ".join(TEXT[:3])]
    assert shown(" ".join([TEXT[0]] * 6), voc, paragraphs=True) == [f"{TEXT[0]} {TEXT[0]}"] * 3


def test_sentences_are_joined_as_the_targets_script_has_it(voc):
    assert joined("A dog. A man.", voc, "犬。", "男。") == "犬。男。"
    assert joined("犬。男。", voc, "A dog.", "A man.") == "A dog. A man."


def test_stand_ins_take_the_place_of_spans(voc):
    text = "<p>A <b>dog</b> sees {name} 😀</p>"
    assert shown(text, voc, stand_ins=True) == [f"A dog sees {A}"]
    output = f"{A} sieht=sees ein=A Hund=dog"
    assert joined(text, voc, output, stand_ins=True) == "<p>{name} sieht ein <b>Hund</b> 😀</p>"


@pytest.mark.parametrize(
    ("text", "output", "expected"),
    [
        ("A <b>red</b> <i>dog</i>", "Un=A chien=dog rouge=red", "Un <i>chien</i> <b>rouge</b>"),
        ("The <b>dog</b> runs", "犬=dog が=runs", "<b>犬</b> が"),
        ("We see {name} today", "Wir=We sehen=see heute=today", "Wir sehen {name} heute"),
        ("We see {name}", f"Wir sehen {A} und {A} {B} <b> %d a@b.org", "Wir sehen {name} und"),
        ("%s sees %d", f"{A} sieht {B}", "%s sieht %d"),
        ("%1$s sees %2$d", f"{B} sieht {A}", "%2$d sieht %1$s"),
        ("%ONE% sees %<two>s", f"{B} sieht {A}", "%<two>s sieht %ONE%"),
        ("A <b>man</b>'s dog", "Ein=A Mann=dog .=dog", "<b>Ein</b> Mann ."),
        ("It is 50% off", "%50 indirim", "% 50 indirim"),
        ("Call 0800 123 456", "Ruf 0800 123 456 an", "Ruf 0800 123 456 an"),
        ("Of 200, 100 run", "Von=Of 200 rennen=run", "Von 200, 100 rennen"),
        ("An A380 flies", "Ein=An 380=A380 fliegt=flies", "Ein A380 fliegt"),
        ("It is %d percent", f"Es sind {A} % davon", "Es sind %d davon"),
        ("It costs 1,250", "Es kostet 1.250", "Es kostet 1.250"),
        ("From 1914-18 on", "Ab 1914-1918 und 9141 und 1914", "Ab 1914-1918 und und"),
        ("Two hundred dogs", "200 Hunde", "200 Hunde"),
        ("Go to www.example.org now", f"Zur {A}-Seite", "Zur www.example.org -Seite"),
        ("A caf&eacute;<br>is open", "Ein=A Café=caf öffnet=open", "Ein Caf&eacute;<br>öffnet"),
    ],
)
def test_the_models_output_is_repaired(voc, text, output, expected):
    assert joined(text, voc, output, stand_ins=True) == expected


def test_plural_and_select_messages_keep_their_structure(voc):
    message = "{0} {{n, plural, =0 {{{1}}} other {{# {{g, select, a {{{2}}} other {{{{name}}}}}}}}}}."
    translation = joined(message.format("We see", "no dog", "dogs"), voc, "Wir sehen.", "keinen } Hund", "Hunde #.")
    assert translation == message.format("Wir sehen", "keinen Hund", "Hunde")


def test_a_documents_marker_for_a_space_or_an_image_is_no_word(voc):
    assert shown("A dog <x1/> sees <x id='2'/> now", voc) == ["A dog sees 12 now"]


def test_tags_that_a_model_knows_are_its_own_to_place(voc):
    assert shown("A <b>dog</b> runs", voc, copied=["tag"]) == ["A <b>dog</b> runs"]
    assert joined("A <b>dog</b> runs", voc, "<b>Ein Hund</b> rennt", copied=["tag"]) == "<b>Ein Hund</b> rennt"


def test_a_lost_number_is_shown_in_other_forms_and_then_put_back(voc):
    line = line_of("It costs $1,250 today", voc)
    (sentence,) = line.sentences
    tried = [sentence.shown()]
    while sentence.try_other_forms(sentence.marks):
        tried.append(sentence.shown())
    assert tried == ["It costs $1,250 today", "It costs 12 today", "It costs today"]
    assert line.join([written(sentence, "Es=It kostet=costs heute=today")]).text == "Es kostet $1,250 heute"


def test_an_invisible_character_does_not_hide_an_address(voc):
    assert joined("Ask jo@exam\xadple.org", voc, f"Frag {A}", stand_ins=True) == "Frag jo@example.org"


OUTPUT_PARTS = [*STAND_INS, *SPANS, *"<>%{}&;@#./ ,7犬", "12", "23", "<b>", "</b>", " Hund", " ein "]


def join_anything(line, data):
    outputs = []
    for sentence in line.sentences:
        text = tidy_lines(["".join(data.draw(st.lists(st.sampled_from(OUTPUT_PARTS), max_size=12)))])[0]
        places = st.integers(0, len(sentence.shown()))
        attention = data.draw(st.lists(places, min_size=len(text), max_size=len(text)))
        outputs.append(Output(text, attention.copy))
    return line.join(outputs, aligns=True)


@given(lines_with_spans(), st.booleans(), st.data())
def test_spans_survive_whatever_a_model_writes(voc, example, stand_ins, data):
    text, spans = example
    translation = join_anything(line_of(text, voc, stand_ins=stand_ins), data)
    assert_keeps(translation.text, spans)
    assert all(i <= text.count(" ") and 0 <= j <= translation.text.count(" ") for i, j in translation.alignment)


@given(lines_with_spans(), st.data())
def test_a_sentence_that_is_cut_at_its_arguments_keeps_their_order_and_all_spans(voc, example, data):
    text, spans = example
    line = line_of(f"one <i>%d</i> {text} (%x) two", voc)
    for sentence in line.sentences:
        if sentence.arguments:
            line.cut_at_arguments(sentence)
    translation = join_anything(line, data).text
    assert_keeps(translation, [*spans, "<i>", "</i>"])
    assert re.findall("%[dsx]", translation) == re.findall("%[dsx]", line.text)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(OUTPUT_PARTS) | st.text(max_size=3)).map("".join), st.booleans(), st.data())
def test_any_text_keeps_its_spans(voc, text, stand_ins, data):
    line = line_of(text, voc, stand_ins=stand_ins)
    translation = join_anything(line, data).text
    assert bool(translation) == bool(line.text)
    if line.text.isprintable():
        assert count_spans(line.text) <= count_spans(translation)
        assert all(key.isdecimal() for key in count_spans(translation) - count_spans(line.text))


@pytest.mark.parametrize("unit", ["<", "%", "{", "7", "<!--", '<a "', "{a,plural,a{", "a.", "' ", "a <b>", "%s a "])
def test_a_huge_line_keeps_its_spans(voc, unit):
    line = line_of(unit * (20_000 // len(unit)), voc)
    translation = line.join([written(sentence, "Ein Hund") for sentence in line.sentences]).text
    assert count_spans(translation) == count_spans(line.text)


def test_tags_stay_nested_across_sentences(voc):
    text = "<p>A <b>dog. A</b> red <i>man</i>.</p>"
    translation = joined(text, voc, "Hund=dog ein=A", "Mann=man rot=red ein=A")
    assert re.findall("<.*?>", translation) == re.findall("<.*?>", text)
    assert Counter(" ".join(etree.fromstring(translation).itertext()).split()).total() == 5


def learnt(voc, *pairs):
    return TextHabits.learn(list(pairs) * 20, voc, "", False)


def test_habits_are_learnt_from_the_pairs(voc):
    plain = learnt(voc, ("Now I see 1,234 dogs.", "Ich sehe 1.234 Hunde."))
    assert plain == TextHabits(truecased=plain.truecased, copied=["number"])
    assert learnt(voc, ("A dog. A man.", "Ein Hund. Ein Mann.")).paragraphs
    assert learnt(voc, ("a dog", "Ein Hund")).case == "lower"
    spelt = learnt(voc, ("123", "one two three"))
    assert spelt.rewrites_numbers and shown("456", voc, **vars(spelt)) == ["456"]
    escaped = learnt(voc, ("It &apos;s %s &amp; I", "%s &amp; ich"))
    assert (escaped.ordinary, escaped.copied) == (["&apos;"], ["entity", "placeholder"])
    assert shown("IT &APOS;S A DOG %d", voc, **vars(escaped)) == ["It &apos;s a dog %d"]


def test_fine_tuning_adds_to_the_habits():
    earlier = TextHabits(case="lower", stand_ins=True, ordinary=["&apos;"])
    later = TextHabits(language="en", paragraphs=True).after(earlier)
    assert later == TextHabits(language="en", paragraphs=True, stand_ins=True, ordinary=["&apos;"])

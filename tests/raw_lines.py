"""Random lines whose protected spans are known, as a check that owes nothing to the span finder."""

import re

from hypothesis import strategies as st
from lxml import etree

from tickmt.data.stand_ins import STAND_INS

SPANS = [
    *("jo.li+x@example.org", "https://example.com/a_(b)?id=42#top", "www.example.de/x", "38214", "9,876.5"),
    *("%s", "%2$d", "%(total).2f", "{name}", "{{ count }}", "${HOME}", "{0, number}", '<x id="1"/>'),
    *("&copy;", "&#8364;", "😀", "👩🏽‍🚀", "🇩🇪", STAND_INS[1]),
]
TAGS = [("<b>", "</b>"), ('<a title="a. B">', "</a>"), ("<i>", "</i>")]
_WORDS = st.text(st.characters(categories=["L", "M"], exclude_characters="ℹ\u20e3\ufe0f\ufe0e"), min_size=1, max_size=5)
_LEAVES = st.sampled_from(SPANS) | st.sampled_from(["one", "two.", "THREE", "Four!", ",", "\u200e", "犬。"]) | _WORDS


def _enclosed(parts):
    return st.builds(lambda tag, inside: [tag[0], *inside, tag[1]], st.sampled_from(TAGS), parts)


def _in_a_row(parts):
    return st.lists(parts, min_size=1, max_size=5).map(lambda lists: [part for inner in lists for part in inner])


@st.composite
def lines_with_spans(draw):
    """A line with well-nested tags, and its spans."""
    parts = draw(_in_a_row(st.recursive(_LEAVES.map(lambda x: [x]), lambda x: _enclosed(_in_a_row(x)), max_leaves=6)))
    text = " ".join(parts)
    if draw(st.booleans()):
        text = re.sub(r"(<[abi]\b[^>]*>) | (</)", r"\1\2", text)
    return text, [part for part in parts if part in SPANS or part.startswith("<")]


def assert_keeps(translation, spans):
    for span in [*SPANS, *(tag for pair in TAGS for tag in pair), *STAND_INS]:
        if not span[0].isdigit():
            assert translation.count(span) == spans.count(span), (span, translation)
        elif span in spans:
            pattern = "[., ]?".join(filter(str.isdigit, span))
            assert len(re.findall(rf"(?<!\d){pattern}(?!\d)", translation)) >= spans.count(span), translation
    etree.fromstring("<line>{}</line>".format("".join(re.findall(r'</?[abi](?: title="a. B")?>', translation))))

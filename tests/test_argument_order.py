"""A program fills %s and {} in their order, so no translation may swap them."""

import pytest
from helpers import write_lines

from tickmt.data.mkvoc import VocSettings, make_voc
from tickmt.data.voc import EOS
from tickmt.task.seq2seq.decoding.jobs import Hypothesis
from tickmt.task.seq2seq.decoding.pipeline import TranslationPipeline
from tickmt.task.seq2seq.spec import TranslationSpec

# The model reads 12 and 23 in the place of the placeholders. Each list is an n-best list.
TRANSLATIONS = {
    "12 is seen by 23": ["23 sieht 12"],
    'Then "12" is seen by "23".': ['Dann sieht "23" "12".'],
    "12 sees 23": ["12 sieht 23", "23 wird von 12 gesehen", "12 erblickt 23"],
    "is seen by": ["wird gesehen von."],
    "Then": ["Dann"],
    "12 को23": ["23 an 12"],
    "को": ["an"],
    "A dog runs.": ["Ein Hund rennt."],
}


class Phrasebook:
    """Stands for a model that turns the passive voice into the active."""

    def __init__(self, voc):
        self.voc = voc

    def search(self, jobs):
        return [list(map(self.hypothesis, TRANSLATIONS[self.voc.decode(job.source[:-1])])) for job in jobs]

    def hypothesis(self, text):
        ids = self.voc.encode([text]).ids.tolist()
        assert ids[-1] == EOS
        return Hypothesis(ids, [0] * len(ids), [0.0] * len(ids), 0.0, 0.0, is_cut=False)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    text = write_lines(tmp_path_factory.mktemp("text") / "text", list(TRANSLATIONS) * 5)
    voc = make_voc(VocSettings(text=[str(text)], type="bpe", n_words=300))[0]
    spec = TranslationSpec.create("transformer", {"hid_size": 16}, {"source": voc, "target": voc}, typical_length=50)
    return TranslationPipeline(Phrasebook(voc), spec)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("%s is seen by %s", "Ann wird gesehen von Bob"),
        ("%(seen)s is seen by %(seer)s", "Bob sieht Ann"),
        ("%s sees %s", "Ann sieht Bob"),
        ("%s को%s", "Ann anBob"),
        (
            'A dog runs. Then "%s" is seen by "%s". A dog runs.',
            'Ein Hund rennt. Dann "Ann" wird gesehen von "Bob". Ein Hund rennt.',
        ),
    ],
)
def test_each_value_keeps_its_part_in_the_sentence(pipeline, line, expected):
    values = {"seen": "Ann", "seer": "Bob"} if "(" in line else ("Ann", "Bob")
    assert pipeline.translate([line])[0] % values == expected
    assert pipeline.search([line])[0][0].text % values == expected


def test_an_n_best_list_leaves_out_what_swaps_them(pipeline):
    assert [found.text for found in pipeline.search(["{} sees {}"])[0]] == ["{} sieht {}", "{} erblickt {}"]

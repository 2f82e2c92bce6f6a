"""Augmentation while training, checked on the text that the batches spell."""

import random
import re
from itertools import islice

import numpy as np
import pytest
from helpers import distance, weights, write_lines
from hypothesis import given
from hypothesis import strategies as st

import tickmt
from tickmt.data.augmentation.edits import Edits
from tickmt.data.augmentation.suitability import obstacles
from tickmt.data.examples import Lines, Mixture, take_batches
from tickmt.data.ragged import Ragged
from tickmt.data.stand_ins import STAND_INS
from tickmt.data.stream import Position
from tickmt.data.text import read_whole
from tickmt.data.voc import load_voc
from tickmt.errors import UsageError
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare

KINDS = ["stand_ins", "names", "casing", "typos", "final_stops", "single_words"]
EVERYTHING = {f"augment_{kind}": 0.14 for kind in KINDS} | {"subword_dropout": 0.2}
NEARLY_ALL = 0.999
MARK = f"[{''.join(STAND_INS)}]"
CYRILLIC = str.maketrans("abdefgiklmnoprstuvABDEFGIKLMNOPRSTUV", "абдефгиклмнопрстувАБДЕФГИКЛМНОПРСТУВ")


def made_up(rng, syllables):
    return "".join(rng.choice("bdfgklmnprstv") + rng.choice("aeiou") for _ in range(syllables))


RNG = random.Random(0)
DICTIONARY = {made_up(RNG, 3): made_up(RNG, 4) for _ in range(60)}


def sentence_pairs(count=600):
    """A target has its source's words in reverse, translated. A tenth of the pairs have a name, which is copied."""
    rng = random.Random(1)
    pairs = []
    for number in range(count):
        words = rng.sample(list(DICTIONARY), rng.randint(4, 9))
        if number % 10 == 0:
            words.insert(2, made_up(rng, 5).title())
        translated = [DICTIONARY.get(word, word) for word in reversed(words)]
        pairs.append([f"{side[0].title()} {' '.join(side[1:])}." for side in (words, translated)])
    return pairs


def files_of(folder, pairs, **voc_options):
    source, target = (write_lines(folder / name, lines) for name, lines in zip(("src", "dst"), zip(*pairs)))
    options = {"type": "bpe", "n_words": 500, "stand_ins": True, "tag": ["<bt>"]} | voc_options
    tickmt.mkvoc(folder / "voc", text=[source, target], **options)
    return {"train_src": source, "train_dst": target, "ivoc": folder / "voc", "ovoc": folder / "voc"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return files_of(tmp_path_factory.mktemp("corpus"), sentence_pairs())


def prepared(files, **settings):
    return prepare(configure({"end_of_params": True, "hp": {"hid_size": 16}, "dev_split": 0} | files | settings))


def ids_of(files, epoch=0, **settings):
    """Returns the ids of all pairs, in the corpus's order."""
    examples = prepared(files, **settings).stream.examples
    names = examples.names(np.arange(len(examples)), epoch)
    sides = examples.take(names, epoch).sides
    assert examples.lengths_of(names, epoch).tolist() == [side.lengths.tolist() for side in sides]
    return list(zip(*(side.tolist() for side in sides)))


def changed(files, **settings):
    """Returns the text of the pairs that changed, before and after, whose ids must be those of encoding that text."""
    voc = load_voc(files["ivoc"])
    found = []
    for before, after in zip(ids_of(files), ids_of(files, **settings)):
        if before != after:
            texts = [voc.decode(ids) for ids in after]
            assert voc.encode(texts).tolist() == list(after)
            found.append(([voc.decode(ids) for ids in before], texts))
    return found


def translated(source):
    return [DICTIONARY.get(word, word) for word in reversed(re.findall(r"\w+", source.lower()))]


def test_stand_ins_replace_words_that_translate_each_other(files):
    pairs = [after for _, after in changed(files, augment_stand_ins=NEARLY_ALL)]
    assert len(pairs) > 550
    for source, target in pairs:
        marks = re.findall(MARK, source)
        assert len(set(marks)) == len(marks) and sorted(re.findall(MARK, target)) == sorted(marks)
    assert sum(translated(source) == re.findall(r"\w+", target.lower()) for source, target in pairs) > 0.95 * len(pairs)
    sources = "\n".join(source for source, _ in pairs)
    assert set(re.findall(MARK, sources)) == set(STAND_INS)
    for shape in (r"\w M \w", "^M [A-Z]", " M$"):
        assert re.search(shape.replace("M", MARK), sources, re.MULTILINE), shape


def test_a_pair_that_has_a_stand_in_gets_no_second(tmp_path):
    pairs = [[f"{STAND_INS[3]} {side}" for side in pair] for pair in sentence_pairs(100)]
    assert not changed(files_of(tmp_path, pairs), augment_stand_ins=NEARLY_ALL)


def test_made_up_names_are_the_same_on_both_sides(files):
    pairs = changed(files, augment_names=NEARLY_ALL)
    assert len(pairs) > 550
    names = set()
    for before, after in pairs:
        new_words = [set(re.findall(r"\w+", new)) - set(re.findall(r"\w+", old)) for old, new in zip(before, after)]
        assert new_words[0] == new_words[1] and any(word[0].isupper() for word in new_words[0])
        names |= new_words[0]
    assert len(names) > len(pairs)


@pytest.mark.parametrize(
    "rewrite",
    [lambda target: target.translate(CYRILLIC), lambda target: re.sub(r"( [A-Z]\w+)", r"\1s", target)],
    ids=["another script", "names are adapted"],
)
def test_names_are_not_copied_where_the_corpus_does_not_copy_them(tmp_path, rewrite):
    pairs = [(source, rewrite(target)) for source, target in sentence_pairs()]
    assert not changed(files_of(tmp_path, pairs), augment_names=NEARLY_ALL)


def test_a_corpus_for_spelling_correction_is_not_contradicted(tmp_path):
    pairs = [(source.replace("ba", "ab"), source) for source, _ in sentence_pairs()]
    shares = {f"augment_{kind}": 0.25 for kind in ("names", "casing", "typos", "final_stops")}
    assert not changed(files_of(tmp_path, pairs), **shares)


def test_typos_are_single_slips_in_the_source_and_spare_names(files):
    pairs = changed(files, augment_typos=NEARLY_ALL)
    assert len(pairs) > 550
    for (source, target), (new_source, new_target) in pairs:
        assert new_target == target
        for word, typo in zip(source.split(), new_source.split(), strict=True):
            less_one = [{text, *(text[:at] + text[at + 1 :] for at in range(len(text)))} for text in (word, typo)]
            assert less_one[0] & less_one[1]
            assert word == typo or word not in target


def test_casing_changes_only_the_case_of_the_source(files):
    pairs = changed(files, augment_casing=NEARLY_ALL)
    assert all(after[0].lower() == before[0].lower() and after[1] == before[1] for before, after in pairs)
    assert 100 < sum(after[0].islower() for _, after in pairs) < len(pairs) - 100


@pytest.mark.parametrize("stop", [".", " ."])
def test_final_stops_go_on_both_sides_or_on_neither(tmp_path, stop):
    pairs = [[side[:-1] + stop for side in pair] for pair in sentence_pairs(50)]
    pairs += [["Wait...", "Warte..."], ["Who is it?", "Wer da."], [".", "."]]
    found = changed(files_of(tmp_path, pairs), augment_final_stops=NEARLY_ALL)
    assert [[side + stop for side in after] for _, after in found] == pairs[:50]


def test_single_words_and_phrases_come_with_their_translations(files):
    pairs = [after for _, after in changed(files, augment_single_words=NEARLY_ALL)]
    assert all(target.lower().split() == translated(source) for source, target in pairs)
    assert {len(source.split()) for source, _ in pairs} >= {1, 2}


@pytest.mark.parametrize("share", [0.05, 0.4])
def test_subword_dropout_splits_its_share_and_keeps_the_text(files, share):
    voc = load_voc(files["ivoc"])
    before, after = ([ids for pair in ids_of(files, subword_dropout=value) for ids in pair] for value in (0, share))
    assert list(map(voc.decode, after)) == list(map(voc.decode, before))
    long_tokens = sum(len(voc.tokens[index]) > 1 for ids in before for index in ids[:-1])
    assert sum(map(len, after)) - sum(map(len, before)) == pytest.approx(share * long_tokens, rel=0.15)


def test_a_change_depends_on_the_seed_the_epoch_and_the_line_alone(files):
    whole = ids_of(files, **EVERYTHING)
    examples = prepared(files, **EVERYTHING).stream.examples
    for names in [np.arange(600)[::-7], *np.arange(100)[:, None]]:
        part = zip(*(side.tolist() for side in examples.take(names, 0).sides))
        assert list(part) == [whole[name] for name in names]
    for other in (ids_of(files, epoch=1, **EVERYTHING), ids_of(files, seed=1, **EVERYTHING)):
        assert sum(map(tuple.__eq__, whole, other)) < 60


def test_mixed_corpora_keep_their_tags_and_the_budget_and_resume_exactly(files):
    plain = {"src": str(files["train_src"]), "dst": str(files["train_dst"])}
    corpora = {"plain": plain, "back": plain | {"tag": "<bt>"}}
    vocs = {"ivoc": files["ivoc"], "ovoc": files["ovoc"]}
    run = prepared(vocs, corpora=corpora, batch_len=30, split_len=100, **EVERYTHING)
    batches = []
    for batch, position in run.stream.batches(Position()):
        assert len(batch) * batch.sizes.max() <= 30
        batches.append(([side.tolist() for side in batch.sides], position))
        if position.epoch:
            break
    voc = load_voc(files["ivoc"])
    sources = [voc.decode(ids) for sides, _ in batches for ids in sides[0]]
    assert sum(source.startswith("<bt> ") for source in sources) == sum("bt>" in source for source in sources)
    assert sum(source.startswith("<bt> ") for source in sources) == len(run.selections[1].kept)
    resumed = islice(run.stream.batches(batches[99][1]), 50)
    assert [([side.tolist() for side in batch.sides], position) for batch, position in resumed] == batches[100:150]


@pytest.mark.parametrize("pairs", [[["a", "b"]], [["1", "2"], ["...", "!"], ["😀", "\u2581"]], [["x" * 90, "y z"]] * 9])
def test_corpora_with_nothing_to_vary_still_train(tmp_path, pairs):
    files = files_of(tmp_path, pairs)
    for name in EVERYTHING:
        assert len(ids_of(files, **{name: NEARLY_ALL})) == len(pairs)


@pytest.mark.parametrize(
    "paths", [("multi30k/raw/valid.en.gz", "multi30k/raw/valid.de.gz"), ("kftt/valid.ja", "kftt/valid.en")]
)
def test_real_text_gets_the_ids_that_encoding_it_would_give(data, tmp_path, paths):
    texts = [read_whole([str(data / path)])[0] for path in paths]
    files = files_of(tmp_path, list(zip(*texts)), n_words=4000)
    shares = {"augment_stand_ins": 0.6} | {
        f"augment_{kind}": 0.1 for kind in ("names", "casing", "typos", "final_stops")
    }
    pairs = [after for _, after in changed(files, **shares)]
    assert all(sorted(re.findall(MARK, source)) == sorted(re.findall(MARK, target)) for source, target in pairs)
    assert sum(bool(re.search(rf"\w ?{MARK} ?\w", source)) for source, _ in pairs) > 30


def test_settings_that_cannot_take_effect_are_refused(files, toy, tmp_path):
    words = {"ivoc": toy.voc, "ovoc": toy.voc}
    both_ways = {"models": {"there": {}, "back": {"translation_mode": "dst2src"}}}
    language_model = {"model": "lm", "train_dst": "", "ovoc": ""}
    mistakes = {
        "--stand-ins": files_of(tmp_path, sentence_pairs(50), stand_ins=False) | {"augment_stand_ins": 0.1},
        "--subword-dropout needs vocabularies": words | {"subword_dropout": 0.1},
        "no factors": words | {"feat_vocs": [toy.voc], "augment_final_stops": 0.1},
        "language model": language_model | {"augment_casing": 0.1},
        "--augment-typos would teach": both_ways | {"augment_typos": 0.1},
        "add up to 1.2": {"augment_typos": 0.6, "augment_names": 0.6},
    }
    for message, settings in mistakes.items():
        with pytest.raises(UsageError, match=message):
            prepared(files, **settings)
    text_fields = prepared(files, **both_ways, augment_names=0.1).models.text_fields
    assert set(obstacles(text_fields, writes_source=True)) == {"augment_typos", "augment_casing"}
    assert not obstacles(text_fields)


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_weights(files, toy, tmp_path):
    toy.train(tmp_path / "whole", **files, **EVERYTHING)
    toy.train(tmp_path / "parts", **files, **EVERYTHING, num_batches=2)
    toy.train(tmp_path / "parts", **files, **EVERYTHING)
    assert distance(weights(tmp_path / "whole"), weights(tmp_path / "parts")) == 0


@given(st.lists(st.lists(st.tuples(st.booleans(), st.lists(st.integers(50, 60), max_size=2)), max_size=5), min_size=1))
def test_edits_do_what_slicing_lists_does(plans):
    """Each token of a sentence gets some ids before it, and is kept or not."""
    side = Ragged.of([list(range(len(plan))) for plan in plans])
    places = [(row, at, at + (not keeps)) for row, plan in enumerate(plans) for at, (keeps, _) in enumerate(plan)]
    new = Ragged.of([ids for plan in plans for _, ids in plan])
    edits = Edits(*np.array(places, np.int64).reshape(-1, 3).T, new)
    expected = [[index for at, (keeps, ids) in enumerate(plan) for index in ids + [at] * keeps] for plan in plans]
    assert edits.applied_to(side).tolist() == expected


def test_batches_taken_together_are_those_taken_one_by_one():
    corpora = [
        Lines((Ragged.of([[first + row] * (1 + row % 3) for row in range(9)]),), np.arange(9)) for first in (0, 50)
    ]
    mixture = Mixture(corpora, [1, 2], seed=0)
    batches = np.split(mixture.names(np.random.default_rng(0).permutation(18), 0), [1, 7, 11])
    for names, batch in zip(batches, take_batches(mixture, batches, 0), strict=True):
        alone = mixture.take(names, 0)
        assert (batch.sides[0].tolist(), batch.keys.tolist()) == (alone.sides[0].tolist(), alone.keys.tolist())

"""Cleaning drops the noise that was put into real text, and spares corpora whose oddities are normal."""

import gzip
import json
import random
import re

import pytest
from helpers import as_flags, read_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st

import tickmt
from tickmt.data.cache import TextCorpus, open_corpus
from tickmt.data.cleaning import columns, verdict
from tickmt.data.selection import Filters, select
from tickmt.data.text_field import TextField
from tickmt.data.voc import Voc, load_voc

PAIRS = 2000
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyzäöüß", "абцдефгхийклмнопярстувшжызэёюс")


@pytest.fixture(scope="module")
def captions(data):
    def read(code):
        return gzip.decompress((data / f"multi30k/raw/train.{code}.gz").read_bytes()).decode().split("\n")[:PAIRS]

    return read("en"), read("de")


def settings_for(folder, sources, targets, kind="bpe", size=1500):
    files = [write_lines(folder / "train.en", sources), write_lines(folder / "train.de", targets)]
    voc = folder / "joint.voc"
    tickmt.mkvoc(voc, text=files, type=kind, n_words=size)
    return {"train_src": files[0], "train_dst": files[1], "ivoc": voc, "ovoc": voc, "clean": True, "dev_split": 0}


def rejected(folder, settings):
    """Returns the records of the dropped pairs by line, having checked that they add up to the counts."""
    counts = tickmt.prepare(**settings, epochs=1, rejected=folder / "rejected.jsonl")
    records = [json.loads(line) for line in (folder / "rejected.jsonl").read_text().splitlines()]
    reasons = [record["reason"] for record in records]
    assert counts.dropped == {reason: reasons.count(reason) for reason in reasons}
    return {record["line"]: record for record in records}


def spoilt(captions):
    """Returns the captions with a fifth of them spoilt, and the reason to drop each of those, by line."""
    sources, targets = map(list, captions)
    rng = random.Random(0)
    reasons = {}
    for index in rng.sample(range(1, PAIRS), PAIRS // 5):
        source, target = sources[index], targets[index]
        reasons[index + 1], (sources[index], targets[index]) = rng.choice(
            [
                ("duplicates", (sources[0], targets[0])),
                ("untranslated copies", (source, source)),
                ("untranslated copies", (target, f"{target} !")),
                ("in the wrong script", (source, target.lower().translate(CYRILLIC))),
                ("with an absurd length ratio", (source, " ".join([target] * 5))),
                ("misaligned", (source, rng.choice(captions[1]))),
                ("misaligned", (rng.choice(captions[0]), target)),
            ]
        )
    return sources, targets, reasons


def slipped(lines, start, end, by=1):
    """Moves the lines from `start` to `end` up, and the first of them to the end."""
    return lines[:start] + lines[start + by : end] + lines[start : start + by] + lines[end:]


def with_typos(line, rng, share):
    return " ".join(word[:-1] + "x" if rng.random() < share else word for word in line.split())


@pytest.mark.parametrize(("kind", "size", "recall"), [("bpe", 1500, 0.7), ("word", 20_000, 0.3)])
def test_each_kind_of_noise_is_dropped_and_little_else(captions, tmp_path, kind, size, recall):
    """So few pairs teach the aligner much less about whole words than about subwords."""
    sources, targets, reasons = spoilt(captions)
    records = rejected(tmp_path, settings_for(tmp_path, sources, targets, kind, size))
    assert len(records.keys() - reasons.keys()) < 0.02 * PAIRS
    for reason in set(reasons.values()):
        lines = [line for line in reasons if reasons[line] == reason]
        found = [records[line]["reason"] for line in lines if line in records]
        assert len(found) > recall * len(lines) and max(set(found), key=found.count) == reason
    for line, record in records.items():
        assert record["file"] == str(tmp_path / "train.en")
        assert (record["src"].split(), record["dst"].split()) == (sources[line - 1].split(), targets[line - 1].split())


def test_the_verdict_is_the_same_with_a_tag_and_in_other_chunks_and_threads(captions, tmp_path, monkeypatch):
    sources, targets, _ = spoilt(captions)
    settings = settings_for(tmp_path, sources, targets)
    expected = rejected(tmp_path, settings)
    monkeypatch.setattr(columns, "_CHUNK_TOKENS", 3000)
    monkeypatch.setattr(verdict, "usable_cores", lambda: range(5))
    corpus = {"src": str(settings.pop("train_src")), "dst": str(settings.pop("train_dst")), "tag": "A man"}
    assert rejected(tmp_path, settings | {"corpora": {"tagged": corpus}}) == expected


def test_a_split_off_dev_set_holds_no_junk(captions, tmp_path):
    sources, targets, _ = spoilt(captions)
    settings = settings_for(tmp_path, sources, targets)
    junk = {(record["src"], record["dst"]) for record in rejected(tmp_path, settings).values()}
    junk.remove((sources[0], targets[0]))  # The first of its kind is sound.
    voc = load_voc(settings["ivoc"])
    paths = [str(settings["train_src"]), str(settings["train_dst"])]
    corpus = open_corpus(TextCorpus(paths, [TextField(0, voc), TextField(1, voc)]))
    for clean in (True, False):
        held_out = set(zip(*select(corpus, Filters((250, 250), clean=clean, hold_out=80)).held_out))
        assert len(held_out) == 80 and held_out.isdisjoint(junk) == clean


@pytest.mark.parametrize("kind", ["bpe", "char"])
@pytest.mark.parametrize("task", ["translation", "spelling", "heavy spelling", "words", "transliteration", "tiny"])
def test_what_is_normal_for_a_corpus_stays(captions, tmp_path, task, kind):
    english, german = (side[:1000] for side in captions)
    rng = random.Random(0)
    words = " ".join(english[:200]).split()
    sources, targets = {
        "translation": (english, german),
        "spelling": ([with_typos(line, rng, 0.05) for line in english], english),
        "heavy spelling": ([with_typos(line, rng, rng.choice([0, 0.5, 0.5])) for line in english], english),
        "words": ([with_typos(word, rng, 0.2) for word in words], words),
        "transliteration": (english, [line.lower().translate(CYRILLIC) for line in english]),
        "tiny": (english[:30], german[:30]),
    }[task]
    assert len(rejected(tmp_path, settings_for(tmp_path, sources, targets, kind, 600))) < 0.01 * len(sources)


def test_names_placeholders_and_latin_words_in_japanese_stay(data, tmp_path):
    sources, targets = (read_lines(data / f"kftt/valid.{code}")[:600] for code in ("en", "ja"))
    normal = [("OK", "OK"), ("%s: %d", "%s: %d"), ("Run Microsoft Windows Update", "Microsoft Windows Update を実行")]
    sources, targets = zip(*normal, *zip(sources, targets))
    records = rejected(tmp_path, settings_for(tmp_path, sources, targets, size=3000))
    assert records.keys().isdisjoint([1, 2, 3])
    assert sum(record["reason"] != "duplicates" for record in records.values()) < 0.02 * len(sources)


@pytest.mark.parametrize(("start", "end", "by"), [(0, PAIRS, 1), (200, PAIRS, 1), (1500, PAIRS, 2), (700, 850, 1)])
def test_sides_that_slip_are_refused_with_about_the_line(captions, tmp_path, nmt, start, end, by):
    settings = settings_for(tmp_path, captions[0], slipped(captions[1], start, end, by)) | {"epochs": 1}
    status, _, log = nmt("prepare", *as_flags(settings), "--rejected", tmp_path / "rejected.jsonl")
    assert status == 2 and "--clean false" in log and f"is {by} line" in log and "above" in log
    assert abs(int(re.search(r"train.en: .* line (\d+);", log)[1]) - (start + 1)) < 20
    assert not (tmp_path / "rejected.jsonl").exists()
    assert tickmt.prepare(**settings | {"clean": False}).examples == PAIRS


def test_a_slip_is_found_where_lengths_say_nothing(tmp_path):
    rng = random.Random(0)
    rows = [rng.choices(range(100), k=6) for _ in range(1000)]
    sources, targets = ([" ".join(f"{side}{word}" for word in row) for row in rows] for side in "st")
    with pytest.raises(tickmt.UsageError, match=r"line 1; .* 1 line below"):
        rejected(tmp_path, settings_for(tmp_path, slipped(sources, 0, 1000), targets, "word"))


def test_neither_a_shuffled_stretch_nor_a_short_slip_nor_a_dialogue_is_refused(captions, tmp_path):
    sources, targets = captions
    targets = slipped(targets[:500] + random.Random(0).sample(targets[500:800], 300) + targets[800:], 1200, 1230)
    records = rejected(tmp_path, settings_for(tmp_path, sources, targets))
    assert len(records.keys() & {*range(501, 801), *range(1201, 1231)}) > 0.8 * 330
    assert len(rejected(tmp_path, settings_for(tmp_path, sources[:-1], sources[1:]))) < 0.02 * PAIRS


def test_a_language_model_loses_only_duplicates_and_other_scripts(captions, tmp_path):
    lines = [*captions[0][:200], captions[0][0], captions[0][1].lower().translate(CYRILLIC)]
    settings = settings_for(tmp_path, lines, lines, size=600)
    records = rejected(tmp_path, settings | {"model": "lm", "train_dst": "", "ovoc": ""})
    assert {line: (record["reason"], record["dst"]) for line, record in records.items()} == {
        201: ("duplicates", ""),
        202: ("in the wrong script", ""),
    }


def test_pairs_dropped_without_cleaning_are_listed_too(toy, tmp_path):
    (tmp_path / "a").write_bytes('one\n\xff\n\none "two"\u2028 three four\n'.encode().replace(b"\xc3\xbf", b"\xff"))
    write_lines(tmp_path / "b", ["eins"] * 4)
    files = {"train_src": tmp_path / "a", "train_dst": tmp_path / "b", "ivoc": toy.voc, "ovoc": toy.voc}
    records = rejected(tmp_path, files | {"skip_bad_lines": True, "max_srclen": 3})
    assert {line: (record["reason"], record["src"]) for line, record in records.items()} == {
        2: ("not UTF-8", ""),
        3: ("with an empty side", ""),
        4: ("over max-srclen or max-dstlen", 'one "two"\u2028 three four'),
    }


def test_the_list_never_replaces_an_input(toy, tmp_path, nmt):
    config = write_lines(tmp_path / "config.yaml", ["seed: 1"])
    (tmp_path / "link").symlink_to(toy.dst)
    for path in (toy.src, tmp_path / "link", toy.dev_dst, toy.voc, config):
        before = path.read_bytes()
        status, _, log = nmt("prepare", *toy.flags(tmp_path / "run", **toy.dev, config=config), "--rejected", path)
        assert status == 2 and "also an input" in log and path.read_bytes() == before


@given(st.lists(st.tuples(st.text("ab я語", max_size=30), st.text("ab я語", max_size=30)), max_size=12))
def test_any_small_corpus_gets_a_verdict_that_keeps_the_first_of_equal_pairs(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("any")
    paths = [str(write_lines(folder / name, side)) for name, side in zip("st", zip(*pairs, ("a", "")))]
    voc = Voc("char", ["a", " ", "я"])
    faults = verdict.find_faults(open_corpus(TextCorpus(paths, [TextField(0, voc), TextField(1, voc)])))
    words = [[side.split() for side in pair] for pair in pairs]
    for index, pair in enumerate(words):
        assert faults[index] != verdict.Fault.DUPLICATE or pair in words[:index]

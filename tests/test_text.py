"""Corpora as people really save them."""

import bz2
import gzip
import lzma
import os
import unicodedata

import pytest
from helpers import NMT, run, write_lines
from hypothesis import given
from hypothesis import strategies as st

from tickmt.data import text
from tickmt.data.cache import TextCorpus, open_corpus
from tickmt.data.selection import Filters, select
from tickmt.data.text_field import TextField
from tickmt.data.voc import Voc
from tickmt.errors import UsageError

CLEAN = "fünf Äpfel\nzwei drei\n"
VOC = Voc("word", ["fünf", "Äpfel", "zwei", "drei", "a", "b", "c"])
SAVED = {
    "bom.txt": CLEAN.encode("utf-8-sig"),
    "crlf.txt": CLEAN.replace("\n", "\r\n").encode(),
    "no final newline.txt": CLEAN.rstrip().encode(),
    "blank end.txt": (CLEAN + "\n \r\n\n").encode(),
    "décomposé.txt": unicodedata.normalize("NFD", CLEAN).encode(),
    "spaces.txt": "  fünf   Äpfel \nzwei  drei\t\n".encode(),
    "a.gz": gzip.compress(CLEAN.encode()),
    "a.bz2": bz2.compress(CLEAN.encode()),
    "a.xz": lzma.compress(CLEAN.encode()),
}


def corpus_of(tmp_path, *contents, skip=False):
    paths = [tmp_path / name for name in ("train.en", "train.de")[: len(contents)]]
    for path, content in zip(paths, contents):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_corpus(TextCorpus(list(map(str, paths)), [TextField(0, VOC), TextField(1, VOC)], skip))


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_give_the_clean_ids(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    clean = corpus_of(tmp_path, CLEAN, CLEAN)
    corpus = open_corpus(
        TextCorpus([str(tmp_path / name), str(tmp_path / "train.de")], [TextField(0, VOC), TextField(1, VOC)])
    )
    assert corpus.sides[0].tolist() == [[3, 4, 1], [5, 6, 1]]
    assert corpus.facts["content"] == clean.facts["content"]


def test_c_locale_changes_nothing(tmp_path):
    path = tmp_path / "décomposé.txt"
    path.write_bytes(SAVED[path.name])
    for name, locale in (("c", {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}), ("utf8", {})):
        command = [*NMT, "mkvoc", "--text", path, "--outvoc", tmp_path / f"é{name}", "--n-words", 9]
        assert run(command, env=os.environ | locale).returncode == 0
    assert (tmp_path / "éc").read_bytes() == (tmp_path / "éutf8").read_bytes()


@pytest.mark.parametrize("odd", ["\r", "\x85", "\u2028", "\f", "\0", "\t"])
def test_only_lf_ends_a_line(tmp_path, odd):
    path = write_lines(tmp_path / "odd", [f"a{odd}b", "c"])
    assert text.read_whole([str(path)]) == [[f"a{odd}b", "c"]]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (("a\n" * 10, "b\n" * 9), r"train.de has 9 lines but .*train.en has 10"),
        (("a\n" * 9, "b\n" * 200_000), r"train.de has 200000 lines but .*train.en has 9"),
        (("a\nb\n", "a\nfünf\n".encode("latin-1")), r"train.de, line 2, is not UTF-8"),
        (("a\nb\n", "a\nb\n".encode("utf-16")), r"train.de, line 1, is not UTF-8"),
        (("", "\n"), "train.en is empty"),
        (("a\n" + "b" * (2**20 + 1), "a\nb\n"), "train.en, line 2, is over 1 MiB"),
        (("a\tb\nc\n",), "line 2, has 1 tab-separated columns instead of 2"),
        (("a\tb\nc\ta\tb\n",), "line 2, has 3 tab-separated columns instead of 2"),
        (("a b\n",), "line 1, has 1 tab-separated"),
        (("a\rb\r", "a\rb\r"), "train.en ends its lines with CR alone"),
    ],
    ids=range(10),
)
def test_bad_corpora_are_refused(tmp_path, contents, message):
    with pytest.raises(UsageError, match=message):
        corpus_of(tmp_path, *contents)


@pytest.mark.parametrize("name", ["a.gz", "a.bz2", "a.xz"])
def test_cut_off_archives_are_refused(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name][:-6])
    with pytest.raises(UsageError, match="cut off"):
        text.read_whole([str(tmp_path / name)])


def test_files_of_equal_length_may_end_in_blank_lines(tmp_path):
    corpus = corpus_of(tmp_path, "a\nb\nc\n\n\n", "a\n\nb\nc\na\n")
    selection = select(corpus, Filters((9, 9)))
    assert selection.kept.tolist() == [0, 2]
    assert selection.dropped["with an empty side"] == 3


@given(st.lists(st.lists(st.sampled_from(["a", "b c", "", " \r"]), max_size=6), min_size=1, max_size=3))
def test_aligned_files_give_the_lines_that_all_of_them_have(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("aligned")
    paths = [str(write_lines(folder / str(place), lines)) for place, lines in enumerate(files)]
    shortest = min(map(len, files))
    last_text = max((number for lines in files for number, line in enumerate(lines, 1) if line.strip()), default=0)

    def rows(**options):
        return [row for block in text.read_aligned(paths, **options) for row in zip(*block)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK_BYTES", 3)  # Blank lines then span several blocks.
        if last_text > shortest:
            with pytest.raises(UsageError, match="must align line by line"):
                rows()
        else:
            expected = [tuple(line.strip() for line in row) for row in zip(*files)]
            assert rows() == expected[:last_text]
            assert rows(keep_blank_end=True) == expected


def test_blank_lines_that_end_every_file_do_not_change_a_corpus(tmp_path):
    plain = corpus_of(tmp_path, "a\n\nb\n", "b\n\nc\n")
    padded = corpus_of(tmp_path, "a\n\nb\n\n", "b\n\nc\n\n\n")
    assert padded.facts["content"] == plain.facts["content"]


def test_an_empty_column_does_not_shift_the_others(tmp_path):
    corpus = corpus_of(tmp_path, "\ufeffa\tb\t0.9\r\n\tc\t0.1\r\n\r\nc\ta\t\r\n")
    assert [side.tolist() for side in corpus.sides] == [[[7, 1], [1], [1], [9, 1]], [[8, 1], [9, 1], [1], [7, 1]]]


def test_dropped_pairs_are_counted_by_cause(tmp_path):
    source = b"a\n\xff\n\na a a a a a\na a a a\na\na a a a a\nb\n"
    corpus = corpus_of(tmp_path, source, "b\nb\nb\nb\nb\nb\nb b b\nc\n", skip=True)
    selection = select(corpus, Filters((5, 5), batch_len=5, max_ratio=3, drop_duplicates=True))
    assert selection.kept.tolist() == [0, 7]
    assert {cause: count for cause, count in selection.dropped.items() if count} == dict.fromkeys(
        [
            "not UTF-8",
            "with an empty side",
            "over max-srclen or max-dstlen",
            "over batch-len",
            "over max-length-ratio",
            "duplicates",
        ],
        1,
    )
    with pytest.raises(UsageError, match=r"no pair .* is left"):
        select(corpus, Filters((5, 5), batch_len=1))


def test_held_out_pairs_and_their_copies_stay_out_of_training(tmp_path):
    lines = [f"a {number % 100}" + " b" * (number % 2) for number in range(300)]
    selection = select(corpus_of(tmp_path, "\n".join(lines), "\n".join(lines)), Filters((9, 9), hold_out=1000))
    held_out = set(selection.held_out[0])
    assert select(selection.corpus, Filters((2, 2), max_ratio=1, hold_out=1000)).held_out == selection.held_out
    assert len(held_out) == 5
    assert selection.held_out[0] == selection.held_out[1]
    assert {lines[index] for index in selection.kept} == set(lines) - held_out


def test_parallel_encoding_keeps_the_order(tmp_path):
    lines = [" ".join(["a", "b", "c"][: number % 3 + 1] * (number % 7 + 1)) for number in range(60_000)]
    corpus = corpus_of(tmp_path, "\n".join(lines), "\n".join(reversed(lines)))
    expected = [[{"a": 7, "b": 8, "c": 9}[word] for word in line.split()] + [1] for line in lines]
    assert [side.tolist() for side in corpus.sides] == [expected, expected[::-1]]


def test_cache_follows_edits_and_survives_purges(tmp_path):
    assert corpus_of(tmp_path, "a\n", "b\n").sides[0].tolist() == [[7, 1]]
    edited = corpus_of(tmp_path, "c\n", "b\n")
    assert edited.sides[0].tolist() == [[9, 1]]
    (edited.folder / "ids0").unlink()
    assert corpus_of(tmp_path, "c\n", "b\n").sides[0].tolist() == [[9, 1]]


def test_leaks_and_poor_coverage_are_warned_of(nmt, toy, tmp_path):
    Voc("word", ["one"]).save(tmp_path / "poor.voc")
    changes = {"ivoc": tmp_path / "poor.voc", "dev_src": toy.src, "dev_dst": toy.dst}
    status, _, log = nmt("prepare", *toy.flags(tmp_path, **changes))
    words = toy.src.read_text().split()
    assert status == 0
    assert "WARNING: 400 of the 400 pairs in Dev also occur in training" in log
    assert f"WARNING: THE VOCABULARY COVERS ONLY {words.count('one') / len(words):.1%}" in log

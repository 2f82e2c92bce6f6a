import pickle

import pytest
from helpers import write_lines
from hypothesis import example, given
from hypothesis import strategies as st

from tickmt.data.mkvoc import VocSettings, make_voc
from tickmt.data.text import tidy
from tickmt.data.voc import EOS, UNK, Voc, load_voc
from tickmt.errors import UsageError

ODD = ["a\rb c\x85d e\u2028f", "g\fh i\0j k\tl", "_EOS_ _UNK_ </s> <unk> <0x41>", "ﬁ ½ no\u00a0break"]


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def subwords(request, toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("voc") / "subwords"
    make_voc(VocSettings(text=[str(toy.src), str(toy.dst)], n_words=5000, type=request.param))[0].save(path)
    return load_voc(path)


@given(line=st.text(st.characters(codec="utf-8", exclude_characters="\n")))
@example(line="\u2581a \u2581 b\u2581\u2581")
@example(line=" ".join(ODD))
def test_subwords_give_any_text_back(subwords, line):
    ids = subwords.encode([tidy(line)]).tolist()[0]
    assert subwords.decode(ids) == tidy(line)
    assert min(ids[:-1], default=UNK + 1) > UNK


@pytest.mark.parametrize("kind", ["word", "char", "bpe", "unigram"])
def test_odd_text_saves_and_reloads(nmt, tmp_path, kind):
    path = write_lines(tmp_path / "text", ODD)
    status, out, _ = nmt("mkvoc", "--text", path, "--outvoc", tmp_path / "voc", "--n-words", 999, "--type", kind)
    assert (status, "coverage" in out) == (0, True)
    stored = tmp_path / "voc"
    stored.write_bytes(b"\xef\xbb\xbf" + stored.read_bytes().replace(b"\n", b"\r\n"))  # As Windows would save it.
    voc = load_voc(stored)
    sentences = voc.encode(ODD).tolist()
    assert [voc.decode(ids) for ids in sentences] == ODD
    assert all(min(ids[:-1]) > UNK for ids in sentences)


def test_words_are_the_most_frequent_over_all_files(nmt, tmp_path):
    first, second = write_lines(tmp_path / "1", ["a b b c"]), write_lines(tmp_path / "2", ["c c d a b c"])
    _, out, _ = nmt("mkvoc", "--text", first, "--text", second, "--outvoc", tmp_path / "voc", "--n-words", 2)
    assert "2 tokens, coverage 70.00%" in out
    assert load_voc(tmp_path / "voc").encode(["c b a", ""]).tolist() == [[3, 4, UNK, EOS], [EOS]]


def test_index_counts_one_field(tmp_path):
    path = write_lines(tmp_path / "text", ["dogs|||N run|||V cats|||N"])
    assert make_voc(VocSettings(text=[str(path)], n_words=9, index=1))[0].tokens[3:] == ["N", "V"]


def test_sampling_follows_the_seed(toy):
    def tokens(seed):
        return make_voc(VocSettings(text=[str(toy.src)], n_words=300, type="bpe", sample_lines=3, seed=seed))[0].tokens

    assert tokens(1) == tokens(1) != tokens(2)


def test_too_few_subwords_are_refused(toy):
    with pytest.raises(UsageError, match=r"--n-words must be at least 2\d\d"):
        make_voc(VocSettings(text=[str(toy.src)], n_words=50, type="bpe"))


def test_a_vocabulary_with_decomposed_accents_matches_the_text():
    assert Voc("word", ["fu\u0308nf"]).encode(["fünf"]).tolist() == [[3, EOS]]


def test_joiners_rejoin():
    assert Voc("word", ["ein", "Hund@@", "chen"], "@@").decode([3, 4, 5, 4, EOS]) == "ein Hundchen Hund"
    assert Voc("word", ["ein", "Hund", "`chen"], "`").decode([3, 4, 5]) == "ein Hundchen"


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "voc").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(UsageError, match="not allowed"):
        load_voc(tmp_path / "voc")
    assert not (tmp_path / "touched").exists()

"""The id cache within the limits of real systems, and what it takes for the same text."""

import json
import resource
import sys

import pytest
from helpers import NMT, as_flags, read_lines, run, write_lines

from tickmt.data.cache import TextCorpus, cache_folder, open_corpus
from tickmt.data.selection import Filters, select
from tickmt.data.text_field import TextField
from tickmt.data.voc import Voc

IN_A_POOL = """
import json, multiprocessing, sys, tickmt

def train(settings):
    return tickmt.train_model(**settings).is_finished

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(train, [json.loads(sys.argv[1])]))
"""


def test_lines_with_one_crc32_are_not_duplicates(tmp_path):
    path = write_lines(tmp_path / "text", ["plumless", "buckeroo", "plumless"])
    corpus = open_corpus(TextCorpus([str(path)], [TextField(0, Voc("word", []))]))
    assert select(corpus, Filters([9], drop_duplicates=True)).kept.tolist() == [0, 1]


def test_more_corpora_than_a_process_may_have_open_files(toy, tmp_path):
    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    pairs = list(map("\t".join, zip(read_lines(toy.src), read_lines(toy.dst))))
    corpora = {f"part{n}": {"src": str(write_lines(tmp_path / f"{n}.tsv", pairs[n::50]))} for n in range(50)}
    flags = as_flags(toy.settings(tmp_path, corpora=corpora, train_src="", train_dst=""))
    result = run([*NMT, "prepare", *flags], preexec_fn=limit_open_files)
    assert result.stdout == "400 examples are ready\n", result.stderr


@pytest.mark.slow
def test_a_large_corpus_trains_inside_a_pool(toy, tmp_path):
    """Its workers may have no children, and a corpus of several blocks is usually encoded by some."""
    files = {
        "train_src": write_lines(tmp_path / "en", read_lines(toy.src) * 60),
        "train_dst": write_lines(tmp_path / "de", read_lines(toy.dst) * 60),
    }
    settings = json.dumps(toy.settings(tmp_path / "run", **files, num_batches=1), default=str)
    result = run([sys.executable, "-c", IN_A_POOL, settings])
    assert result.stdout == "[True]\n", result.stderr


def test_a_new_cache_folder_is_private_and_an_existing_one_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o770)
    assert cache_folder(str(tmp_path)).stat().st_mode & 0o777 == 0o770
    assert cache_folder(str(tmp_path / "scratch/cache")).stat().st_mode & 0o777 == 0o700

"""--first-weights corpus, and the word vectors that it counts."""

import numpy as np
import pytest
from helpers import distance, metrics, mpirun, run, weights, write_lines

import tickmt
from tickmt.data.ragged import Ragged
from tickmt.data.voc import load_voc
from tickmt.data.word_vectors import with_singular_values, word_vectors
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare

WORDS = 60
UNCHANGED = {"num_batches": 1, "optimizer": "sgd", "learning_rate": 1e-12, "first_weights": "corpus"}


def pairs(count=1500):
    """Word w translates as w + WORDS. Neighbours are swapped here and there."""
    chance = np.random.default_rng(0)
    sources = [chance.integers(WORDS, size=chance.integers(3, 12)) for _ in range(count)]
    targets = [ids[np.argsort(np.arange(len(ids)) + chance.normal(0, 0.7, len(ids)))] + WORDS for ids in sources]
    return sources, targets


def share_nearest_to_their_translation(source_vectors, target_vectors):
    return np.mean((source_vectors @ target_vectors.T).argmax(1) == np.arange(WORDS))


def test_a_word_is_nearest_to_its_translation():
    vectors = word_vectors([Ragged.of(side) for side in pairs()], 2 * WORDS + 5, 32, np.random.default_rng(0))
    assert share_nearest_to_their_translation(vectors[:WORDS], vectors[WORDS : 2 * WORDS]) > 0.95
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1] * 2 * WORDS + [0] * 5, atol=1e-4)


@pytest.mark.parametrize("sentences", [[[1]], [[3, 1]], [[1], [], [2, 2, 2, 1]]])
def test_a_tiny_text_gives_finite_vectors(sentences):
    vectors = word_vectors([Ragged.of(sentences)] * 2, 4, 16, np.random.default_rng(0))
    assert np.all(np.linalg.norm(vectors, axis=1) < 1.001)


@pytest.mark.parametrize("shape", [(9, 4), (4, 4), (4, 9)])
@pytest.mark.parametrize("power", [0, 0.125])
def test_singular_values_are_raised_as_a_decomposition_would(shape, power):
    matrix = np.random.default_rng(0).standard_normal(shape)
    u, values, vt = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(with_singular_values(matrix, power), (u * values**power) @ vt, atol=1e-5)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    files = [
        write_lines(folder / name, [" ".join(f"w{word}" for word in ids) for ids in side])
        for name, side in zip(("src", "dst"), pairs())
    ]
    for name, text in {"src": files[0], "dst": files[1], "joint": files}.items():
        tickmt.mkvoc(folder / f"{name}.voc", text=text, n_words=200)
    return folder


def settings(corpus, is_joint=True):
    ivoc, ovoc = (corpus / f"{'joint' if is_joint else name}.voc" for name in ("src", "dst"))
    return {"train_src": corpus / "src", "train_dst": corpus / "dst", "ivoc": ivoc, "ovoc": ovoc}


@pytest.mark.parametrize(("is_joint", "is_shared"), [(True, True), (True, False), (False, False)])
def test_a_run_starts_with_translations_side_by_side(toy, corpus, tmp_path, is_joint, is_shared):
    files = settings(corpus, is_joint)
    toy.train(tmp_path, hp={"hid_size": 32, "share_emb": is_shared}, **files, **UNCHANGED)
    stored = weights(tmp_path)
    rows = []
    for stack, voc, first in (("encoder", "ivoc", 0), ("decoder", "ovoc", WORDS)):
        tokens = load_voc(files[voc]).tokens
        table = stored["embedding/table" if is_shared else f"{stack}/embedding/table"]
        rows.append(table[[tokens.index(f"w{first + word}") for word in range(WORDS)]])
    assert share_nearest_to_their_translation(*rows) > 0.9


def test_long_sources_count_towards_the_size_of_the_sample(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("tickmt.task.corpora._SAMPLE_TOKENS", 2000)
    src = write_lines(tmp_path / "src", ["one two " * 50] * 200)
    dst = write_lines(tmp_path / "dst", ["eins"] * 200)
    prepared = prepare(configure(toy.settings(tmp_path / "run", train_src=src, train_dst=dst)))
    assert 1000 < sum(len(side.ids) for side in prepared.sample([0, 1])) < 3000


def test_it_learns_sooner_than_from_random_weights(toy, corpus, tmp_path):
    hp = {"hid_size": 32, "res_steps": "nlda", "normalize_out": True, "rescale_emb": True, "res_dropout": 0}
    losses = {}
    for kind in ("random", "corpus"):
        recipe = {"hp": hp | {"share_emb": True, "dwwt": True}, "optimizer": "muon", "learning_rate": 0.01}
        toy.train(tmp_path / kind, first_weights=kind, num_batches=40, **recipe, **settings(corpus))
        losses[kind] = metrics(tmp_path / kind, "Train/loss")[40]
    assert losses["corpus"] < losses["random"] - 0.5


def test_frozen_weights_and_those_of_a_parent_are_left_alone(toy, trained, tmp_path):
    toy.train(tmp_path / "frozen", optimizer_opts={"frozen": ["encoder/*"]}, **UNCHANGED)
    stored = weights(tmp_path / "frozen")
    assert np.abs(stored["decoder/0/ffn/output/kernel"]).max() < 1e-6 < stored["encoder/0/ffn/output/kernel"].std()
    files = {"train_src": toy.src, "train_dst": toy.dst, "dev_split": 0, "decay_policy": "constant"}
    for kind in ("random", "corpus"):
        tickmt.train_model(tmp_path / kind, init_from=trained, **files, **UNCHANGED | {"first_weights": kind})
    assert distance(weights(tmp_path / "random"), weights(tmp_path / "corpus")) == 0


@pytest.mark.slow
def test_all_ranks_get_the_same_first_weights(toy, tmp_path):
    recipe = {"first_weights": "corpus", "update_batches": 2, "optimizer": "sgd", "learning_rate": 0.1}
    toy.train(tmp_path / "one", **recipe)
    result = run([*mpirun(2), *toy.command(tmp_path / "two", **recipe)])
    assert result.returncode == 0, result.stderr
    assert distance(weights(tmp_path / "one"), weights(tmp_path / "two")) < 1e-5

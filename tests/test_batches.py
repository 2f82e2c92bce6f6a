"""Shuffling, batch makers, the stream and packing."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tickmt.data.batching import MAKERS, group_by_cost
from tickmt.data.examples import Examples, Lines, Mixture
from tickmt.data.packing import FewShapes, TightShapes, lay_out
from tickmt.data.ragged import Batch, Ragged
from tickmt.data.shuffle import BlockShuffleIterator, ShuffleIterator
from tickmt.data.stream import CostBufferIterator, Position
from tickmt.settings.training import BatchSettings

LENGTHS = st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=1, max_size=150)
OPTIONS = st.fixed_dictionaries(
    {
        "batch_len": st.integers(20, 150),
        "batch_size": st.integers(1, 9),
        "batch_size_max": st.integers(0, 9),
        "shuffle_len": st.integers(1, 60),
        "split_len": st.integers(1, 60),
        "maxlen_min": st.integers(1, 8),
        "maxlen_quant": st.integers(1, 4),
        "split_alterate": st.booleans(),
        "batch_shuffle_len": st.integers(0, 9),
        "split_chunk_count": st.integers(1, 4),
        "lead_inp_len": st.booleans(),
        "cost_buffer_len": st.integers(0, 40),
    }
)


def sides_of(lengths):
    """Every token of pair i is i."""
    return tuple(Ragged.of([[index] * length for index, length in enumerate(side)]) for side in zip(*lengths))


def stream_of(lengths, **options):
    size = len(lengths)
    return CostBufferIterator(
        Lines(sides_of(lengths), np.arange(size)), ShuffleIterator(size, 7), BatchSettings(**options), 7
    )


def pairs_in(batch):
    return [ids[0] for ids in batch.sides[0].tolist()]


def epoch_of(batches):
    for batch, position in batches:
        yield batch
        if not position.taken:
            return


def random_lengths(count, longest):
    return np.random.default_rng(0).integers(1, longest, (count, 2)).tolist()


@pytest.mark.parametrize("maker", MAKERS)
@given(lengths=LENGTHS, options=OPTIONS)
def test_each_pair_comes_once_an_epoch_within_the_budget(maker, lengths, options):
    batches = stream_of(lengths, batch_maker=maker, **options).batches(Position())
    for _ in range(2):
        epoch = list(epoch_of(batches))
        assert sorted(index for batch in epoch for index in pairs_in(batch)) == list(range(len(lengths)))
        for batch in epoch:
            own = np.array([lengths[index] for index in pairs_in(batch)])
            assert [side.lengths.tolist() for side in batch.sides] == own.T.tolist()
            assert len(own) <= (options["batch_size_max"] or len(own))
            if maker in ("simple", "single_example"):
                assert len(own) <= (options["batch_size"] if maker == "simple" else 1)
            else:
                assert (own.sum(0).max() if maker == "packed" else len(own) * own.max()) <= options["batch_len"]


@pytest.mark.parametrize("maker", MAKERS)
def test_seeking_gives_the_rest_of_the_stream(maker):
    """Over several buffers and into the next epoch."""
    options = {"batch_len": 30, "batch_size": 2, "split_len": 100, "shuffle_len": 101, "cost_buffer_len": 50}
    stream = stream_of(random_lengths(3000, 20), batch_maker=maker, **options)
    whole = list(islice(stream.batches(Position()), 3200))
    assert sorted(i for batch in epoch_of(whole) for i in pairs_in(batch)) == list(range(3000))
    edges = [index for index, (_, at) in enumerate(whole[:-5]) if at.taken == at.buffer_start]
    assert len(edges) >= 2
    for index in (0, 500, 2500, *edges, *(edge - 1 for edge in edges)):
        for (batch, at), (expected, expected_at) in zip(stream.batches(whole[index][1]), whole[index + 1 : index + 5]):
            assert (pairs_in(batch), batch.keys.tolist(), at) == (
                pairs_in(expected),
                expected.keys.tolist(),
                expected_at,
            )


@dataclass
class Lengthened:
    """Wraps examples, and adds to each sentence a number of tokens that depends on its name and the epoch."""

    inner: Examples

    def __len__(self):
        return len(self.inner)

    def names(self, places, epoch):
        return self.inner.names(places, epoch)

    def lengths_of(self, names, epoch):
        return self.inner.lengths_of(names, epoch) + (names + 4 * epoch) % 9

    def take(self, names, epoch):
        batch = self.inner.take(names, epoch)
        added = ((names + 4 * epoch) % 9).tolist()
        sides = [[ids + ids[:1] * count for ids, count in zip(side.tolist(), added)] for side in batch.sides]
        return Batch(tuple(map(Ragged.of, sides)), batch.keys)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_examples_that_change_by_epoch_keep_the_budget_and_resume_exactly(is_mixed):
    lengths = random_lengths(100, 10)

    def stream_from(position):
        corpus = Lengthened(Lines(sides_of(lengths), np.arange(len(lengths))))
        examples = Mixture([corpus, corpus], [1, 3], seed=7) if is_mixed else corpus
        stream = CostBufferIterator(examples, ShuffleIterator(len(examples), 7), BatchSettings(batch_len=60), 7)
        return stream.batches(position)

    def contents(batches):
        return [([side.tolist() for side in batch.sides], batch.keys.tolist(), after) for batch, after in batches]

    batches = stream_from(Position())
    for epoch in range(3):
        for batch in epoch_of(batches):
            expected = [max(lengths[pair]) + (pair + 4 * epoch) % 9 for pair in pairs_in(batch)]
            assert batch.sizes.tolist() == expected
            assert len(batch) * max(expected) <= 60

    whole = contents(islice(stream_from(Position()), 120))
    assert whole[-1][-1].epoch >= 2
    for index, (_, _, position) in enumerate(whole[:-3]):
        assert contents(islice(stream_from(position), 3)) == whole[index + 1 : index + 4]


@given(size=st.integers(1, 500), block=st.integers(1, 40), pooled=st.integers(1, 5), window=st.integers(20, 99))
def test_orders_are_permutations(size, block, pooled, window):
    for order in (ShuffleIterator(size, 3), BlockShuffleIterator(size, 3, block, pooled)):
        windows = [order.window(0, start, window) for start in range(0, size, window)]
        assert sorted(np.concatenate(windows)) == list(range(size))


def test_a_window_draws_from_the_whole_corpus_anew_each_epoch():
    first, second = (ShuffleIterator(10**6, 1).window(epoch, 0, 10_000) for epoch in (0, 1))
    tenths = np.array([np.bincount(ShuffleIterator(10**6, seed).window(0, 0, 10_000) // 10**5) for seed in range(100)])
    assert np.std(tenths) == pytest.approx((10_000 * 0.1 * 0.9) ** 0.5, rel=0.1)  # As for a binomial.
    assert abs(np.corrcoef(first[:-1], first[1:])[0, 1]) < 0.03
    assert len(np.intersect1d(first, second)) < 150


def test_the_block_reader_pools_a_few_blocks():
    assert len(set(BlockShuffleIterator(10_000, 1, block=100, pooled=4).window(0, 400, 400) // 100)) == 4


def test_neighbours_cost_alike_without_a_trend():
    costs = np.random.default_rng(0).random(12_000)
    ordered = costs[group_by_cost(costs, np.random.default_rng(1))]
    assert np.ptp(ordered.reshape(-1, 8), axis=1).mean() < 0.02
    assert abs(np.corrcoef(ordered, np.arange(len(costs)))[0, 1]) < 0.2


@pytest.mark.parametrize("shapes", [TightShapes(), FewShapes(200)])
@given(lengths=LENGTHS)
def test_the_grid_holds_every_token_once_and_sentences_in_one_row(shapes, lengths):
    batch = Batch.of(*sides_of(lengths))
    rows = []
    for side, given_side in zip(lay_out(batch, shapes), batch.sides):
        real = len(given_side.ids)
        assert side.ids[:real].tolist() == given_side.ids.tolist()
        assert side.grid.ravel()[side.cells[:real]].tolist() == list(range(real))
        assert np.sum(side.examples[side.grid] > 0) == real < len(side.ids)
        assert not side.examples[side.grid.ravel()[side.cells[real:]]].any()
        rows.append(sorted(set(zip(side.examples[:real], side.cells[:real] // side.grid.shape[1]))))
    assert rows[0] == rows[1]
    assert len(rows[0]) == len(lengths)


@pytest.mark.parametrize("maker", ["adaptive_windowed", "packed"])
def test_hundreds_of_lengths_make_few_shapes(maker):
    batches = list(epoch_of(stream_of(random_lengths(6000, 250), batch_maker=maker).batches(Position())))
    whole = {tuple((x.ids.shape, x.grid.shape) for x in lay_out(batch, FewShapes(5000))) for batch in batches}
    token_counts = {len(side.ids) for batch in batches for side in lay_out(batch, TightShapes())}
    assert len(whole) <= 6
    assert len(token_counts) <= 20

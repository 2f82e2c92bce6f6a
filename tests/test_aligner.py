"""The aligner finds the links of a language whose dictionary is known."""

import numpy as np

from tickmt.data.aligner import Aligner, affordable
from tickmt.data.ragged import Ragged


def test_links_join_each_word_to_its_translation_in_any_order():
    rng = np.random.default_rng(0)
    sources = [rng.choice(100, rng.integers(0, 20), replace=False).tolist() for _ in range(2000)]
    targets = [(2**20 + rng.permutation(source).astype(int)).tolist() for source in sources]
    sides = Ragged.of(sources), Ragged.of(targets)
    links = Aligner.train(*sides).links(*sides)
    assert all(sources[pair][source] + 2**20 == targets[pair][target] for pair, source, target in zip(*links))
    assert len(links.pair) > 0.95 * len(sides[0].ids)


def test_words_seen_once_and_empty_samples_give_no_links():
    for lines in ([], [[]], [[1], [2]]):
        side = Ragged.of(lines)
        assert not len(Aligner.train(side, side).links(side, side).pair)


def test_a_sample_stops_at_its_budget_of_cells():
    assert affordable(np.array([2, 3, 1]), np.array([2, 2, 1]), max_cells=10) == 2

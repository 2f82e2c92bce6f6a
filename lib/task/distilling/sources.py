"""The sentences that the teacher translates: the corpora's sources and any monolingual text, in one random order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...data.cache import Corpus, TextCorpus, open_corpus, text_hashes
from ...data.pair_files.plain import refuse_as_plain
from ...data.ragged import Array, offsets
from ...data.shuffle import ShuffleIterator
from ...data.text_field import tagged
from ...errors import UsageError
from ...files import fingerprint
from ...settings.data import CorpusOptions
from ..corpora import Prepared
from ..seq2seq.decoding.jobs import Job

_ORDER_SEED = 0  # It is not the run's seed, so that several students can share the teacher's translations.


@dataclass(frozen=True)
class SourceText:
    """Some lines of a corpus in the cache, whose first side is in the source language."""

    corpus: Corpus
    lines: Array  # [examples]: their indices in the corpus.
    options: CorpusOptions  # The student's corpus gets the same tag, weight and languages.


class Sources:
    """The lines of several texts in one fixed random order, so that any first part of it is a fair sample."""

    def __init__(self, texts: Sequence[SourceText], unseen: Sequence[str], max_length: int) -> None:
        """Lines among the `unseen` are left out, and so are those that are blank or have over `max_length` tokens."""
        self.texts = texts
        self._unseen = np.unique(text_hashes([unseen]))
        self._max_length = max_length
        self._starts = offsets(np.array([len(text.lines) for text in texts]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def digest(self) -> str:
        """Returns a hash of all that decides which sentences these are, and how each is tagged."""
        texts = [[text.corpus.facts["content"], len(text.lines), text.options.tag] for text in self.texts]
        return fingerprint([texts, self._unseen.tolist(), self._max_length])

    def jobs(self, start: int, end: int) -> Iterator[tuple[int, Job]]:
        """Yields the sentences in that stretch of the order, each with the number of its text."""
        places = np.sort(ShuffleIterator(len(self), _ORDER_SEED).window(0, start, end - start))
        for number, own_places in enumerate(np.split(places, np.searchsorted(places, self._starts[1:-1]))):
            corpus = self.texts[number].corpus
            lines = self.texts[number].lines[own_places - self._starts[number]]
            lines = lines[~np.isin(corpus.hashes[lines, 0], self._unseen)]
            for ids in corpus.sides[0].take(lines).tolist():
                if 0 < len(ids) - 1 <= self._max_length:
                    yield number, Job(ids, tag_length=len(corpus.source.text_fields[0].tag))


def sources_of(prepared: Prepared, mono: Sequence[str]) -> Sources:
    """Returns the sources that training would keep and the lines of the `mono` files, less all dev and test sources."""
    texts = []
    for text, selection in zip(prepared.texts, prepared.selections):
        options = replace(text.options, src_lang=text.languages.source, dst_lang=text.languages.target)
        texts.append(SourceText(selection.corpus, selection.kept, options))
    texts += [_monolingual_text(path, prepared, texts) for path in mono]
    eval_sets = [*prepared.plan.dev_sets, *prepared.plan.test_sets]
    return Sources(texts, [line for eval_set in eval_sets for line in eval_set.lines[0]], prepared.settings.max_srclen)


def _monolingual_text(path: str, prepared: Prepared, parallel: Sequence[SourceText]) -> SourceText:
    """Encodes a file of --mono. It is treated as the first corpus is, and each of its lines counts as much."""
    refuse_as_plain(path, "give --mono the source language alone")
    first = parallel[0]
    text_fields = tagged(prepared.models.text_fields[:1], first.options.tag)
    corpus = open_corpus(TextCorpus([path], text_fields, prepared.settings.skip_bad_lines), prepared.settings.cache_dir)
    if len({text.options.dst_lang for text in parallel} - {""}) > 1:
        raise UsageError(f"the corpora have several target languages, so {path} has none; remove --mono")
    weight = first.options.weight and first.options.weight * len(corpus) / len(first.lines)
    return SourceText(corpus, np.arange(len(corpus)), replace(first.options, weight=weight))

"""Text in, text out: cuts long lines, forms batches, searches and rejoins."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import tensorflow as tf

from ...data.batching import by_size
from ...data.ragged import Array, Ragged, ranges
from ...data.voc import EOS, UNK
from ...distributed.ranks import Ranks
from ...hardware import Hardware, memory_advice
from .models.transformer import Transformer
from .pieces import Cutter
from .search import BeamSearch
from .spec import ModelSpec

BATCH_SIZE = 64
_TOKENS_PER_SENTENCE = 32  # A batch of longer sentences has fewer of them.


class Decoder:
    """All ranks call it with the same lines, and share the work."""

    def __init__(self, model: Transformer, spec: ModelSpec, hardware: Hardware, ranks: Ranks) -> None:
        self.spec, self.hardware, self.ranks = spec, hardware, ranks
        self.search = BeamSearch(model, spec.hp, spec.target.blank, hardware.precision)
        self.cutter = Cutter(spec.source, spec.typical_length)

    def translate(self, lines: Sequence[str], batch_size: int = BATCH_SIZE) -> list[str]:
        """One translation for each tidy line. A blank line stays blank."""
        encoded = self.spec.source.encode(lines).tolist()
        pieces = [
            (number, start, [*ids[start:end], EOS])
            for number, ids in enumerate(encoded)
            if lines[number].strip()
            for start, end in pairwise(self.cutter.cuts(ids[:-1]))
        ]
        texts: list[list[str]] = [[] for _ in lines]
        found = self._search(Ragged.of([ids for _, _, ids in pieces]), batch_size)
        for (number, start, _), (ids, focus) in zip(pieces, found):
            unknown = None
            if self.spec.hp.replace and UNK in ids:
                words = self.spec.source.split(lines[number])
                unknown = [words[start + place] for token, place in zip(ids, focus) if token == UNK]
            texts[number].append(self.spec.target.decode(ids, unknown))
        return [" ".join(parts) for parts in texts]

    def _search(self, sources: Ragged, batch_size: int) -> list[tuple[list[int], list[int]]]:
        function = self.search.function.get_concrete_function()

        def search(index: Array) -> list[tuple[list[int], list[int]]]:
            batch = sources.take(index)
            padded = np.full((len(batch), batch.lengths.max()), EOS, np.int32)
            padded.flat[ranges(np.arange(len(batch)) * padded.shape[1], batch.lengths)] = batch.ids
            found = function(tf.constant(padded), tf.constant(batch.lengths, tf.int32))
            return list(zip(found.ids.numpy().tolist(), found.focus.numpy().tolist()))

        cuts = by_size(sources.lengths, batch_size * _TOKENS_PER_SENTENCE, batch_size, descending=True)
        with memory_advice("the beam size or --batch-size"):
            batches = self.ranks.share(search, cuts, self.hardware.lanes)
        results = {place: result for index, batch in zip(cuts, batches) for place, result in zip(index.tolist(), batch)}
        return [results[place] for place in range(len(sources))]

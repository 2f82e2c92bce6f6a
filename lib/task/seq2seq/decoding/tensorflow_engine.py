"""Runs our own search on batches of jobs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import tensorflow as tf

from ....data.packing import power_of_two
from ....data.ragged import Array
from ....data.shuffle import scramble
from ....data.voc import EOS
from ....distributed.ranks import Ranks
from ....hardware import Hardware, memory_advice
from ...loading import BATCH_SIZE
from ..hp import SamplingSettings
from ..models.ensemble import Ensemble
from ..models.transformer import Transformer
from ..spec import TranslationSpec
from .glossary import word_parts
from .jobs import Hypothesis, Job, batches_of, in_order
from .search import BeamSearch
from .strategies import ABSENT, BeamStrategy, GlossaryStrategy, Guide, SamplingStrategy

_FEWEST = 16  # Sentences and source tokens in a compiled search.
_BANK_ROOM = 8  # A search for terms has this many more hypotheses, as they are spread over banks.


class TensorFlowEngine:
    def __init__(
        self,
        model: Transformer | Ensemble,
        spec: TranslationSpec,
        hardware: Hardware,
        ranks: Ranks,
        sampling: SamplingSettings | None = None,
        batch_size: int = BATCH_SIZE,
    ) -> None:
        self.model, self.spec, self.hardware, self.ranks = model, spec, hardware, ranks
        self.sampling, self.batch_size = sampling or SamplingSettings(), batch_size
        self._beam = max(spec.hp.beam_size, self.sampling.n_best)
        self._usual = self._search_with(
            SamplingStrategy(self.sampling) if self.sampling.sample else BeamStrategy(self._beam)
        )

    @cached_property
    def _with_terms(self) -> BeamSearch:
        return self._search_with(GlossaryStrategy(self._beam + _BANK_ROOM, word_parts(self.spec.target)))

    def _search_with(self, strategy: BeamStrategy) -> BeamSearch:
        spec, precision = self.spec, self.hardware.precision
        return BeamSearch(
            self.model, spec.hp, spec.target.blank, precision, strategy, self.sampling.n_best, 1 + len(spec.factors)
        )

    def search(self, jobs: Sequence[Job]) -> list[list[Hypothesis]]:
        # Sentences without terms go apart, so that a glossary does not change their translations.
        groups = [np.flatnonzero([bool(job.terms) == has_terms for job in jobs]) for has_terms in (False, True)]
        return in_order(groups, [self._search_alike([jobs[place] for place in group.tolist()]) for group in groups])

    def _search_alike(self, jobs: list[Job]) -> list[list[Hypothesis]]:
        if not jobs:
            return []
        search = self._with_terms if jobs[0].terms else self._usual
        is_guided = self.sampling.sample or any(job.prefix or job.terms for job in jobs)
        is_compiled = self.hardware.compile == "step" and not is_guided
        traced = search.guided if is_guided else search.function
        function = search.compiled if is_compiled else traced.get_concrete_function()

        def run(index: Array) -> list[list[Hypothesis]]:
            batch = [jobs[place] for place in index]
            fields = zip(*([job.source, *job.factors] for job in batch))
            ids = np.stack([_padded(rows, EOS) for rows in fields], 2)
            spans = np.array([(job.tag_length, len(job.source)) for job in batch])
            if is_compiled:
                ids, spans = _in_few_shapes(ids, spans, self.batch_size)
            inputs = (ids, spans, _guide(batch)) if is_guided else (ids, spans)
            found = function(*tf.nest.map_structure(lambda x: tf.constant(x.astype(np.int32)), inputs))
            rows = [
                Hypothesis(ids[:length], focus[:length], log_probs[:length], *rest)
                for ids, focus, log_probs, length, *rest in zip(*(x.numpy().tolist() for x in found))
            ]
            count = search.n_best
            return [
                [row for row in rows[at : at + count] if row.ids] or rows[at : at + 1]
                for at in range(0, len(batch) * count, count)
            ]

        batches = batches_of(jobs, self.batch_size, search.strategy.beam)
        with memory_advice("the beam size or --batch-size"):
            return in_order(batches, self.ranks.share(run, batches, self.hardware.lanes))


def _in_few_shapes(ids: Array, spans: Array, batch_size: int) -> tuple[Array, Array]:
    """Each new shape costs seconds of compiling. The last sentence is repeated, so that nothing runs longer."""
    rows = min(batch_size, max(_FEWEST, power_of_two(len(ids)))) - len(ids)
    columns = max(_FEWEST, power_of_two(ids.shape[1])) - ids.shape[1]
    return np.pad(ids, ((0, rows), (0, columns), (0, 0)), "edge"), np.pad(spans, ((0, rows), (0, 0)), "edge")


def _guide(jobs: Sequence[Job]) -> Guide:
    most = max(len(job.terms) for job in jobs) or 1
    terms = _padded([term for job in jobs for term in job.terms + [[]] * (most - len(job.terms))], ABSENT)
    keys = scramble(np.array([job.key for job in jobs], np.uint64))
    return Guide(keys, _padded([job.prefix for job in jobs], ABSENT), terms.reshape(len(jobs), most, -1))


def _padded(rows: Sequence[list[int]], filler: int) -> Array:
    width = max(map(len, rows)) or 1
    return np.array([row + [filler] * (width - len(row)) for row in rows], np.int32)

"""Runs our own search on batches of jobs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
import tensorflow as tf

from ....data.packing import power_of_two
from ....data.ragged import Array
from ....data.shuffle import scramble
from ....data.voc import EOS
from ....distributed.ranks import Ranks
from ....hardware import Hardware, InPartsThatFit, memory_advice
from ....layers.mode import Mode
from ...loading import BATCH_SIZE
from ..hp import SamplingSettings
from ..models.ensemble import Ensemble
from ..models.transformer import Transformer
from ..spec import TranslationSpec
from .glossary import word_continuations
from .jobs import Hypothesis, Job, batches_of, in_order
from .search import BeamSearch, SearchResult
from .strategies import ABSENT, BeamStrategy, GlossaryStrategy, Guide, SamplingStrategy

_MIN_COMPILED_SIZE = 16  # A compiled search is padded to at least this many sentences and source tokens.
_EXTRA_BEAM_FOR_TERMS = 8  # A search for terms has this many more hypotheses, as they are spread over banks.


class TensorFlowEngine:
    """The default engine pads jobs into batches of ids, and runs a `BeamSearch` on each."""

    def __init__(
        self,
        model: Transformer | Ensemble,
        spec: TranslationSpec,
        hardware: Hardware,
        ranks: Ranks,
        sampling: SamplingSettings | None = None,
        batch_size: int = BATCH_SIZE,
        frozen: Mode | None = None,
    ) -> None:
        """Each search reads the model's weights anew, unless it gets them `frozen`, from `freeze`."""
        self.model = model
        self.spec = spec
        self.hardware = hardware
        self.lanes = hardware.lanes
        self.ranks = ranks
        self.sampling = sampling or SamplingSettings()
        self.batch_size = batch_size
        self._frozen = frozen
        self._beam_size = max(spec.hp.beam_size, self.sampling.n_best)
        strategy = SamplingStrategy(self.sampling) if self.sampling.sample else BeamStrategy(self._beam_size)
        self._plain_search = self._build_search(strategy)

    def with_n_best(self, n_best: int) -> TensorFlowEngine:
        """Returns an engine that shares this one's weights, and gives up to `n_best` translations of each job."""
        sampling = replace(self.sampling, n_best=n_best)
        return TensorFlowEngine(
            self.model, self.spec, self.hardware, self.ranks, sampling, self.batch_size, self._frozen
        )

    @cached_property
    def _glossary_search(self) -> BeamSearch:
        beam_size = self._beam_size + _EXTRA_BEAM_FOR_TERMS
        return self._build_search(GlossaryStrategy(beam_size, word_continuations(self.spec.target)))

    def _build_search(self, strategy: BeamStrategy) -> BeamSearch:
        spec = self.spec
        fields = 1 + len(spec.factors)
        precision = self.hardware.precision
        n_best = self.sampling.n_best
        return BeamSearch(self.model, spec.hp, spec.target.blank, precision, strategy, n_best, fields, self._frozen)

    def search(self, jobs: Sequence[Job]) -> list[list[Hypothesis]]:
        """Returns each job's translations, the best first. All ranks call it with the same jobs, and share the work."""
        # Sentences without terms go apart, so that a glossary does not change their translations.
        has_terms = np.array([bool(job.terms) for job in jobs], bool)
        groups = [np.flatnonzero(~has_terms), np.flatnonzero(has_terms)]
        return in_order(groups, [self._search_group([jobs[place] for place in group.tolist()]) for group in groups])

    def _search_group(self, jobs: list[Job]) -> list[list[Hypothesis]]:
        """Searches jobs of which either all or none have terms."""
        if not jobs:
            return []
        search = self._glossary_search if jobs[0].terms else self._plain_search
        is_guided = self.sampling.sample or any(job.prefix or job.terms for job in jobs)
        is_compiled = self.hardware.compile == "step" and not is_guided
        function = search.compiled if is_compiled else search.traced(is_guided)

        def search_batch(places: Array) -> list[list[Hypothesis]]:
            batch = [jobs[place] for place in places]
            ids, spans = _source_arrays(batch)
            if is_compiled:
                ids, spans = _in_few_shapes(ids, spans, self.batch_size)
            inputs = (ids, spans, _guide(batch)) if is_guided else (ids, spans)
            result = function(*tf.nest.map_structure(lambda x: tf.constant(x.astype(np.int32)), inputs))
            return _n_best_lists(result, len(batch), search.n_best)

        with memory_advice("the beam size"):
            if len(jobs) == 1 and self.ranks.size == 1:  # A lone sentence need not wait for a new thread.
                self.ranks.refuse_fork()
                return search_batch(np.arange(1))
            batches = batches_of(jobs, self.batch_size, search.strategy.beam_size)
            results = self.ranks.share(InPartsThatFit(search_batch), batches, self.hardware.lanes)
        return in_order(batches, [list(chain.from_iterable(parts)) for parts in results])


def freeze(model: Transformer | Ensemble, hardware: Hardware) -> Mode | None:
    """Reads and casts the weights once for all searches, which then miss any later change to them.

    A GPU gets None, because its memory is too scarce to hold the cast weights for good.
    """
    return None if hardware.is_gpu else Mode(model.weights.values(), hardware.precision, decoding=True)


def _source_arrays(jobs: Sequence[Job]) -> tuple[Array, Array]:
    """Returns the ids [sentences, length, fields] and the spans [sentences, 2] that a `BeamSearch` takes."""
    fields = zip(*([job.source, *job.factors] for job in jobs))
    ids = np.stack([_padded(rows, EOS) for rows in fields], 2)
    spans = np.array([(job.tag_length, len(job.source)) for job in jobs])
    return ids, spans


def _n_best_lists(result: SearchResult, sentences: int, n_best: int) -> list[list[Hypothesis]]:
    """Returns the translations of the first `sentences`, without the unfilled places, but at least one for each."""
    rows = [
        Hypothesis(ids[:length], focus[:length], token_log_probs[:length], log_prob, score, is_cut)
        for ids, focus, token_log_probs, length, log_prob, score, is_cut in zip(*(x.numpy().tolist() for x in result))
    ]
    lists = (rows[start : start + n_best] for start in range(0, sentences * n_best, n_best))
    return [[hypothesis for hypothesis in hypotheses if hypothesis.ids] or hypotheses[:1] for hypotheses in lists]


def _in_few_shapes(ids: Array, spans: Array, batch_size: int) -> tuple[Array, Array]:
    """Pads the sentences and the length to powers of two, because each new shape costs seconds of compiling.

    The added rows repeat the last sentence, so that they make no search run longer.
    """
    rows = min(batch_size, max(_MIN_COMPILED_SIZE, power_of_two(len(ids)))) - len(ids)
    columns = max(_MIN_COMPILED_SIZE, power_of_two(ids.shape[1])) - ids.shape[1]
    return np.pad(ids, ((0, rows), (0, columns), (0, 0)), "edge"), np.pad(spans, ((0, rows), (0, 0)), "edge")


def _guide(jobs: Sequence[Job]) -> Guide:
    """Returns the jobs' seeds, prefixes and terms as padded arrays."""
    max_terms = max(len(job.terms) for job in jobs) or 1
    terms = [job.terms[number] if number < len(job.terms) else [] for job in jobs for number in range(max_terms)]
    return Guide(
        seeds=scramble(np.array([job.seed for job in jobs], np.uint64)),
        prefix=_padded([job.prefix for job in jobs], ABSENT),
        terms=_padded(terms, ABSENT).reshape(len(jobs), max_terms, -1),
    )


def _padded(rows: Sequence[list[int]], filler: int) -> Array:
    """Returns the rows as one array [rows, length], with at least one column."""
    width = max(map(len, rows)) or 1
    return np.array([row + [filler] * (width - len(row)) for row in rows], np.int32)

"""Finds each training sentence's candidate translations, with the one search and the present weights."""

import math
from dataclasses import replace

from ....data.ragged import Array, Batch
from ....data.voc import EOS
from ....distributed.ranks import Ranks
from ....hardware import Hardware
from ....settings.risk import RiskOptions
from ..decoding.jobs import Job
from ..decoding.tensorflow_engine import TensorFlowEngine
from ..hp import SamplingSettings
from ..models.transformer import Transformer
from ..spec import TranslationSpec

Candidate = tuple[int, ...]  # Its ids end in EOS, unless the length limit cut it off.

_MAX_SAMPLES_PER_JOB = 128  # More samples of a sentence are drawn by several jobs, so that memory is bounded.
_HYPOTHESES_ON_CPU = 256  # A search holds about so many at once. More would push its logits out of the cache.
_HYPOTHESES_ON_GPU = 4096


def length_limit(batch: Batch) -> int:
    """Returns the most tokens in a candidate for any of the batch's sources: 1.4 times its longest reference, and 3."""
    return 14 * int(batch.sides[-1].lengths.max()) // 10 + 3


class CandidateFinder:
    """Searches on this rank alone, without dropout or a minimum length."""

    def __init__(self, model: Transformer, spec: TranslationSpec, options: RiskOptions, hardware: Hardware) -> None:
        self.options = options
        search = options.candidate_search
        samples = search.mode == "sample" and not search.is_greedy
        self._jobs_per_sentence = math.ceil(options.translations / _MAX_SAMPLES_PER_JOB) if samples else 1
        per_job = math.ceil(options.translations / self._jobs_per_sentence)
        self._most_jobs = max(1, (_HYPOTHESES_ON_GPU if hardware.is_gpu else _HYPOTHESES_ON_CPU) // per_job)
        # Candidates that trail the best are wanted too, so no beam is pruned.
        hp = replace(spec.hp, beam_size=per_job, beam_spread=math.inf, min_len=0)
        sampling = SamplingSettings(n_best=per_job, sample=samples, temperature=search.sampling_temperature)
        self._engine = TensorFlowEngine(model, replace(spec, hp=hp), hardware, Ranks(), sampling, self._most_jobs)

    def __call__(self, pairs: Batch, limits: Array) -> list[list[Candidate]]:
        """Returns each pair's distinct candidates, of at most `limits` [pairs] tokens. Any reference comes first."""
        candidates = []
        for reference, translations, limit in zip(pairs.sides[-1].tolist(), self._translate(pairs), limits.tolist()):
            found = [tuple(ids[:limit]) for ids in translations]
            if self.options.target_in_hypos:
                found.insert(0, tuple(reference))
            candidates.append(list(dict.fromkeys(found)))
        return candidates

    def _translate(self, pairs: Batch) -> list[list[list[int]]]:
        """Returns each source's translations. Samples depend on the pair's key, and so on its seed, epoch and line."""
        count = self._jobs_per_sentence
        sources = zip(*(side.tolist() for side in pairs.sides[:-1]))
        jobs = [
            Job(words, factors, seed=key ^ number)
            for (words, *factors), key in zip(sources, pairs.keys.tolist())
            for number in range(count)
        ]
        if self._engine.lanes > 1:  # Every lane should get a batch.
            self._engine.batch_size = min(self._most_jobs, math.ceil(len(jobs) / self._engine.lanes))
        by_pair: list[list[list[int]]] = [[] for _ in range(len(pairs))]
        for place, hypotheses in enumerate(self._engine.search(jobs)):
            # A model whose logits are not finite finds nothing. Its update is then skipped like any such.
            by_pair[place // count] += [hypothesis.ids or [EOS] for hypothesis in hypotheses]
        return [translations[: self.options.translations] for translations in by_pair]

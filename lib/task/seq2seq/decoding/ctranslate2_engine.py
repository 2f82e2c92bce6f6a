"""Translates through CTranslate2, from an export or from weights that are converted at each start."""

import ctypes
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np

from ....atomic import removed_on_failure
from ....data.ragged import Array
from ....data.voc import EOS, UNK
from ....distributed.ranks import Ranks
from ....errors import UsageError, missing_extra
from ....files import open_input
from ....hardware import wanted_gpus
from ....process import never_free_after_fork, usable_cores
from ....train.folder import CTRANSLATE2_FILES
from ...loading import ExportedModel, LoadedWeights
from ..models.ctranslate2_model import check_convertible, max_positions, token_names, write_model
from ..spec import TranslationSpec
from .engine_settings import EngineSettings
from .jobs import Hypothesis, Job, batches_of, in_order

# CTranslate2 stops once beam_size x patience hypotheses have ended. With 1, unlikely ones cut the best one short.
_PATIENCE = 3
# A spare worker lets a server's short request run beside a document's batch, instead of after it.
_CPU_WORKERS_PER_LANE = 2


def _load_cublas() -> bool:
    """Loads cuBLAS, and returns whether that worked.

    CTranslate2 looks for it only at its first translation, and not among pip's packages.
    """
    for folder in (f"{sysconfig.get_path('purelib')}/nvidia/cublas/lib/", ""):
        with suppress(OSError):
            return bool(ctypes.CDLL(f"{folder}libcublas.so.12"))
    return False


def _usable_gpus(device: str) -> Sequence[int]:
    """Returns the GPUs that --device asks for, or else all that CTranslate2 can use."""
    import ctranslate2

    gpus = wanted_gpus(device)
    if gpus is None:
        count = ctranslate2.get_cuda_device_count()
        return range(count) if count and _load_cublas() else []
    if gpus and not _load_cublas():
        raise missing_extra("cuBLAS 12, which CTranslate2 needs on a GPU,", "gpu")
    return gpus


def _compute_type(settings: EngineSettings) -> str:
    """Returns CTranslate2's name for the arithmetic. Unless a flag says otherwise, it is that of the stored weights."""
    if settings.int8:
        return "int8"
    if settings.precision != "auto":
        return settings.precision
    return "default" if settings.int8 is None else "float32"


def _read_files(folder: Path) -> dict[str, bytes]:
    """Returns those files of an export that CTranslate2 reads, by name."""
    files = {}
    for pattern in CTRANSLATE2_FILES:
        for path in folder.glob(pattern):
            with open_input(path) as file:
                files[path.name] = file.read()
    return files


class CTranslate2Engine:
    """This engine runs CTranslate2's own search. Greedy output equals ours; beams end and are ranked by its rules."""

    def __init__(
        self,
        model: LoadedWeights[TranslationSpec] | ExportedModel[TranslationSpec],
        settings: EngineSettings,
        ranks: Ranks,
    ) -> None:
        check_convertible(model.spec)
        self.spec = model.spec
        self.ranks = ranks
        self.batch_size = settings.batch_size
        self._source_tokens, self._target_tokens = token_names(model.spec)
        self._target_ids = {token: index for index, token in enumerate(self._target_tokens)}
        self._n_best = 1
        self._uses_shortlist = settings.shortlist  # CTranslate2 ignores this for a model without one.
        if isinstance(model, ExportedModel):
            self._max_positions = model.max_positions
            # Only rank 0 may be able to read the folder.
            files = ranks.on_master(lambda: _read_files(model.path)) if ranks.size > 1 else None
            self._load(model.path, settings, files)
        else:
            self._max_positions = max_positions(model.spec)
            with tempfile.TemporaryDirectory() as folder, removed_on_failure(Path(folder)):
                write_model(model, Path(folder), bool(settings.int8))
                self._load(Path(folder), settings)
        never_free_after_fork(self)

    def _load(self, folder: Path, settings: EngineSettings, files: dict[str, bytes] | None = None) -> None:
        """Starts CTranslate2 with the model in `folder`, or in the `files` that were read from it."""
        import ctranslate2

        gpus = _usable_gpus(settings.device)
        cores = len(usable_cores())
        self.lanes = 1 if gpus else settings.lanes or cores
        device = {"device": "cuda", "device_index": gpus[self.ranks.local_rank % len(gpus)]} if gpus else {}
        workers = 1 if gpus else _CPU_WORKERS_PER_LANE * self.lanes
        threads = {"inter_threads": workers, "intra_threads": max(1, cores // self.lanes)}
        try:
            self._translator = ctranslate2.Translator(
                str(folder), files=files, compute_type=_compute_type(settings), **device, **threads
            )
        except (ValueError, RuntimeError) as error:
            raise UsageError(f"CTranslate2 cannot load the model with this --device and --precision: {error}") from None

    def with_n_best(self, n_best: int) -> CTranslate2Engine:
        """Returns an engine that shares this one's weights, and gives up to `n_best` translations of each job."""
        engine = copy(self)
        engine._n_best = n_best
        return engine

    def search(self, jobs: Sequence[Job]) -> list[list[Hypothesis]]:
        """Returns each job's translations, the best first. All ranks call it with the same jobs, and share the work."""
        if len(jobs) == 1 and self.ranks.size == 1:  # A lone sentence need not wait for sorting and for a new thread.
            self.ranks.refuse_fork()
            return self._search_batch(list(jobs))

        def search_places(places: Array) -> list[list[Hypothesis]]:
            return self._search_batch([jobs[place] for place in places])

        batches = batches_of(jobs, self.batch_size, self.spec.hp.beam_size)
        return in_order(batches, self.ranks.share(search_places, batches, self.lanes))

    def _search_batch(self, batch: list[Job]) -> list[list[Hypothesis]]:
        n_best_lists = []
        batch_max_length = max(map(self._max_length, batch))
        for job, hypotheses in zip(batch, self._translate(batch, use_vmap=self._uses_shortlist)):
            if len(batch) > 1 and self._left_own_limits(hypotheses[0], job, batch_max_length):
                (hypotheses,) = self._translate([job], use_vmap=self._uses_shortlist)
            if not self._shows_text(hypotheses[0]):
                hypotheses = self._translate_without_blanks(job)
            n_best_lists.append(hypotheses)
        return n_best_lists

    def _left_own_limits(self, hypothesis: Hypothesis, job: Job, batch_max_length: int) -> bool:
        """Tells whether the search chose a translation that only the batch's wider length limits allowed."""
        if hypothesis.is_cut:  # Greedy search would have come to the same tokens alone.
            return self.spec.hp.beam_size > 1 and self._max_length(job) < batch_max_length
        least, _ = self.spec.hp.length_limits(len(job.source))
        return len(hypothesis.ids) < least

    def _max_length(self, job: Job) -> int:
        _, most = self.spec.hp.length_limits(len(job.source))
        return min(most + len(job.prefix), self._max_positions)

    def _shows_text(self, hypothesis: Hypothesis) -> bool:
        return any(index >= len(self._target_tokens) or not self.spec.target.blank[index] for index in hypothesis.ids)

    def _translate_without_blanks(self, job: Job) -> list[Hypothesis]:
        """Translates a job again with the tokens that show no text banned, so that its line is not left empty."""
        blanks = [[self._target_tokens[index]] for index in np.flatnonzero(self.spec.target.blank) if index != EOS]
        return self._translate([job], suppress_sequences=blanks)[0]

    def _translate(self, jobs: list[Job], **options: Any) -> list[list[Hypothesis]]:
        """Translates one batch. CTranslate2 takes tokens as text, and one pair of length limits for all the jobs."""
        hp = self.spec.hp
        voc_size = len(self._target_tokens)
        max_lengths = list(map(self._max_length, jobs))
        min_length = hp.length_limits(min(len(job.source) for job in jobs))[0]
        prefixes = [[self._target_tokens[index if index < voc_size else UNK] for index in job.prefix] for job in jobs]
        beam_size = max(hp.beam_size, self._n_best)
        favours_length = hp.len_alpha > 1 and beam_size > 1
        results = self._translator.translate_batch(
            [[self._source_tokens[index] for index in job.source[:-1]] for job in jobs],
            prefixes if any(prefixes) else None,
            beam_size=beam_size,
            num_hypotheses=_PATIENCE * beam_size if favours_length else self._n_best,
            return_scores=favours_length,
            patience=_PATIENCE,
            length_penalty=hp.len_alpha,
            coverage_penalty=hp.attn_beta,
            max_input_length=0,
            max_decoding_length=max(max_lengths),
            min_decoding_length=min(max(1, min_length - 1), max(max_lengths)),  # It does not count EOS.
            return_end_token=True,
            return_attention=hp.replace or any(job.needs_focus for job in jobs),
            **options,
        )
        return [
            [self._hypothesis(job, result, place, limit) for place in self._best_places(result)]
            for job, result, limit in zip(jobs, results, max_lengths)
        ]

    def _best_places(self, result: Any) -> list[int]:
        """Returns the places of the n best hypotheses. Any that trail the likeliest by `beam_spread` come last.

        CTranslate2 does not drop those as our search does, and a strong length penalty would pick one that rambles.
        """
        hp = self.spec.hp
        places = list(range(len(result.hypotheses)))
        if result.scores:
            log_probs = [score * len(tokens) ** hp.len_alpha for score, tokens in zip(result.scores, result.hypotheses)]
            places.sort(key=lambda place: log_probs[place] < max(log_probs) - hp.beam_spread)
        return places[: self._n_best]

    def _hypothesis(self, job: Job, result: Any, place: int, max_length: int) -> Hypothesis:
        """Returns the translation at that place in `result` as ids, cut to the job's own limit. It has no scores."""
        # The prefix comes from the job, as CTranslate2 got its extra tokens only as unknown ones.
        continuation = [self._target_ids[token] for token in result.hypotheses[place][len(job.prefix) :]]
        ids = (job.prefix + continuation)[:max_length]
        attention = result.attention[place] if self.spec.hp.replace or job.needs_focus else ()
        words = slice(job.tag_length, len(job.source) - 1)
        focus = [int(np.argmax(row[words] or [0])) for row in attention]
        return Hypothesis(ids, focus, token_log_probs=[], log_prob=np.nan, score=np.nan, is_cut=ids[-1:] != [EOS])

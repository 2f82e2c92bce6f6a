"""Translates through CTranslate2, from a run folder: the model is converted at each start."""

import ctypes
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ....atomic import removed_on_failure
from ....data.ragged import Array
from ....data.voc import EOS, UNK
from ....distributed.ranks import Ranks
from ....errors import UsageError, missing_extra
from ....hardware import wanted_gpus
from ....process import never_free_after_fork, usable_cores
from ....settings.training import HardwareSettings
from ...loading import LoadedWeights
from ..models.ctranslate2_model import check_convertible, positions, token_names, write_model
from ..spec import TranslationSpec
from .jobs import Hypothesis, Job, batches_of, in_order


def _load_cublas() -> bool:
    """CTranslate2 looks for it only at its first translation, and not among pip's packages."""
    for folder in (f"{sysconfig.get_path('purelib')}/nvidia/cublas/lib/", ""):
        with suppress(OSError):
            return bool(ctypes.CDLL(f"{folder}libcublas.so.12"))
    return False


class CTranslate2Engine:
    """The search is CTranslate2's own. Greedy output equals ours; beams end and are ranked by its rules."""

    def __init__(
        self,
        loaded: LoadedWeights[TranslationSpec],
        settings: HardwareSettings,
        ranks: Ranks,
        int8: bool,
        batch_size: int,
    ) -> None:
        check_convertible(loaded.spec)
        import ctranslate2

        self.spec, self.ranks, self.batch_size, self._positions = loaded.spec, ranks, batch_size, positions(loaded)
        self._source, self._target = token_names(loaded.spec)
        self._ids = {token: index for index, token in enumerate(self._target)}
        gpus, cores = wanted_gpus(settings.device), len(usable_cores())
        if gpus is None:
            count = ctranslate2.get_cuda_device_count()
            gpus = list(range(count)) if count and _load_cublas() else []
        elif gpus and not _load_cublas():
            raise missing_extra("cuBLAS 12, which CTranslate2 needs on a GPU,", "gpu")
        self._lanes = 1 if gpus else settings.lanes or cores
        place = {"device": "cuda", "device_index": gpus[ranks.local_rank % len(gpus)]} if gpus else {}
        precision = "int8" if int8 else "float32" if settings.precision == "auto" else settings.precision
        threads = {"inter_threads": self._lanes, "intra_threads": max(1, cores // self._lanes)}
        with tempfile.TemporaryDirectory() as folder, removed_on_failure(Path(folder)):
            write_model(loaded, Path(folder), int8)
            try:
                self._translator = ctranslate2.Translator(folder, compute_type=precision, **place, **threads)
            except (ValueError, RuntimeError) as error:
                raise UsageError(f"CTranslate2 cannot start with this --device and --precision: {error}") from None
        never_free_after_fork(self)

    def search(self, jobs: Sequence[Job]) -> list[list[Hypothesis]]:
        def run(index: Array) -> list[list[Hypothesis]]:
            batch = [jobs[place] for place in index]
            found = self._translate(batch)
            return [[x if self._shows_text(x) else self._without_blanks(job)] for job, x in zip(batch, found)]

        batches = batches_of(jobs, self.batch_size, self.spec.hp.beam_size)
        return in_order(batches, self.ranks.share(run, batches, self._lanes))

    def _shows_text(self, found: Hypothesis) -> bool:
        return any(index >= len(self._target) or not self.spec.target.blank[index] for index in found.ids)

    def _without_blanks(self, job: Job) -> Hypothesis:
        blank = [[self._target[index]] for index in np.flatnonzero(self.spec.target.blank) if index != EOS]
        return self._translate([job], suppress_sequences=blank)[0]

    def _translate(self, jobs: list[Job], **options: Any) -> list[Hypothesis]:
        hp, size = self.spec.hp, len(self._target)
        limits = [min(hp.length_limits(len(job.source))[1] + len(job.prefix), self._positions) for job in jobs]
        least = hp.length_limits(min(len(job.source) for job in jobs))[0]
        prefixes = [[self._target[index if index < size else UNK] for index in job.prefix] for job in jobs]
        results = self._translator.translate_batch(
            [[self._source[index] for index in job.source[:-1]] for job in jobs],
            prefixes if any(prefixes) else None,
            beam_size=hp.beam_size,
            # It stops once beam_size x patience hypotheses have ended. With 1, unlikely ones cut the best one short.
            patience=3,
            length_penalty=hp.len_alpha,
            coverage_penalty=hp.attn_beta,
            max_input_length=0,
            max_decoding_length=max(limits),
            min_decoding_length=min(max(1, least - 1), max(limits)),  # It does not count EOS.
            return_end_token=True,
            return_attention=hp.replace,
            **options,
        )
        found = []
        for job, limit, result in zip(jobs, limits, results):
            ids = (job.prefix + [self._ids[token] for token in result.hypotheses[0][len(job.prefix) :]])[:limit]
            rows = result.attention[0] if hp.replace else ()
            focus = [int(np.argmax(row[job.tag_length : len(job.source) - 1] or [0])) for row in rows]
            found.append(Hypothesis(ids, focus, [], np.nan, np.nan, is_cut=ids[-1:] != [EOS]))
        return found

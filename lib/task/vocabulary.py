"""Learns the joint subword vocabulary of a run that was given none, and keeps it in the cache."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from ..console import log
from ..data.cache import TextCorpus, cache_folder, cached
from ..data.mkvoc import VocSettings, learn_subwords
from ..data.text_field import TextField
from ..data.voc import Voc
from ..errors import UsageError
from ..files import file_digest, fingerprint
from ..settings.sources import require_training_pairs
from ..settings.training import Settings
from .rules import vocabulary_size
from .texts import training_texts

_VERSION = 1  # This is part of each folder's name, so raising it makes every vocabulary be learnt anew.
_FILE = "joint.voc"
_MAX_SAMPLE_LINES = 640_000
_LINES_PER_SUBWORD = 20  # A larger sample takes longer to learn from, and gives much the same subwords.
_SMALL_ALPHABET = 500  # More characters than this, as in Chinese, make the vocabulary larger by their number.
_CHARACTER_COVERAGE = 0.9999  # The rarer characters are spelt as bytes.


def learnt_vocabulary(settings: Settings) -> Path:
    """Returns the file of the vocabulary for the run's text, which is learnt if the cache lacks it."""
    assert settings.draft
    require_training_pairs(settings)
    texts = training_texts(settings)
    both_columns = [TextField(column, Voc("word", [])) for column in (0, 1)]
    corpora = [text.with_fields(both_columns, settings.skip_bad_lines) for text in texts]
    options = VocSettings(
        type="bpe",
        tag=sorted({text.tag for text in texts} - {""}),
        stand_ins=settings.draft.given.get("augment_stand_ins") != 0,
    )
    for corpus in corpora:
        corpus.check_files()
    digests = [file_digest(path) for corpus in corpora for path in corpus.paths]
    largest = vocabulary_size(float("inf"), settings.budget_seconds)
    key = fingerprint(["vocabulary", _VERSION, digests, options.tag, options.stand_ins, largest])
    folder = cache_folder(settings.cache_dir) / key

    def learn(target: Path) -> dict[str, Any]:
        sample, text_bytes = _sample(corpora)
        if not sample:
            raise UsageError(f"{texts[0].name} holds no text")
        size = vocabulary_size(text_bytes, settings.budget_seconds)
        sample = sample[: _LINES_PER_SUBWORD * size]
        size += max(0, _alphabet_size(sample) - _SMALL_ALPHABET)
        log.info("Learning a vocabulary of about %s subwords for both languages", f"{size:,}")
        voc, _ = learn_subwords(sample, replace(options, n_words=size), _CHARACTER_COVERAGE)
        voc.save(target / _FILE)
        return {}

    cached(folder, learn)
    return folder / _FILE


def _sample(corpora: Sequence[TextCorpus]) -> tuple[list[str], int]:
    """Returns some lines of both sides in a fixed random order, and the bytes of text in all lines."""
    rng = random.Random(0)
    sample: list[str] = []
    share = 1.0  # Every line so far has had this chance to be in the sample.
    text_bytes = 0
    for corpus in corpora:
        for block, columns in corpus.blocks():
            sides, _ = corpus.lines(block, columns)
            lines = [line for pair in zip(*sides) if all(pair) for line in pair]
            text_bytes += len("".join(lines).encode())
            sample += rng.sample(lines, round(share * len(lines)))
            if len(sample) > 2 * _MAX_SAMPLE_LINES:
                sample = rng.sample(sample, len(sample) // 2)
                share /= 2
    rng.shuffle(sample)
    return sample, text_bytes


def _alphabet_size(lines: Sequence[str]) -> int:
    """Returns how many characters will get a token of their own."""
    counts = Counter("".join(lines))
    totals = accumulate(count for _, count in counts.most_common())
    covered = _CHARACTER_COVERAGE * counts.total()
    return 1 + sum(total < covered for total in totals)

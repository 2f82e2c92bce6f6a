"""Wraps a corpus's examples, so that each pair gets at most one change in an epoch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from ...console import log
from ...settings import schema
from ...settings.augmentation import AugmentationSettings
from ...settings.training import Settings
from ..batching import MAKERS
from ..examples import Examples
from ..ragged import Array, Batch, Ragged, offsets, ranges
from ..shuffle import permute, random_keys, scramble
from ..text_field import TextField
from ..voc import SubwordVoc
from .draws import Draws
from .edits import Change, Edits
from .fragments import FinalStops, SingleWords
from .links import Linker
from .names import Names
from .spelling import Casing, Typos
from .stand_ins import StandIns
from .subwords import SubwordDropout
from .survey import Survey

_SAMPLE_PAIRS = 50_000
_SAMPLE_TOKENS = 1_500_000  # This counts both sides.
_MAX_NAMES = 30_000
_NAMES_PER_PAIR = 4
_SEED_PART = 1  # It sets these random numbers apart from others that come from the seed and the epoch.


def augmented(examples: Examples, text_fields: Sequence[TextField], settings: Settings, corpus: str = "") -> Examples:
    """Returns one corpus's examples as the settings vary them, which must have passed `refuse_unsuitable`.

    The `text_fields` are those that encoded it, with its tag. The log calls it `corpus`, if it has a name.
    """
    shares = {name: share for name in schema.fields(AugmentationSettings) if (share := getattr(settings, name))}
    if not shares:
        return examples
    vocs = [cast(SubwordVoc, text_field.voc) for text_field in text_fields]
    tag_lengths = [len(text_field.tag) for text_field in text_fields]
    dropout = shares.pop("subword_dropout", 0)
    changes = []
    if shares:
        survey = Survey(vocs, _sample(examples, tag_lengths))
        for reason, names in _unsuited(survey).items():
            if left_out := [_label(name) for name in names if shares.pop(name, 0)]:
                log.info("%s %s, so it gets no %s", corpus or "The corpus", reason, ", ".join(left_out))
        makers = _makers(survey, len(examples), settings.seed)
        changes = [(makers[name](), share) for name, share in shares.items()]
    if dropout:
        changes.append((SubwordDropout(vocs, dropout), 1.0))  # It takes all the pairs that are left.
    max_lengths = np.array([settings.max_srclen, settings.max_dstlen]) + 1  # These limits do not count EOS.
    if MAKERS[settings.batch_maker].has_budget:
        max_lengths = np.minimum(max_lengths, settings.batch_len)
    return Augmented(examples, changes, tag_lengths, max_lengths, settings.seed) if changes else examples


def _label(name: str) -> str:
    return name.removeprefix("augment_").replace("_", " ")


def _sample(examples: Examples, tag_lengths: Sequence[int]) -> list[Ragged]:
    """Returns the sides of some pairs, in random order. They are the same for every seed."""
    names = examples.names(permute(np.arange(min(len(examples), _SAMPLE_PAIRS)), len(examples), 0), 0)
    tokens_before = offsets(examples.lengths_of(names, 0).sum(axis=0))[:-1]
    return _untagged(examples.take(names[tokens_before < _SAMPLE_TOKENS], 0), tag_lengths)


def _untagged(batch: Batch, tag_lengths: Sequence[int]) -> list[Ragged]:
    """Returns the batch's sides without the corpus tag."""
    return [
        Ragged(side.ids[ranges(side.bounds[:-1] + tag, side.lengths - tag)], offsets(side.lengths - tag))
        if tag
        else side
        for side, tag in zip(batch.sides, tag_lengths)
    ]


def _unsuited(survey: Survey) -> dict[str, list[str]]:
    """Returns the settings whose changes would contradict what the corpus teaches, by what it is like."""
    if survey.is_one_language:
        return {"is in one language": ["augment_names", "augment_casing", "augment_typos", "augment_final_stops"]}
    return {} if survey.copies_names else {"does not show that names are copied": ["augment_names"]}


def _makers(survey: Survey, pairs: int, seed: int) -> dict[str, Callable[[], Change]]:
    """Returns for each setting what makes its change. Only the changes that need the aligner wait for it."""
    linker = cache(lambda: Linker(survey))
    return {
        "augment_stand_ins": lambda: StandIns(linker()),
        "augment_names": lambda: Names(survey, linker(), min(_MAX_NAMES, _NAMES_PER_PAIR * pairs), seed),
        "augment_casing": lambda: Casing(survey),
        "augment_typos": lambda: Typos(survey, seed),
        "augment_final_stops": lambda: FinalStops([lexicon.voc for lexicon in survey.lexicons]),
        "augment_single_words": lambda: SingleWords(linker()),
    }


class Augmented:
    """The `Examples` of a corpus, of which each of the `changes` takes its share, drawn anew in each epoch.

    A pair that a change would make longer than `max_lengths` [sides] stays as it is.
    """

    def __init__(
        self,
        examples: Examples,
        changes: Sequence[tuple[Change, float]],
        tag_lengths: Sequence[int],
        max_lengths: Array,
        seed: int,
    ) -> None:
        self.examples = examples
        self.changes = changes
        self.tag_lengths = tag_lengths
        self.max_lengths = max_lengths
        self.seed = seed

    def __len__(self) -> int:
        return len(self.examples)

    def names(self, places: Array, epoch: int) -> Array:
        """Returns the wrapped examples' names."""
        return self.examples.names(places, epoch)

    def lengths_of(self, names: Array, epoch: int) -> Array:
        """Returns the lengths [sides, examples] after this epoch's changes."""
        lengths = self.examples.lengths_of(names, epoch)
        changed = lengths.copy()
        for rows, edits in self._edits(names, epoch):
            changed[:, rows] += [own.growth(len(rows)) for own in edits]
        return np.where(self._fits(changed), changed, lengths)

    def take(self, names: Array, epoch: int) -> Batch:
        """Returns the examples with this epoch's changes, in the order of `names`."""
        batch = self.examples.take(names, epoch)
        parts: list[list[Edits]] = [[] for _ in batch.sides]
        for rows, changed in self._edits(names, epoch):
            for side_parts, own, tag in zip(parts, changed, self.tag_lengths):
                side_parts.append(Edits(rows[own.rows], own.starts + tag, own.ends + tag, own.new))
        edits = [Edits.join(side_parts) for side_parts in parts]
        fits = self._fits(np.stack([side.lengths + own.growth(len(names)) for side, own in zip(batch.sides, edits)]))
        if not fits.all():
            edits = [own.where(fits[own.rows]) for own in edits]
        return replace(batch, sides=tuple(own.applied_to(side) for side, own in zip(batch.sides, edits)))

    def _fits(self, lengths: Array) -> Array:
        return np.asarray((lengths <= self.max_lengths[:, None]).all(axis=0))

    def _edits(self, names: Array, epoch: int) -> Iterator[tuple[Array, Sequence[Edits]]]:
        """Yields for each change the indices of its examples, and each side's edits of those without their tag."""
        keys = scramble(names) ^ random_keys(1, self.seed, epoch, _SEED_PART)
        chosen = Draws(keys).choice(tuple(share for _, share in self.changes))
        for index, (change, _) in enumerate(self.changes):
            rows = np.flatnonzero(chosen == index)
            if len(rows):
                sides = _untagged(self.examples.take(names[rows], epoch), self.tag_lengths)
                yield rows, change(sides, Draws(~keys[rows]))

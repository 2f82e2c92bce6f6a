"""Turns columns of text into the sides of examples, with their vocabularies, factors and tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import UsageError
from .ragged import Ragged, offsets
from .text import tidy
from .voc import UNK, Voc

_SEPARATOR = re.compile(r"\|\|\|(?!\|)")  # The last three bars of a run, so that a word may be a bar.


def fields_of(token: str) -> list[str]:
    """Splits a token such as word|||tag into its fields."""
    return _SEPARATOR.split(token)


@dataclass(frozen=True)
class TextField:
    """The way to make one side from a column of text.

    It takes number `field` of the `fields` in each token such as word|||tag, and starts with the ids of `tag`.
    """

    column: int
    voc: Voc
    field: int = 0
    fields: int = 1
    tag: tuple[int, ...] = ()

    @property
    def key(self) -> list[Any]:
        """Everything that decides this side's ids, for the cache's fingerprint."""
        return [self.column, self.voc.fingerprint, self.field, self.fields, self.tag]

    def text(self, lines: Sequence[str], name: str, first: int = 1) -> Sequence[str]:
        """Returns the lines with this side's field alone. Errors name the file `name`, and count from `first`."""
        if self.fields == 1:
            return lines
        texts = []
        for number, line in enumerate(lines, first):
            rows = [fields_of(token)[: self.fields] for token in self.voc.split(line)]
            if faulty := [row for row in rows if len(row) < self.fields or not all(row)]:
                raise UsageError(
                    f"{name}, line {number}, has the token {'|||'.join(faulty[0])!r}; "
                    f"with factors, each needs {self.fields} fields, as in word|||tag"
                )
            texts.append(" ".join(row[self.field] for row in rows))
        return texts

    def encode(self, lines: Sequence[str], name: str, first: int = 1) -> Ragged:
        """Returns the lines' ids, ending in EOS. An empty line gets no tag, so that it still counts as empty."""
        side = self.voc.encode(self.text(lines, name, first))
        if not self.tag:
            return side
        added = np.where(side.lengths > 1, len(self.tag), 0)
        ids = np.insert(side.ids, np.repeat(side.bounds[:-1], added), np.resize(self.tag, added.sum()))
        return Ragged(ids, offsets(side.lengths + added))


def tagged(text_fields: Sequence[TextField], tag: str) -> list[TextField]:
    """Returns the text fields with `tag` before the text of the first column. The tag's factors are UNK."""

    def with_tag(text_field: TextField) -> TextField:
        ids = text_field.voc.encode([tidy(tag)]).ids[:-1].tolist()
        if text_field.field:
            ids = [UNK] * len(ids)
        elif UNK in ids:
            raise UsageError(f"the source vocabulary lacks the tag {tag!r}; give nmt mkvoc --tag {tag!r}")
        return replace(text_field, tag=tuple(ids))

    return [with_tag(text_field) if tag and text_field.column == 0 else text_field for text_field in text_fields]

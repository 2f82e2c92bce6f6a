"""How columns of text become the sides of examples: vocabularies, factors and tags."""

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
    """Of a token such as word|||tag."""
    return _SEPARATOR.split(token)


@dataclass(frozen=True)
class TextField:
    """One side. It takes `field` of the `fields` in each token of a column, and starts with the ids of `tag`."""

    column: int
    voc: Voc
    field: int = 0
    fields: int = 1
    tag: tuple[int, ...] = ()

    @property
    def key(self) -> list[Any]:
        return [self.column, self.voc.fingerprint, self.field, self.fields, self.tag]

    def text(self, lines: Sequence[str], name: str, first: int = 1) -> Sequence[str]:
        """The lines with this side's field alone. Errors count them from `first`."""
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
        """An empty line gets no tag, so that it still counts as empty."""
        side = self.voc.encode(self.text(lines, name, first))
        if not self.tag:
            return side
        added = len(self.tag) * (side.lengths > 1)
        ids = np.insert(side.ids, np.repeat(side.bounds[:-1], added), np.resize(self.tag, added.sum()))
        return Ragged(ids, offsets(side.lengths + added))


def tagged(text_fields: Sequence[TextField], tag: str) -> list[TextField]:
    """The same readings, with `tag` before the text of the first column. Its factors are unknown."""

    def with_tag(text_field: TextField) -> TextField:
        ids = text_field.voc.encode([tidy(tag)]).ids[:-1].tolist()
        if text_field.field:
            ids = [UNK] * len(ids)
        elif UNK in ids:
            raise UsageError(f"the source vocabulary lacks the tag {tag!r}; give nmt mkvoc --tag {tag!r}")
        return replace(text_field, tag=tuple(ids))

    return [text_field if text_field.column or not tag else with_tag(text_field) for text_field in text_fields]

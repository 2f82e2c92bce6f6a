"""Cuts a line that is far longer than the training sentences, which a model would translate only in part."""

from collections.abc import Sequence

from ....data.voc import Voc

_SENTENCE_ENDS = tuple(".!?…。！？؟।")
_CLAUSE_ENDS = tuple(",;:，；、")
_MIN_LENGTH = 8


class LineSplitter:
    def __init__(self, voc: Voc, typical_length: int) -> None:
        self.voc, self.length = voc, max(typical_length, _MIN_LENGTH)

    def cuts(self, ids: Sequence[int]) -> list[int]:
        """Where the pieces start, and where the last ends. Up to twice the typical length stays whole."""
        cuts = [0]
        while len(ids) > 2 * self.length and len(ids) - cuts[-1] > self.length:
            places = range(cuts[-1] + self.length // 4, cuts[-1] + self.length + 1)
            cuts.append(max(places, key=lambda place: (self._fitness(ids[place - 1], ids[place]), place)))
        return [*cuts, len(ids)]

    def _fitness(self, before: int, after: int) -> int:
        """A cut is best after a sentence, then after a clause, then between words."""
        token = self.voc.tokens[before]
        punctuation = 2 if token.endswith(_SENTENCE_ENDS) else int(token.endswith(_CLAUSE_ENDS))
        return 3 * self.voc.is_word_boundary(before, after) + punctuation

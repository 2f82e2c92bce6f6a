"""Cuts a line that is far longer than the training sentences, which a model would translate only in part."""

from collections.abc import Sequence

from ....data.voc import Voc

_SENTENCE_ENDS = tuple(".!?…。！？؟।")
_CLAUSE_ENDS = tuple(",;:，；、")
_MIN_LENGTH = 8  # However short the training sentences were, a piece may have this many tokens.


class LineSplitter:
    """Cuts a line of over twice the typical length into pieces of at most that length."""

    def __init__(self, voc: Voc, typical_length: int) -> None:
        self.voc = voc
        self.piece_length = max(typical_length, _MIN_LENGTH)

    def cuts(self, ids: Sequence[int]) -> list[int]:
        """Returns the places in `ids` where the pieces start, and where the last one ends."""
        if len(ids) <= 2 * self.piece_length:
            return [0, len(ids)]
        cuts = [0]
        while len(ids) - cuts[-1] > self.piece_length:
            # Of equally good places the last wins, and no piece but the last is under a quarter of the length.
            places = range(cuts[-1] + self.piece_length // 4, cuts[-1] + self.piece_length + 1)
            cuts.append(max(places, key=lambda place: (self._fitness(ids[place - 1], ids[place]), place)))
        return [*cuts, len(ids)]

    def _fitness(self, before: int, after: int) -> tuple[bool, bool, bool]:
        """Ranks a cut between two ids. It should lie between words, and best after a sentence or else a clause."""
        token = self.voc.tokens[before]
        return self.voc.is_word_boundary(before, after), token.endswith(_SENTENCE_ENDS), token.endswith(_CLAUSE_ENDS)

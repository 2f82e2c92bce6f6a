"""Connects the text handling of a line with the segments that an engine translates for it."""

from functools import partial

from ..text.line import Joined, Line
from ..text.masking import Sentence
from ..text.restoring import Draft, Output
from .segment import Segment, Translation


class RawLine:
    """A line of raw text, with the segment that was last translated for each of its sentences."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.segments: dict[Sentence, Segment] = {}
        self.is_untranslated = False  # Its best translation could not be made to hold its spans.

    @property
    def is_cut(self) -> bool:
        """Whether the length limit cut the best translation of any sentence."""
        return any(segment.is_cut for segment in self.segments.values())

    def needs_another_try(self, sentence: Sentence) -> bool:
        """Tells whether the model has lost a span that can be shown in another form, and if so moves on to that."""
        if all(len(mark.forms) <= 1 for mark in sentence.marks):
            return False
        return sentence.try_other_forms(Draft(sentence, self._output(sentence, 0)).spoilt_marks())

    def best_text(self) -> str:
        """Returns the best translation."""
        return self._joined(0, aligns=False).text

    def translations(self) -> list[Translation]:
        """Returns the n-best list. A sentence with fewer translations than another repeats its last one."""
        n_best_lists = [segment.translations() for segment in self.segments.values()]
        translations = []
        for place in range(max(map(len, n_best_lists), default=1)):
            parts = [n_best[min(place, len(n_best) - 1)] for n_best in n_best_lists]
            joined = self._joined(place, aligns=True)
            translations.append(
                Translation(
                    text=joined.text,
                    score=sum((part.score for part in parts), 0.0),
                    log_prob=sum((part.log_prob for part in parts), 0.0),
                    tokens=[token for part in parts for token in part.tokens],
                    ids=[index for part in parts for index in part.ids],
                    token_log_probs=[value for part in parts for value in part.token_log_probs],
                    alignment=joined.alignment,
                )
            )
        return translations

    def _joined(self, place: int, aligns: bool) -> Joined:
        joined = self.line.join([self._output(sentence, place) for sentence in self.segments], aligns)
        self.is_untranslated |= joined.is_source and place == 0
        return joined

    def _output(self, sentence: Sentence, place: int) -> Output:
        segment = self.segments[sentence]
        text = segment.text_of(place)[segment.prefix_length :]
        return Output(text, partial(self._attention, segment, place), segment.terms)

    def _attention(self, segment: Segment, place: int) -> list[int]:
        """Returns the attention of the text after the prefix, to the source after any language code."""
        code_length = len(self.line.language_code)
        return [max(0, index - code_length) for index in segment.attention(place)[segment.prefix_length :]]

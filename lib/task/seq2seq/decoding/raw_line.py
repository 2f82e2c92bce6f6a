"""Connects the text handling of a line with the segments that an engine translates for it."""

from collections.abc import Sequence
from functools import partial

from ..text.line import Joined, Line
from ..text.masking import Sentence
from ..text.restoring import Draft, Output, swaps_arguments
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

    def next_tries(self, sentence: Sentence) -> list[Sentence]:
        """Returns what must be translated next in the place of a sentence, which is nothing if its translation serves.

        A span that the model has lost is shown in its next form. If the model swaps arguments, the sentence is cut.
        """
        has_other_forms = any(len(mark.forms) > 1 for mark in sentence.marks)
        if has_other_forms and sentence.try_other_forms(Draft(sentence, self._output(sentence, 0)).spoilt_marks()):
            return [sentence]
        if sentence.prefix or not self._swaps_arguments(sentence, 0):  # A prefix cannot be cut.
            return []
        fragments = self.line.cut_at_arguments(sentence)
        self.segments |= dict.fromkeys(fragments, self.segments.pop(sentence))  # Their tries take its seeds.
        return fragments

    def best_text(self) -> str:
        """Returns the best translation."""
        return self._joined([0] * len(self.segments), aligns=False).text

    def translations(self) -> list[Translation]:
        """Returns the n-best list. A sentence with fewer translations than another repeats its last one."""
        sentences = self.line.sentences
        n_best_lists = [self.segments[sentence].translations() for sentence in sentences]
        usable = [self._usable_places(sentence, len(n_best)) for sentence, n_best in zip(sentences, n_best_lists)]
        translations = []
        for rank in range(max(map(len, usable), default=1)):
            places = [own[min(rank, len(own) - 1)] for own in usable]
            parts = [n_best[place] for n_best, place in zip(n_best_lists, places)]
            joined = self._joined(places, aligns=True)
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

    def _usable_places(self, sentence: Sentence, count: int) -> list[int]:
        """Returns the places in a sentence's n-best list of the best translation, and of others that swap nothing."""
        return [0, *(place for place in range(1, count) if not self._swaps_arguments(sentence, place))]

    def _swaps_arguments(self, sentence: Sentence, place: int) -> bool:
        return bool(sentence.arguments) and swaps_arguments(sentence, self._output(sentence, place))

    def _joined(self, places: Sequence[int], aligns: bool) -> Joined:
        """Joins for each sentence the translation at that place in its n-best list."""
        joined = self.line.join(list(map(self._output, self.line.sentences, places)), aligns)
        self.is_untranslated |= joined.is_source and not any(places)
        return joined

    def _output(self, sentence: Sentence, place: int) -> Output:
        segment = self.segments[sentence]
        text = segment.text_of(place)[segment.prefix_length :]
        return Output(text, partial(self._attention, segment, place), segment.terms)

    def _attention(self, segment: Segment, place: int) -> list[int]:
        """Returns the attention of the text after the prefix, to the source after any language code."""
        code_length = len(self.line.language_code)
        return [max(0, index - code_length) for index in segment.attention(place)[segment.prefix_length :]]

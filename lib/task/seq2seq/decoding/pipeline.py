"""Text in, text out: prepares lines for a model, hands them to an engine as jobs, and rejoins its answers."""

from collections.abc import Sequence
from copy import copy
from itertools import zip_longest

from ....console import log
from ..spec import TranslationSpec
from ..text.line import Line
from ..text.masking import Reader, Sentence
from .glossary import Glossary
from .jobs import Engine
from .pieces import LineSplitter
from .raw_line import RawLine
from .segment import Segment, Translation

__all__ = ["Translation", "TranslationPipeline"]

UNNUMBERED = 0  # This is the `first_line` of texts that are not a file's lines. Warnings then quote them.
_LISTED_LINES = 3  # A warning names at most this many lines.
_QUOTED_CHARS = 20


class TranslationPipeline:
    """Does all the work on text around an engine: sentences, protected spans, encoding, prefixes, terms and decoding.

    Its lines have been through `tidy`, and a blank one stays blank. Messages number them from `first_line`.
    All ranks make the same calls.
    """

    def __init__(
        self,
        engine: Engine,
        spec: TranslationSpec,
        glossary: Glossary | None = None,
        tag: str = "",
        name: str = "the input",
        as_is: bool | None = None,
    ) -> None:
        """Translations that the length limit cuts are reported, if the text has a `name`.

        With `as_is`, each line reaches the model unchanged. That is the default for word and char vocabularies.
        """
        self.name = name
        self.engine = engine
        self.spec = spec
        self.glossary = glossary
        self.source_fields = spec.text_fields_for(tag)[:-1]
        self.splitter = LineSplitter(spec.source, spec.typical_length)
        if as_is is None:
            as_is = not spec.takes_raw_text
        self._reader = None if as_is else Reader(spec.habits, spec.source, self.splitter.piece_length)
        self.jobs_done = 0
        self.tokens_made = 0

    def translate(self, lines: Sequence[str], prefixes: Sequence[str] = (), first_line: int = 1) -> list[str]:
        """Returns the text of each line's best translation."""
        searched = self._search(lines, prefixes, first_line)
        texts = [line.best_text() for line in searched]
        self._warn(lines, searched, first_line)
        return texts

    def search(
        self, lines: Sequence[str], prefixes: Sequence[str] = (), first_line: int = 1
    ) -> list[list[Translation]]:
        """Returns each line's n-best list, with scores and alignments."""
        searched = self._search(lines, prefixes, first_line)
        n_best_lists = [line.translations() for line in searched]
        self._warn(lines, searched, first_line)
        return n_best_lists

    def with_n_best(self, n_best: int) -> TranslationPipeline:
        """Returns a pipeline for the same model whose n-best lists have up to that many translations."""
        pipeline = copy(self)
        pipeline.engine = self.engine.with_n_best(n_best)
        return pipeline

    def warm_up(self, lines: Sequence[str]) -> None:
        """Has the engine build what these lines need, and leaves later samples as they would have been."""
        jobs_done = self.jobs_done
        # Lines with terms and lines without have a search each, so one line of each kind is enough.
        line_by_kind = {bool(self.glossary and self.glossary.find(line)): line for line in lines if line}
        self._search(list(line_by_kind.values()), prefixes=(), first_line=1)
        self.jobs_done = jobs_done

    def _warn(self, texts: Sequence[str], lines: Sequence[Segment | RawLine], first_line: int) -> None:
        cut = [index for index, line in enumerate(lines) if line.is_cut]
        if cut and self.name:
            named = _named(cut, texts, first_line)
            advice = "raise max-len, unless the model repeats itself for want of training"
            log.warning("In %s, the length limit cut the translation of %s; %s", self.name, named, advice)
        copied = [index for index, line in enumerate(lines) if isinstance(line, RawLine) and line.is_untranslated]
        if copied and self.name:
            named = _named(copied, texts, first_line)
            log.warning("In %s, the markup could be kept only by leaving %s untranslated", self.name, named)

    def _search(self, texts: Sequence[str], prefixes: Sequence[str], first_line: int) -> Sequence[Segment | RawLine]:
        """Returns the lines with their search results."""
        if self._reader:
            pairs = zip_longest(texts, prefixes, fillvalue="")
            lines = [RawLine(Line(text, prefix, self._reader)) for text, prefix in pairs]
            self._search_sentences(lines)
            return lines
        segments = self._encode(texts, first_line)
        for segment, prefix in zip(segments, prefixes):
            segment.add_prefix(prefix)
        if self.glossary:
            for segment in segments:
                segment.add_terms(self.glossary.find(segment.text))
        self._give_seeds(segments)
        self._run(segments)
        return segments

    def _search_sentences(self, lines: Sequence[RawLine]) -> None:
        """Translates all the lines' sentences at once, and then again those whose translations do not serve."""
        pending = [(line, sentence) for line in lines for sentence in line.line.sentences]
        while pending:
            segments = self._encode([line.line.language_code + sentence.shown() for line, sentence in pending], 1)
            for (line, sentence), segment in zip(pending, segments):
                self._guide(segment, sentence)
                if earlier := line.segments.get(sentence):
                    # A second try takes no new seeds, or samples would depend on how the lines fall into calls.
                    for seed, job in enumerate(segment.jobs, earlier.jobs[0].seed):
                        job.seed = seed
                else:
                    self._give_seeds([segment])
                line.segments[sentence] = segment
            self._run(segments)
            pending = [(line, sentence) for line, tried in pending for sentence in line.next_tries(tried)]

    def _guide(self, segment: Segment, sentence: Sentence) -> None:
        """Gives a sentence's jobs their prefix and terms. Shown tags must not part the words of a term."""
        if sentence.prefix:
            segment.add_prefix(sentence.shown_prefix())
        if self.glossary:
            segment.add_terms(self.glossary.find(sentence.without_tags(segment.text)))
        for job in segment.jobs:
            job.needs_focus = bool(sentence.marks)

    def _give_seeds(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            for job in segment.jobs:
                job.seed = self.jobs_done
                self.jobs_done += 1

    def _run(self, segments: Sequence[Segment]) -> None:
        """Has the engine search all the segments' jobs at once, and hands each segment its results."""
        n_best_lists = self.engine.search([job for segment in segments for job in segment.jobs])
        self.tokens_made += sum(len(hypotheses[0].ids) for hypotheses in n_best_lists)
        remaining = iter(n_best_lists)
        for segment in segments:
            segment.n_best_lists = [next(remaining) for _ in segment.jobs]

    def _encode(self, texts: Sequence[str], first_line: int) -> list[Segment]:
        """Splits any factors off the words, turns each field into ids, and cuts the long lines."""
        field_texts = [field.text(texts, "the input", first_line) for field in self.source_fields]
        field_ids = [field.voc.encode(lines).tolist() for field, lines in zip(self.source_fields, field_texts)]
        tags = [field.tag for field in self.source_fields]
        return [
            Segment(words, ids, tags, self.spec, self.splitter) for words, ids in zip(field_texts[0], zip(*field_ids))
        ]


def _named(indices: Sequence[int], texts: Sequence[str], first_line: int) -> str:
    """Names the first of those texts for a warning, and counts the others."""
    if first_line == UNNUMBERED:
        names = [repr(texts[indices[0]][:_QUOTED_CHARS] + "…")]
    else:
        names = [str(first_line + index) for index in indices[:_LISTED_LINES]]
        names[0] = f"{'lines' if len(indices) > 1 else 'line'} {names[0]}"
    return ", ".join(names) + (f" and {len(indices) - len(names)} more" if len(indices) > len(names) else "")

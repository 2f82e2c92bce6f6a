"""Text in, text out: cuts long lines, hands the pieces to an engine and rejoins its answers."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from ....console import log
from ....data.voc import EOS, SPECIALS, UNK
from ..spec import TranslationSpec
from .glossary import Glossary
from .jobs import Engine, Hypothesis, Job
from .pieces import LineSplitter

_LISTED_LINES = 5


@dataclass(frozen=True)
class Translation:
    """One translation of a line. For a line that was cut into pieces, lists are joined and scores are added."""

    text: str
    score: float  # What the search ranks by: `log_prob` after the length and coverage penalties.
    log_prob: float  # The sum of `token_log_probs`.
    tokens: list[str]  # As the model emitted them, with _EOS_ unless the length limit came first.
    ids: list[int]
    token_log_probs: list[float]  # Natural logarithms.
    alignment: list[tuple[int, int]]  # (source word, word of `text`); words lie between spaces and count from 0.


class _Line:
    """A source line and the jobs made of it."""

    def __init__(
        self,
        text: str,
        fields: Sequence[list[int]],
        tags: Sequence[Sequence[int]],
        spec: TranslationSpec,
        splitter: LineSplitter,
    ) -> None:
        """`fields` are the ids of the words and of each factor, with EOS. Every piece starts with their `tags`."""
        self.text, self.ids, self.spec = text, fields[0][:-1], spec
        self.cuts = splitter.cuts(self.ids) if text.strip() else [0]
        pieces = (
            [[*tag, *ids[start:end], EOS] for tag, ids in zip(tags, fields)] for start, end in pairwise(self.cuts)
        )
        self.jobs = [Job(source, factors, len(tags[0])) for source, *factors in pieces]
        self.found: list[list[Hypothesis]] = []

    @cached_property
    def tokens(self) -> list[str]:
        return self.spec.source.split(self.text)

    def piece(self, number: int) -> tuple[list[int], list[str]]:
        """Its ids, and the text of the unknown ones."""
        places = range(self.cuts[number], self.cuts[number + 1])
        return self.ids[places.start : places.stop], [self.tokens[place] for place in places if self.ids[place] == UNK]

    def add_terms(self, glossary: Glossary) -> None:
        if terms := glossary.find(self.text):
            lengths = (len(self.spec.source.decode(*self.piece(number))) + 1 for number in range(len(self.jobs) - 1))
            ends = list(accumulate(lengths))
            for number, term in dict.fromkeys((bisect_right(ends, start), term) for start, term in terms):
                self.jobs[number].terms.append(self.encode_target(term, self.jobs[number]))

    def encode_target(self, text: str, job: Job) -> list[int]:
        """A token that the vocabulary lacks gets an id past its end, so that it comes back as it was given."""
        voc = self.spec.target
        ids = voc.encode([text]).ids[:-1].tolist()
        for place, token in enumerate(voc.split(text) if UNK in ids else ()):
            if ids[place] == UNK:
                job.spare += [token] * (token not in job.spare)
                ids[place] = len(voc) + job.spare.index(token)
        return ids

    def output(self, number: int, found: Hypothesis) -> tuple[list[int], list[str]]:
        """The ids of a piece's translation as the model knows them, and the text of the unknown ones."""
        size, unknown = len(self.spec.target), []
        for place, index in enumerate(found.ids):
            if index >= size:
                unknown.append(self.jobs[number].spare[index - size])
            elif index == UNK:
                copies = self.spec.hp.replace and self.ids
                unknown.append(self.tokens[self.cuts[number] + found.focus[place]] if copies else SPECIALS[UNK])
        return [index if index < size else UNK for index in found.ids], unknown

    def best_text(self) -> str:
        return " ".join(self.spec.target.decode(*self.output(n, found[0])) for n, found in enumerate(self.found))

    @cached_property
    def source_words(self) -> list[int]:
        """The word that each source token belongs to."""
        voc, words = self.spec.source, list[int]()
        for number, cut in enumerate(self.cuts[:-1]):
            first = words[-1] + voc.is_word_boundary(self.ids[cut - 1], self.ids[cut]) if cut else 0
            words += [first + word for word in voc.word_numbers(*self.piece(number))]
        return words

    def translation(self, rank: int) -> Translation:
        voc, texts, ids, links, first = self.spec.target, [], [], set(), 0
        chosen = [found[min(rank, len(found) - 1)] for found in self.found]
        for number, found in enumerate(chosen):
            own, unknown = self.output(number, found)
            for index, place, word in zip(own, found.focus, voc.word_numbers(own, unknown)):
                if self.ids and not voc.blank[index]:
                    links.add((self.source_words[self.cuts[number] + place], first + word))
            texts.append(voc.decode(own, unknown))
            first += texts[-1].count(" ") + 1
            ids += own
        return Translation(
            text=" ".join(texts),
            score=sum((found.score for found in chosen), 0.0),
            log_prob=sum((found.log_prob for found in chosen), 0.0),
            tokens=[voc.tokens[index] for index in ids],
            ids=ids,
            token_log_probs=[value for found in chosen for value in found.token_log_probs],
            alignment=sorted(links),
        )


class TranslationPipeline:
    """Takes tidy lines. A blank line stays blank. Errors count lines from `first`. All ranks make the same calls."""

    def __init__(
        self,
        engine: Engine,
        spec: TranslationSpec,
        glossary: Glossary | None = None,
        tag: str = "",
        name: str = "the input",
    ) -> None:
        """Translations that the length limit cuts are reported, if the text has a `name`."""
        self.name = name
        self.engine, self.spec, self.glossary = engine, spec, glossary
        self.text_fields = spec.text_fields_for(tag)[:-1]
        self.splitter = LineSplitter(spec.source, spec.typical_length)
        self.jobs_done = self.tokens_made = 0

    def translate(self, lines: Sequence[str], prefixes: Sequence[str] = (), first: int = 1) -> list[str]:
        searched = self._search(lines, prefixes, first)
        self._report_cuts(searched, first)
        return [line.best_text() for line in searched]

    def search(self, lines: Sequence[str], prefixes: Sequence[str] = (), first: int = 1) -> list[list[Translation]]:
        searched = self._search(lines, prefixes, first)
        self._report_cuts(searched, first)
        return [list(map(line.translation, range(max(map(len, line.found), default=1)))) for line in searched]

    def warm_up(self, lines: Sequence[str]) -> None:
        """Has the engine build what these lines need, and leaves later samples as they would have been."""
        done, glossary = self.jobs_done, self.glossary
        self._search(list({bool(glossary and glossary.find(line)): line for line in lines if line}.values()), (), 1)
        self.jobs_done = done

    def _report_cuts(self, lines: Sequence[_Line], first: int) -> None:
        cut = [number for number, line in enumerate(lines, first) if any(found[0].is_cut for found in line.found)]
        if cut and self.name:
            more = f" and {len(cut) - _LISTED_LINES} more" if len(cut) > _LISTED_LINES else ""
            log.warning(
                "In %s, the length limit cut the translation of line %s%s; unless it repeats itself, raise max-len",
                self.name,
                ", ".join(map(str, cut[:_LISTED_LINES])),
                more,
            )

    def _search(self, texts: Sequence[str], prefixes: Sequence[str], first: int) -> list[_Line]:
        fields = [text_field.text(texts, "the input", first) for text_field in self.text_fields]
        encoded = zip(*(text_field.voc.encode(field).tolist() for text_field, field in zip(self.text_fields, fields)))
        tags = [text_field.tag for text_field in self.text_fields]
        lines = [_Line(text, ids, tags, self.spec, self.splitter) for text, ids in zip(fields[0], encoded)]
        for line, prefix in zip(lines, prefixes):
            if prefix and line.jobs:
                line.jobs[0].prefix = line.encode_target(prefix, line.jobs[0])
        if self.glossary:
            for line in lines:
                line.add_terms(self.glossary)
        jobs = [job for line in lines for job in line.jobs]
        for key, job in enumerate(jobs, self.jobs_done):
            job.key = key
        results = self.engine.search(jobs)
        self.jobs_done += len(jobs)
        self.tokens_made += sum(len(found[0].ids) for found in results)
        rest = iter(results)
        for line in lines:
            line.found = [next(rest) for _ in line.jobs]
        return lines

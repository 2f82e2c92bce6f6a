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

_LISTED_LINES = 5  # A warning names at most this many lines.


@dataclass(frozen=True)
class Translation:
    """One translation of a line. For a line that was cut into pieces, lists are joined and scores are added."""

    text: str
    score: float  # The search ranks by this: `log_prob` after the length and coverage penalties.
    log_prob: float  # This is the sum of `token_log_probs`.
    tokens: list[str]  # They are as the model emitted them, with _EOS_ unless the length limit came first.
    ids: list[int]
    token_log_probs: list[float]  # These are natural logarithms.
    alignment: list[tuple[int, int]]  # (source word, word of `text`); words lie between spaces and count from 0.


class _Line:
    """A source line, with a job for each of its pieces and, after the search, each job's hypotheses.

    Most lines are one piece, and a blank line has none. Piece `n` is `ids[cuts[n] : cuts[n + 1]]`.
    """

    def __init__(
        self,
        text: str,
        fields: Sequence[list[int]],
        tags: Sequence[Sequence[int]],
        spec: TranslationSpec,
        splitter: LineSplitter,
    ) -> None:
        """`fields` are the ids of the words and of each factor, with EOS. Every piece starts with their `tags`."""
        self.text = text
        self.ids = fields[0][:-1]
        self.spec = spec
        self.cuts = splitter.cuts(self.ids) if text.strip() else [0]
        self.jobs: list[Job] = []
        for start, end in pairwise(self.cuts):
            source, *factors = ([*tag, *ids[start:end], EOS] for tag, ids in zip(tags, fields))
            self.jobs.append(Job(source, factors, tag_length=len(tags[0])))
        self.n_best_lists: list[list[Hypothesis]] = []

    def add_prefix(self, prefix: str) -> None:
        """Makes the translation of the first piece start with `prefix`."""
        if prefix and self.jobs:
            self.jobs[0].prefix = self._encode_target(prefix, self.jobs[0])

    def add_terms(self, glossary: Glossary) -> None:
        """Gives each piece's job the target terms of the source terms that start in it, each once."""
        matches = glossary.find(self.text)
        if not matches:
            return
        # The glossary counts characters, and a space follows each piece.
        lengths = (len(self.spec.source.decode(*self._source_of(piece))) + 1 for piece in range(len(self.jobs) - 1))
        piece_ends = list(accumulate(lengths))
        for piece, term in dict.fromkeys((bisect_right(piece_ends, start), term) for start, term in matches):
            job = self.jobs[piece]
            job.terms.append(self._encode_target(term, job))

    @property
    def is_cut(self) -> bool:
        """Whether the length limit cut the best translation of any piece."""
        return any(hypotheses[0].is_cut for hypotheses in self.n_best_lists)

    def best_text(self) -> str:
        """Returns the best translation of each piece as text, joined by spaces."""
        outputs = (self._target_of(piece, hypotheses[0]) for piece, hypotheses in enumerate(self.n_best_lists))
        return " ".join(self.spec.target.decode(ids, unknown_texts) for ids, unknown_texts in outputs)

    def translations(self) -> list[Translation]:
        """Returns the line's n-best list. A piece with fewer hypotheses than another repeats its last one."""
        count = max(map(len, self.n_best_lists), default=1)
        return [
            self._joined([hypotheses[min(place, len(hypotheses) - 1)] for hypotheses in self.n_best_lists])
            for place in range(count)
        ]

    def _joined(self, hypotheses: Sequence[Hypothesis]) -> Translation:
        """Joins one hypothesis for each piece into a translation of the line."""
        voc = self.spec.target
        texts = []
        ids = []
        links = set()
        words_before = 0
        for piece, hypothesis in enumerate(hypotheses):
            piece_ids, unknown_texts = self._target_of(piece, hypothesis)
            for index, focus, word in zip(piece_ids, hypothesis.focus, voc.word_numbers(piece_ids, unknown_texts)):
                if self.ids and not voc.blank[index]:
                    links.add((self._source_word_numbers[self.cuts[piece] + focus], words_before + word))
            texts.append(voc.decode(piece_ids, unknown_texts))
            words_before += texts[-1].count(" ") + 1
            ids += piece_ids
        return Translation(
            text=" ".join(texts),
            score=sum((hypothesis.score for hypothesis in hypotheses), 0.0),
            log_prob=sum((hypothesis.log_prob for hypothesis in hypotheses), 0.0),
            tokens=[voc.tokens[index] for index in ids],
            ids=ids,
            token_log_probs=[value for hypothesis in hypotheses for value in hypothesis.token_log_probs],
            alignment=sorted(links),
        )

    def _encode_target(self, text: str, job: Job) -> list[int]:
        """Returns the ids of `text`, without EOS.

        A token that the vocabulary lacks gets an id past its end, so that it comes back as it was given.
        """
        voc = self.spec.target
        ids = voc.encode([text]).ids[:-1].tolist()
        if UNK not in ids:
            return ids
        for place, token in enumerate(voc.split(text)):
            if ids[place] == UNK:
                if token not in job.extra_tokens:
                    job.extra_tokens.append(token)
                ids[place] = len(voc) + job.extra_tokens.index(token)
        return ids

    def _source_of(self, piece: int) -> tuple[list[int], list[str]]:
        """Returns a piece's source ids, and the text of each unknown one."""
        start, end = self.cuts[piece : piece + 2]
        unknown_texts = [self._source_tokens[place] for place in range(start, end) if self.ids[place] == UNK]
        return self.ids[start:end], unknown_texts

    def _target_of(self, piece: int, hypothesis: Hypothesis) -> tuple[list[int], list[str]]:
        """Returns the ids of a piece's translation as the model knows them, and the text of each unknown one.

        With hp `replace`, that text is the source token that the model attended to most.
        """
        voc_size = len(self.spec.target)
        unknown_texts = []
        for place, index in enumerate(hypothesis.ids):
            if index >= voc_size:
                unknown_texts.append(self.jobs[piece].extra_tokens[index - voc_size])
            elif index == UNK and self.spec.hp.replace and self.ids:
                unknown_texts.append(self._source_tokens[self.cuts[piece] + hypothesis.focus[place]])
            elif index == UNK:
                unknown_texts.append(SPECIALS[UNK])
        return [index if index < voc_size else UNK for index in hypothesis.ids], unknown_texts

    @cached_property
    def _source_tokens(self) -> list[str]:
        return self.spec.source.split(self.text)

    @cached_property
    def _source_word_numbers(self) -> list[int]:
        """The number of the word that each source token belongs to."""
        voc = self.spec.source
        numbers: list[int] = []
        for piece, cut in enumerate(self.cuts[:-1]):
            # A cut may lie inside a word, which then goes on in this piece.
            first = numbers[-1] + voc.is_word_boundary(self.ids[cut - 1], self.ids[cut]) if cut else 0
            numbers += [first + number for number in voc.word_numbers(*self._source_of(piece))]
        return numbers


class TranslationPipeline:
    """Does all the work on text around an engine: encoding, cutting, prefixes, glossary terms and decoding.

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
    ) -> None:
        """Translations that the length limit cuts are reported, if the text has a `name`."""
        self.name = name
        self.engine = engine
        self.spec = spec
        self.glossary = glossary
        self.source_fields = spec.text_fields_for(tag)[:-1]
        self.splitter = LineSplitter(spec.source, spec.typical_length)
        self.jobs_done = 0
        self.tokens_made = 0

    def translate(self, lines: Sequence[str], prefixes: Sequence[str] = (), first_line: int = 1) -> list[str]:
        """Returns the text of each line's best translation."""
        searched = self._search(lines, prefixes, first_line)
        self._warn_of_length_limit(searched, first_line)
        return [line.best_text() for line in searched]

    def search(
        self, lines: Sequence[str], prefixes: Sequence[str] = (), first_line: int = 1
    ) -> list[list[Translation]]:
        """Returns each line's n-best list, with scores and alignments."""
        searched = self._search(lines, prefixes, first_line)
        self._warn_of_length_limit(searched, first_line)
        return [line.translations() for line in searched]

    def warm_up(self, lines: Sequence[str]) -> None:
        """Has the engine build what these lines need, and leaves later samples as they would have been."""
        jobs_done = self.jobs_done
        # Lines with terms and lines without have a search each, so one line of each kind is enough.
        line_by_kind = {bool(self.glossary and self.glossary.find(line)): line for line in lines if line}
        self._search(list(line_by_kind.values()), prefixes=(), first_line=1)
        self.jobs_done = jobs_done

    def _warn_of_length_limit(self, lines: Sequence[_Line], first_line: int) -> None:
        cut = [number for number, line in enumerate(lines, first_line) if line.is_cut]
        if cut and self.name:
            more = f" and {len(cut) - _LISTED_LINES} more" if len(cut) > _LISTED_LINES else ""
            log.warning(
                "In %s, the length limit cut the translation of line %s%s; unless it repeats itself, raise max-len",
                self.name,
                ", ".join(map(str, cut[:_LISTED_LINES])),
                more,
            )

    def _search(self, texts: Sequence[str], prefixes: Sequence[str], first_line: int) -> list[_Line]:
        """Makes the lines' jobs, has the engine search them all at once, and hands each line its results."""
        lines = self._encode(texts, first_line)
        for line, prefix in zip(lines, prefixes):
            line.add_prefix(prefix)
        if self.glossary:
            for line in lines:
                line.add_terms(self.glossary)
        jobs = [job for line in lines for job in line.jobs]
        for number, job in enumerate(jobs, self.jobs_done):
            job.seed = number
        n_best_lists = self.engine.search(jobs)
        self.jobs_done += len(jobs)
        self.tokens_made += sum(len(hypotheses[0].ids) for hypotheses in n_best_lists)
        remaining = iter(n_best_lists)
        for line in lines:
            line.n_best_lists = [next(remaining) for _ in line.jobs]
        return lines

    def _encode(self, texts: Sequence[str], first_line: int) -> list[_Line]:
        """Splits any factors off the words, turns each field into ids, and cuts the long lines."""
        field_texts = [field.text(texts, "the input", first_line) for field in self.source_fields]
        field_ids = [field.voc.encode(lines).tolist() for field, lines in zip(self.source_fields, field_texts)]
        tags = [field.tag for field in self.source_fields]
        return [
            _Line(words, ids, tags, self.spec, self.splitter) for words, ids in zip(field_texts[0], zip(*field_ids))
        ]

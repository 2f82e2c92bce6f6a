"""Encodes one text as jobs for an engine, and decodes the engine's answers."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise, repeat

from ....data.voc import EOS, SPECIALS, UNK, Voc
from ..spec import TranslationSpec
from .jobs import Hypothesis, Job
from .pieces import LineSplitter


@dataclass(frozen=True)
class Translation:
    """One translation of a line. For a line of several sentences or pieces, lists are joined and scores are added."""

    text: str
    score: float  # The search ranks by this: `log_prob` after the length and coverage penalties.
    log_prob: float  # This is the sum of `token_log_probs`.
    tokens: list[str]  # They are as the model emitted them, with _EOS_ unless the length limit came first.
    ids: list[int]
    token_log_probs: list[float]  # These are natural logarithms.
    alignment: list[tuple[int, int]]  # (source word, word of `text`); words lie between spaces and count from 0.


class Segment:
    """The text that a model reads, with a job for each of its pieces and, after the search, each job's hypotheses.

    Most are one piece, and a blank one has none. Piece `n` is `ids[cuts[n] : cuts[n + 1]]`.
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
        self.terms: list[str] = []

    def add_prefix(self, prefix: str) -> None:
        """Makes the translation of the first piece start with `prefix`."""
        if prefix and self.jobs:
            self.jobs[0].prefix = self._encode_target(prefix, self.jobs[0])

    def add_terms(self, matches: Sequence[tuple[int, str]]) -> None:
        """Gives each piece's job the target terms that `Glossary.find` has found in it, each once."""
        if not matches:
            return
        self.terms = list(dict.fromkeys(term for _, term in matches))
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
        return self.text_of(0)

    def text_of(self, place: int) -> str:
        """Returns the text of the translation at that place in the n-best list."""
        outputs = (self._target_of(piece, hypothesis) for piece, hypothesis in enumerate(self.hypotheses(place)))
        return " ".join(self.spec.target.decode(ids, unknown_texts) for ids, unknown_texts in outputs)

    def hypotheses(self, place: int) -> list[Hypothesis]:
        """Returns each piece's hypothesis at that place in its list, or its last one if it has fewer."""
        return [hypotheses[min(place, len(hypotheses) - 1)] for hypotheses in self.n_best_lists]

    def translations(self) -> list[Translation]:
        """Returns the n-best list."""
        count = max(map(len, self.n_best_lists), default=1)
        return [self._joined(self.hypotheses(place)) for place in range(count)]

    @property
    def prefix_length(self) -> int:
        """The number of characters that the prefix takes in a translation's text."""
        if not self.jobs[0].prefix:
            return 0
        hypothesis = self.n_best_lists[0][0]
        return len(self.spec.target.decode(*self._target_of(0, hypothesis._replace(ids=self.jobs[0].prefix))))

    def attention(self, place: int) -> list[int]:
        """Returns for each character of `text_of(place)` the character of the source that it attended to most."""
        voc = self.spec.source
        attended: list[int] = []
        piece_start = 0
        for piece, hypothesis in enumerate(self.hypotheses(place)):
            source_ends = _token_ends(voc, *self._source_of(piece)) or [0]
            start = len(attended)
            target_ends = _token_ends(self.spec.target, *self._target_of(piece, hypothesis))
            for end, focus in zip(target_ends, chain(hypothesis.focus, repeat(0))):
                attended += [piece_start + max(0, source_ends[focus] - 1)] * (start + end - len(attended))
            cut = self.cuts[piece + 1]
            is_at_space = cut < len(self.ids) and voc.is_word_boundary(self.ids[cut - 1], self.ids[cut])
            piece_start += source_ends[-1] + is_at_space
            attended.append(piece_start)  # This is for the space between two pieces.
        return attended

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


def _token_ends(voc: Voc, ids: Sequence[int], unknown_texts: Sequence[str]) -> list[int]:
    """Returns where each token ends in the decoded text. The first bytes of a character end no later than it does."""
    ends = [len(voc.decode(ids[: place + 1], unknown_texts)) for place in range(len(ids))]
    return list(accumulate(reversed(ends), min))[::-1]

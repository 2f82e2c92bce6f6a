"""Defines the vocabularies, which turn text into ids and back, and reads and writes their files."""

import base64
import io
import json
import pickle
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from ..atomic import write_text
from ..errors import UsageError
from ..files import compression_of, fingerprint, read_small
from .ragged import Array, Ragged
from .stand_ins import STAND_INS
from .text import tidy

BOS, EOS, UNK = 0, 1, 2
SPECIALS = ("_BOS_", "_EOS_", "_UNK_")
FORMAT_VERSION = 1
BACKTICK = "`"  # The original's joiner starts the following piece; any other ends the piece before.
_MAX_FILE_BYTES = 256 << 20
_SPACE_MARK = "\u2581"
_LANGUAGE_CODE = re.compile(">>.*?<<")


class Voc:
    """A vocabulary of words between spaces, or of single characters, and the base of the other kinds.

    Text that spells a special token is ordinary text. The `joiner`, such as @@, marks words that are subwords already.
    """

    def __init__(self, kind: str, words: Sequence[str], joiner: str = "") -> None:
        self.kind = kind
        self.joiner = joiner
        self.tokens = [*SPECIALS, *words]

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _ids(self) -> dict[str, int]:
        """The id of each token, composed as text is. Where that makes two alike, the more frequent wins."""
        indices = reversed(range(len(SPECIALS), len(self)))
        return {unicodedata.normalize("NFC", self.tokens[index]): index for index in indices}

    def split(self, line: str) -> list[str]:
        """Returns the tokens of a tidy line, as text."""
        if self.kind == "char":
            return list(line)
        return line.split(" ") if line else []

    def encode(self, lines: Sequence[str]) -> Ragged:
        """Returns the ids of tidy lines, each ending in EOS."""
        lookup = self._ids.get
        return Ragged.of([[*map(lookup, self.split(line), repeat(UNK)), EOS] for line in lines])

    def ids_of(self, other: Voc) -> Array:
        """Returns for each of `other`'s ids ours for the same token, or UNK, as [len(other)]."""
        words = (unicodedata.normalize("NFC", token) for token in other.tokens[len(SPECIALS) :])
        return np.array([BOS, EOS, UNK, *map(self._ids.get, words, repeat(UNK))], np.int32)

    def decode(self, ids: Sequence[int], unknown: Sequence[str] | None = None) -> str:
        """Returns the text of `ids`, without BOS and EOS. `unknown` gives the text of the UNK tokens, in order."""
        stand_ins = iter(unknown) if unknown else repeat(SPECIALS[UNK])
        return self._join([next(stand_ins) if index == UNK else self.tokens[index] for index in ids if index > EOS])

    def _join(self, tokens: list[str]) -> str:
        return tidy("".join(tokens)) if self.kind == "char" else self.rejoin(" ".join(tokens))

    def word_numbers(self, ids: Sequence[int], unknown: Sequence[str] | None = None) -> list[int]:
        """Returns for each token the number, from 0, of the word of the decoded text in which it ends."""
        return [self.decode(ids[: place + 1], unknown).count(" ") for place in range(len(ids))]

    def rejoin(self, line: str) -> str:
        """Undoes the subword splitting that the text came with."""
        if self.joiner == BACKTICK:
            return line.replace(f" {BACKTICK}", "")
        return tidy(f"{line} ".replace(f"{self.joiner} ", "")) if self.joiner else line

    def is_word_boundary(self, before: int, after: int) -> bool:
        """Tells whether a word ends between two neighbouring tokens, which are given as ids."""
        if self.kind == "char":
            return self.tokens[after] == " "
        return " " in self.rejoin(f"{self.tokens[before]} {self.tokens[after]}")

    @cached_property
    def blank(self) -> Array:
        """A mask [len(self)] of the ids that decode to no visible text."""
        return np.array([not self.decode([index]).strip() for index in range(len(self))])

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the vocabulary's contents."""
        return fingerprint([self.kind, self.joiner, self.tokens])

    def save(self, path: str | Path) -> None:
        """Writes the vocabulary as the JSON that `load_voc` reads."""
        head = {"format": "tickmt vocabulary", "version": FORMAT_VERSION, "type": self.kind}
        write_text(path, json.dumps(head | self._contents(), indent=0, ensure_ascii=False) + "\n")

    def _contents(self) -> dict[str, Any]:
        return {"joiner": self.joiner, "words": self.tokens[len(SPECIALS) :]}


class SubwordVoc(Voc):
    """A SentencePiece model with byte fallback: any text comes back unchanged."""

    def __init__(self, kind: str, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        super().__init__(kind, self._pieces.id_to_piece(list(range(len(SPECIALS), len(self._pieces)))))

    def encode(self, lines: Sequence[str]) -> Ragged:
        """Returns the subword ids of tidy lines, each ending in EOS."""
        # SentencePiece takes its own mark for a space. One in the text goes in as LF, and comes out as bytes.
        texts = [line.replace(_SPACE_MARK, "\n") for line in lines]
        if len(texts) == 1:  # For a list it starts a thread, which takes longer than encoding a sentence.
            sentences = [self._pieces.encode(texts[0], add_eos=True)]
        else:
            sentences = self._pieces.encode(texts, add_eos=True, num_threads=1)
        stand_in, *mark = (self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in f"\n{_SPACE_MARK}".encode())
        for index, line in enumerate(lines):
            if _SPACE_MARK in line:
                sentences[index] = [new for old in sentences[index] for new in (mark if old == stand_in else [old])]
        return Ragged.of(sentences)

    def split(self, line: str) -> list[str]:
        """Returns the decoded text of each of the line's subwords."""
        return [self.decode([index]) for index in self.encode([line]).ids[:-1].tolist()]

    def is_word_boundary(self, before: int, after: int) -> bool:
        """Tells whether the subword `after` begins a word."""
        return self.tokens[after].startswith(_SPACE_MARK)

    def decode(self, ids: Sequence[int], unknown: Sequence[str] | None = None) -> str:
        """Returns the text of `ids`. Byte fallback leaves no token unknown, so `unknown` is not used."""
        return tidy(self._pieces.decode(list(ids)).replace("\n", " "))  # A byte piece can spell a line end.

    @cached_property
    def spellings(self) -> list[str]:
        """The text of each token, with its leading space. It is empty for special tokens and for bytes."""
        return [
            "" if index < len(SPECIALS) or self._pieces.is_byte(index) else token.replace(_SPACE_MARK, " ")
            for index, token in enumerate(self.tokens)
        ]

    @property
    def space_id(self) -> int:
        """The id of a space that is a token of its own."""
        return self._ids[_SPACE_MARK]

    @property
    def stand_in_ids(self) -> list[int]:
        """The id of each stand-in, or no ids if the vocabulary was made without them."""
        return [self._ids[char] for char in STAND_INS] if all(char in self._ids for char in STAND_INS) else []

    def _contents(self) -> dict[str, Any]:
        return {"sentencepiece": base64.b64encode(self.model).decode()}

    def __reduce__(self) -> Any:
        return SubwordVoc, (self.kind, self.model)


class MarianVoc(Voc):
    """An OPUS-MT vocabulary: SentencePiece cuts the text, and a separate list numbers the pieces.

    Our special tokens come first. `special_ids` are the places that they had in that list.
    """

    def __init__(self, model: bytes, words: Sequence[str], special_ids: Sequence[int]) -> None:
        super().__init__("marian", words)
        self.model = model
        self.special_ids = list(special_ids)
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)

    @property
    def original_ids(self) -> list[int]:
        """The id that the model's own tokenizer gives, for each of our ids."""
        return self.special_ids + [index for index in range(len(self)) if index not in self.special_ids]

    def split(self, line: str) -> list[str]:
        """Returns the line's pieces. A leading code such as >>fr<<, which picks the target language, stays whole."""
        if code := _LANGUAGE_CODE.match(line):
            return [code[0], *self._pieces.encode(line[code.end() :], out_type=str)]
        return self._pieces.encode(line, out_type=str)

    def _join(self, tokens: list[str]) -> str:
        return tidy(self._pieces.decode_pieces(tokens).replace(_SPACE_MARK, " ").replace("\n", " ")) if tokens else ""

    def is_word_boundary(self, before: int, after: int) -> bool:
        """Tells whether the piece `after` begins a word."""
        return self.tokens[after].startswith(_SPACE_MARK)

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the SentencePiece model and the list of pieces."""
        return fingerprint(self._contents())

    def _contents(self) -> dict[str, Any]:
        model = base64.b64encode(self.model).decode()
        return {"sentencepiece": model, "words": self.tokens[len(SPECIALS) :], "special_ids": self.special_ids}

    def __reduce__(self) -> Any:
        return MarianVoc, (self.model, self.tokens[len(SPECIALS) :], self.special_ids)


def load_voc(path: str | Path) -> Voc:
    """Opens a vocabulary of ours, or a pickled one of the original."""
    data = read_small(path, _MAX_FILE_BYTES)
    try:
        # Earlier releases wrote plain vocabularies under any name, and runs still name those files.
        if (compression := compression_of(path)) and not data.startswith((b"{", pickle.PROTO)):
            data = compression(io.BytesIO(data), "rb").read(_MAX_FILE_BYTES + 1)
            if len(data) > _MAX_FILE_BYTES:
                raise UsageError(f"{path} unpacks to more than the limit of {_MAX_FILE_BYTES >> 20} MiB")
        if data.startswith(pickle.PROTO):
            return _OriginalReader(io.BytesIO(data)).load().voc
        stored = json.loads(data)
        if stored["version"] > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a newer tickmt; upgrade to open it")
        if stored["type"] == "marian":
            return MarianVoc(base64.b64decode(stored["sentencepiece"]), stored["words"], stored["special_ids"])
        if "sentencepiece" in stored:
            return SubwordVoc(stored["type"], base64.b64decode(stored["sentencepiece"]))
        return Voc(stored["type"], list(map(str.__str__, stored["words"])), stored["joiner"])
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{path} is not a vocabulary ({error}); make one with nmt mkvoc") from None


class _OriginalVoc:
    """Stands in for the original's vocabulary class while its pickle is read."""

    def __setstate__(self, state: tuple[dict[str, int]]) -> None:
        words = {index: word for word, index in state[0].items() if index >= len(SPECIALS)}
        self.voc = Voc("word", [words[len(SPECIALS) + index] for index in range(len(words))], BACKTICK)


class _OriginalReader(pickle.Unpickler):
    """Reads a pickle that names the original's vocabulary class and no other, so that it can run no code."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) != ("lib.task.seq2seq.voc", "Voc"):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not allowed")
        return _OriginalVoc

"""The pieces of text and markup that every format is read into."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from ....data.languages import closeness, language_of_code, language_of_name, normalized
from ....errors import UsageError


class Role(Enum):
    """What a piece is to the sentence around it."""

    TEXT = auto()  # Only this is translated.
    GAP = auto()  # Spaces, bullets and the like. They are text within a segment, and stay as they are at its ends.
    WORD = auto()  # It is read as a word but never changes: a placeholder, an address or inline code.
    MARK = auto()  # It has a place among the words but is not one: an image, a comment or a footnote's number.
    SPACE = auto()  # It takes the place of the space between two particular words, as a no-break space does.
    BREAK = auto()  # It takes the place of whichever space is as far into the sentence: a line's or a cue's end.
    OPEN = auto()  # An inline tag, which the next CLOSE of the same name ends.
    CLOSE = auto()
    BOUNDARY = auto()  # No sentence goes on across it, and it never moves.


class Piece(NamedTuple):
    """A stretch of a file."""

    role: Role
    raw: str  # This is how the file spells it.
    text: str = ""  # This is what a reader sees of it.
    name: str = ""  # An OPEN and its CLOSE have the same one.
    is_ordered: bool = False  # Such pieces must not pass each other, as `%s` and `%d` must not.
    escape: Callable[[str], str] = str  # For TEXT, this spells a translation so that it cannot be taken for markup.

    @property
    def has_letters(self) -> bool:
        """Whether this is text with something to translate."""
        return self.role is Role.TEXT and any(map(str.isalpha, self.text))


class Document(NamedTuple):
    """A file as its pieces. `encode` turns its whole text, once translated, into bytes."""

    pieces: list[Piece]
    encode: Callable[[str], bytes]


def boundary(raw: str) -> Piece:
    """Returns a piece that stays where and as it is."""
    return Piece(Role.BOUNDARY, raw)


def raw_of(pieces: Iterable[Piece]) -> str:
    """Returns the pieces as they stand in the file."""
    return "".join(piece.raw for piece in pieces)


def damaged(path: str, line: int, reason: str) -> UsageError:
    """Returns the error for a file that cannot be translated. The `reason` goes on from "line 3,"."""
    return UsageError(f"{path}, line {line}, {reason}")


def check_language(declared: str, language: str, path: str, line: int) -> None:
    """Refuses a file whose `declared` target is another than the model's `language`. Regions and scripts may differ."""
    wanted = language_of_code(normalized(declared)) or language_of_name(declared)
    if wanted and language and not closeness(*(code.partition("-")[0] for code in (wanted, normalized(language)))):
        reason = f"asks for {wanted}, but the model translates into {language}; use another model, or mend the file"
        raise damaged(path, line, reason)

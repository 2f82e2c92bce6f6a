"""Turns listed words into hashes, by which they are recognised without being spelt out in an exported model."""

from ....files import fingerprint

_MARK = "#sha256-"


def concealed(text: str) -> str:
    """Returns the hash that stands for a text. A text that starts with such a hash stays as it is."""
    return text if text.startswith(_MARK) else _MARK + fingerprint(text)

"""Recognises languages by their codes and names, and tells whether two codes mean the same one."""

from typing import NamedTuple


class Languages(NamedTuple):
    """The codes of a source and a target language. One that is not known is empty."""

    source: str = ""
    target: str = ""

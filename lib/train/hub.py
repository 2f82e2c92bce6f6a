"""Fetches a model's files from the Hugging Face Hub, through its own client and into that client's cache."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..errors import UsageError, missing_extra

SCHEME = "hf://"
REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_ADDRESS = re.compile(rf"{SCHEME}(?P<repository>{REPOSITORY})(?:@(?P<revision>\w[\w./-]*))?")


def download(repository: str, patterns: list[str], revision: str | None = None) -> Path:
    """Fetches those of a repository's files that match the `patterns`, and returns their folder."""
    if not find_spec("huggingface_hub"):
        raise missing_extra("The Hugging Face client", "hub")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"downloading {repository} from Hugging Face failed: {reason}") from None


@cache
def folder_at(address: str, patterns: tuple[str, ...]) -> Path:
    """Returns the local copy of hf://OWNER/NAME[@REVISION].

    The Hub is asked once in a process, so that all of a model's files are of one revision.
    """
    if not (match := _ADDRESS.fullmatch(address)):
        raise UsageError(f"{address} is not of the form {SCHEME}OWNER/NAME or {SCHEME}OWNER/NAME@REVISION")
    return download(match["repository"], list(patterns), match["revision"])

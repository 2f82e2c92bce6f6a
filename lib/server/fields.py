"""Reads a request's parameters from its query string, and from a body that is JSON or a form."""

import json
import logging
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from python_multipart.multipart import Field, File, create_form_parser

from ..errors import UsageError
from .refusal import Refusal, too_large

MAX_TEXTS = 10_000
_MAX_FIELDS = MAX_TEXTS + 100
_SURROGATE = re.compile("[\ud800-\udfff]")
_MALFORMED = "the request is not valid {} in UTF-8"
_TOO_MANY = f"a request may have {MAX_TEXTS:,} texts at most"

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # Its warnings quote bytes of the request.


class Fields:
    """A request's parameters. One that a form repeats is a list, and the body's take the place of the query's."""

    def __init__(self, query: bytes, content_type: str = "", body: bytes = b"") -> None:
        self._values = _parse_form(query) | (_parse_body(content_type, body) if body else {})

    def get(self, name: str) -> Any:
        """Returns a parameter as it came, or None."""
        return self._values.get(name)

    def text(self, name: str, default: str | None = None) -> str:
        """Returns a parameter that is one text. Without a `default`, it is required."""
        value = self.get(name)
        return default if default is not None and value in (None, "") else _checked_text(name, value)

    def texts(self, name: str) -> list[str]:
        """Returns a required parameter that is a text or a list of them."""
        value = self.get(name)
        values = value if isinstance(value, list) else [value]
        if len(values) > MAX_TEXTS:
            raise too_large(_TOO_MANY)
        return [_checked_text(name, item) for item in values]

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """Returns a parameter that is one of `choices`, by default the first."""
        value = self.text(name, choices[0])
        if value not in choices:
            raise UsageError(f"the parameter {name} must be one of {', '.join(filter(None, choices))}")
        return value

    def count(self, name: str) -> int:
        """Returns a parameter that is a small whole number, by default 0."""
        value = self.get(name) or 0
        if not (isinstance(value, int | str) and re.fullmatch("[0-9]{1,9}", str(value))):
            raise UsageError(f"the parameter {name} must be a whole number")
        return int(value)


def _checked_text(name: str, value: Any) -> str:
    if value is None:
        raise UsageError(f"the parameter {name} is missing")
    if not isinstance(value, str):
        raise UsageError(f"the parameter {name} must be text")
    if _SURROGATE.search(value):
        raise UsageError(f"the parameter {name} has half of a surrogate pair, which is no character")
    return value


def _parse_body(content_type: str, body: bytes) -> dict[str, Any]:
    match content_type.partition(";")[0].strip().lower():
        case "application/json":
            return _parse_json(body)
        case "application/x-www-form-urlencoded":
            return _parse_form(body)
        case "multipart/form-data":
            return _parse_multipart(content_type, body)
    raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send JSON or a form, and say which in Content-Type")


def _parse_json(body: bytes) -> dict[str, Any]:
    try:
        values = json.loads(body)
    except ValueError, RecursionError:
        raise UsageError(_MALFORMED.format("JSON")) from None
    if not isinstance(values, dict):
        raise UsageError("the request's JSON must be an object")
    return values


def _parse_form(data: bytes) -> dict[str, Any]:
    try:
        return _grouped(parse_qsl(data.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS))
    except UnicodeDecodeError:
        raise UsageError(_MALFORMED.format("form data")) from None
    except ValueError:
        raise too_large(_TOO_MANY) from None


def _parse_multipart(content_type: str, body: bytes) -> dict[str, Any]:
    pairs: list[tuple[str, str]] = []

    def add_field(field: Field) -> None:
        if len(pairs) == _MAX_FIELDS:
            raise too_large(_TOO_MANY)
        pairs.append(((field.field_name or b"").decode(), (field.value or b"").decode()))

    def refuse_file(file: File) -> None:
        raise UsageError("this address takes no files; post a document to /document")

    try:
        headers = {"Content-Type": content_type.encode("latin-1")}
        parser = create_form_parser(headers, add_field, refuse_file, {"MAX_MEMORY_FILE_SIZE": len(body)})
        parser.write(body)
        parser.finalize()
    except ValueError:
        raise UsageError(_MALFORMED.format("multipart form data")) from None
    return _grouped(pairs)


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    lists: dict[str, list[str]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}

"""Reads JSON Lines and Parquet, whose records are flat or have Hugging Face's `translation` object."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from ...errors import UsageError, missing_extra
from ..text import tidy
from .columns import MAX_COLUMNS, SAMPLE_ROWS, NotText, Table
from .delimited import text_lines
from .entries import Entry, Request
from .workbook import open_seekable

Record = tuple[int, dict[str, Any]]  # It starts with the line or the row's number.
_PARQUET_BATCH_ROWS = 4096
_PARQUET_BUFFER_BYTES = 1 << 20


def read_json_lines(path: str, request: Request) -> Iterator[Entry]:
    """Yields an entry for each line that is not blank."""
    return _entries(_json_records(path), path, request)


def read_parquet(path: str, request: Request) -> Iterator[Entry]:
    """Yields an entry for each row."""
    return _entries(_parquet_records(path), path, request)


def _entries(records: Iterator[Record], path: str, request: Request) -> Iterator[Entry]:
    """Reads records as a table whose columns are the keys of the first ones."""
    flat = ((line, _flattened(record)) for line, record in records)
    top = list(islice(flat, SAMPLE_ROWS))
    if not top:
        return
    fullest_first = sorted((record for _, record in top), key=len, reverse=True)  # A missing key must not reorder them.
    names = list(dict.fromkeys(chain.from_iterable(fullest_first)))[: MAX_COLUMNS + 1]
    request = request._replace(columns=tuple(_key(name.removeprefix("translation.")) for name in request.columns))
    sample = [[record.get(name, "") for name in names] for _, record in top]
    choice = Table(path, names, sample, request, may_be_sorted=True).choose()
    for line, record in chain(top, flat):
        yield choice.entry(line, [record.get(name, "") for name in names])


def _flattened(record: dict[str, Any]) -> dict[str, str]:
    nested = record.get("translation")
    if isinstance(nested, dict):
        record = nested
    return {_key(key): _text(value) for key, value in record.items()}


@lru_cache(MAX_COLUMNS)
def _key(key: object) -> str:
    """Returns a key in lower case, so that records which spell it otherwise share a column. sourceText is two words."""
    return re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", tidy(str(key))).lower()


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    return str(value) if type(value) is int else NotText("#")


def _json_records(path: str) -> Iterator[Record]:
    # Numbers keep their spelling, and NaN is what pandas writes for a missing cell.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    for number, line in enumerate(text_lines(path), 1):
        if not (line := line.strip().removeprefix("\ufeff")):
            continue
        try:
            record = decoder.decode(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise UsageError(f"{path}, line {number}, is not a whole JSON object; JSON Lines has one on each line")
        yield number, record


def _parquet_records(path: str) -> Iterator[Record]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise missing_extra("pyarrow, which reads Parquet,", "parquet") from None
    with open_seekable(path) as file:
        try:
            source = parquet.ParquetFile(file, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
            fields = source.schema_arrow  # Nested columns may hold sound or images, and are never loaded.
            columns = [field.name for field in fields if field.name == "translation" or not field.type.num_fields]
            batches = source.iter_batches(_PARQUET_BATCH_ROWS, columns=columns, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")), 1)
        except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            reason = " ".join(str(error).split())
            raise UsageError(f"{path} is damaged or no Parquet file ({reason}); write it again") from None

"""Reads the sheets of an Excel workbook, a row at a time."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO

from ...errors import UsageError
from ...files import compression_of, open_input
from ..languages import Languages, language_of_code, language_of_name, languages_in_name
from ..text import read_decompressed
from .columns import MAX_COLUMNS, Choice, NotText, Table
from .entries import OTHER_LANGUAGES, Entry, LanguageError, Request
from .rows import Row, named_header, split_table

MAX_UNPACKED_BYTES = 1 << 30
_MAX_ROWS = 1 << 20  # Excel has no more.
_MAX_ROWS_OF_NOTES = 20
_PLAIN_NUMBER_FORMATS = ("General", "0", "@")
_NOT_IN_TABLE = "on sheets without pairs"


def read_workbook(path: str, request: Request) -> Iterator[Entry]:
    """Yields the entries of all visible sheets that hold pairs. The rows of the others are left out."""
    with _opened(path) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        places = [f"{path}, sheet {sheet.title!r}," if len(sheets) > 1 else path for sheet in sheets]
        tables = [split_table(_rows(sheet), path, request) for sheet in sheets]
        choices = _choose([table for table, _ in tables], places)
        for sheet, (_, rows), choice in zip(sheets, tables, choices):
            title = sheet.title if len(sheets) > 1 else ""
            if isinstance(choice, Choice) and not any(choice.languages):
                choice = choice._replace(languages=_languages_in_title(title))
            for line, cells in rows:
                if isinstance(choice, Choice):
                    yield choice.entry(line, cells)._replace(sheet=title)
                else:
                    yield Entry(line, "", "", request.languages, choice, title)


def open_seekable(path: str) -> BinaryIO:
    """Opens a file that is read out of order. A compressed one is unpacked into memory for that."""
    return io.BytesIO(read_decompressed(path, MAX_UNPACKED_BYTES)) if compression_of(path) else open_input(path)


def _languages_in_title(title: str) -> Languages:
    """Returns what a sheet's title tells, as en-de does, or German where each target language has a sheet."""
    named = languages_in_name(title)
    return named if any(named) else Languages(target=language_of_code(title) or language_of_name(title))


def _choose(tables: list[Table], places: list[str]) -> list[Choice | str]:
    """Returns each sheet's columns, or the reason to leave it out. A long one that may hold pairs is refused."""
    has_header = [named_header([table.names], table.request) is not None for table in tables]
    choices: list[Choice | str] = []
    errors = []
    for table, place, is_named in zip(tables, places, has_header):
        is_short = len(table.sample) <= _MAX_ROWS_OF_NOTES
        may_be_notes = not is_named and (is_short or len(table.text_columns) < 2)
        if not table.sample or (may_be_notes and any(has_header)):
            choices.append(_NOT_IN_TABLE)
            continue
        if any(has_header) and not is_named and not table.request.columns:
            raise UsageError(f"{place} has no header, unlike other sheets; give it one, or hide it")
        try:
            choices.append(table.choose())
        except UsageError as error:
            errors.append(type(error)(str(error).replace(table.path, place, 1)))
            if not (may_be_notes or isinstance(error, LanguageError)):
                raise errors[-1] from None
            choices.append(_NOT_IN_TABLE if may_be_notes else OTHER_LANGUAGES)
    if errors and not any(isinstance(choice, Choice) for choice in choices):
        raise errors[0]
    return choices


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    """Yields the workbook with its formulas' last values, and refuses it if it turns out to be damaged."""
    import openpyxl

    with open_seekable(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles and extensions.
        try:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise UsageError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB; save it as CSV")
            yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        except UsageError:
            raise
        except Exception as error:  # openpyxl passes on whatever zipfile, zlib, expat or its own checks raise.
            raise UsageError(f"{path} is damaged, encrypted or no xlsx file ({error}); save it again as xlsx") from None


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state too small a size, at which the rows would end in silence.
    for line, cells in enumerate(islice(sheet.iter_rows(), _MAX_ROWS), 1):
        yield Row(line, [_text(cell) for cell in cells[:MAX_COLUMNS]])


def _text(cell: Any) -> str:
    """Returns what a cell shows. For a date or an amount that depends on the reader's locale, so it is not text."""
    from openpyxl.utils.escape import unescape

    if cell.value is None:
        return ""
    if cell.data_type == "s":
        return unescape(cell.value)  # Excel writes a carriage return as _x000D_.
    if cell.data_type == "n" and cell.number_format in _PLAIN_NUMBER_FORMATS:
        return f"{cell.value:.15g}"
    return NotText("#")

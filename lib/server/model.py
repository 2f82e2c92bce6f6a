"""One model as the server offers it: text, HTML and documents in, and what `nmt translate` gives out."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import islice

from ..console import muted_log
from ..data.languages import Languages
from ..data.text import decode
from ..task.seq2seq.documents.encodings import BYTE_ORDER_MARK
from ..task.seq2seq.documents.formats import format_of, read_document, translated_bytes
from ..task.seq2seq.documents.pieces import Document, boundary
from ..task.seq2seq.translator import Translator
from .batching import Batcher, Client
from .refusal import too_large

MAX_ALTERNATIVES = 5
MAX_LINES = 200_000
_SEPARATOR = "\0"  # Neither a document nor its translation can have this character.


class ServedModel:
    """A `Translator` behind queues. The `parsers` are threads that read and write documents, one for each request."""

    def __init__(self, translator: Translator, languages: Languages, batch_size: int, parsers: Executor) -> None:
        self.languages = languages
        self._parsers = parsers
        self._best = Batcher(translator.translate, batch_size, translator.lanes)
        n_best = partial(translator.alternatives, count=MAX_ALTERNATIVES + 1)
        self._n_best = Batcher(n_best, batch_size, translator.lanes)

    async def translate_texts(self, texts: Sequence[str], client: Client) -> list[str]:
        """Returns each text translated line by line."""
        translations = await self._best.results(_lines_of(texts), client)
        return ["\n".join(lines) for lines in _by_text(translations, texts)]

    async def alternatives(self, texts: Sequence[str], best: Sequence[str], client: Client) -> list[list[str]]:
        """Returns for each text the translations that differ from its `best` one, the likeliest first."""
        n_best_lists = await self._n_best.results(_lines_of(texts), client)
        alternatives = []
        for lists, best_text in zip(_by_text(n_best_lists, texts), best):
            # A line with fewer translations than another repeats its last one.
            places = range(max(map(len, lists)))
            joined = ("\n".join(n_best[min(place, len(n_best) - 1)] for n_best in lists) for place in places)
            alternatives.append([text for text in dict.fromkeys(joined) if text != best_text][:MAX_ALTERNATIVES])
        return alternatives

    async def translate_html(self, texts: Sequence[str], client: Client) -> list[str]:
        """Returns each page or fragment with its text translated."""
        data = await self._translate_document(partial(_read_as_one_page, texts), client)
        parts = data.decode().split(_SEPARATOR)[:-1]
        return [part.removeprefix(BYTE_ORDER_MARK) for part in parts]

    async def translate_file(self, data: bytes, name: str, client: Client) -> bytes:
        """Returns a translated file, whose format its `name` tells."""
        if document_format := format_of(name):
            read = partial(read_document, data, document_format, name, self.languages.target)
            return await self._translate_document(read, client)
        _check_line_count(data.count(b"\n"))
        raw_lines = data.removesuffix(b"\n").split(b"\n") if data else []
        lines = [line or "" for line in decode(raw_lines, name, first=1)]
        return "".join(f"{line}\n" for line in await self._best.results(lines, client)).encode()

    def close(self) -> None:
        """Ends the model's threads."""
        self._best.close()
        self._n_best.close()

    async def _translate_document(self, read: Callable[[], Document], client: Client) -> bytes:
        """Reads and rewrites a document in a thread, which sends its lines back here to be queued."""
        loop = asyncio.get_running_loop()

        def translate_lines(lines: list[str]) -> list[str]:
            return asyncio.run_coroutine_threadsafe(self._best.results(lines, client), loop).result()

        def translate_document() -> bytes:
            with muted_log():
                return translated_bytes(read(), translate_lines)

        return await loop.run_in_executor(self._parsers, translate_document)


def _check_line_count(count: int) -> None:
    if count > MAX_LINES:
        raise too_large(f"the request has more than the limit of {MAX_LINES:,} lines; split it")


def _lines_of(texts: Sequence[str]) -> list[str]:
    _check_line_count(sum(text.count("\n") for text in texts))
    return [line for text in texts for line in text.split("\n")]


def _by_text[Result](results: Sequence[Result], texts: Sequence[str]) -> list[list[Result]]:
    """Groups the results of `_lines_of(texts)` by the text that each line came from."""
    remaining = iter(results)
    return [list(islice(remaining, text.count("\n") + 1)) for text in texts]


def _read_as_one_page(texts: Sequence[str]) -> Document:
    """Joins HTML texts into one document, so that they share batches. A separator follows each."""
    pieces = []
    for number, text in enumerate(texts, 1):
        # The mark overrules any charset that the page declares, which no longer holds for text that is decoded.
        data = (BYTE_ORDER_MARK + text).encode()
        pieces += read_document(data, "html", f"text {number}").pieces
        pieces.append(boundary(_SEPARATOR))
    return Document(pieces, str.encode)

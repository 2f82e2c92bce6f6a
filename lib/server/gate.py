"""Lets requests in: reads their parameters, checks their key, and holds the limits on size and on the queue."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from .access import Access
from .batching import Client
from .fields import Fields
from .refusal import busy, too_large
from .settings import ServerSettings

SMALL_BODY_BYTES = 16 << 10
LARGEST_BODIES = 4  # The bodies that are not small may hold as much together as this many of the largest size.
_KEY_FIELDS = ("api_key", "auth_key")


class Call(NamedTuple):
    """A request that has been let in."""

    fields: Fields
    body: bytes
    client: Client


Handler = Callable[[Call], Awaitable[Response]]


class Gate:
    """Stands before the handlers that need a key, and counts the requests and the bytes that they hold."""

    def __init__(self, settings: ServerSettings, access: Access) -> None:
        self._access = access
        self._max_requests = settings.max_queue
        self._max_body_bytes = settings.max_request_mb << 20
        self.open_requests = 0
        self._large_bodies: dict[int, int] = {}  # These are the bytes that have come so far, by the request's id.

    def before(self, handler: Handler, takes_file: bool = False) -> Callable[[Request], Awaitable[Response]]:
        """Returns an endpoint that calls `handler`. With `takes_file`, the body holds no parameters."""

        async def endpoint(request: Request) -> Response:
            try:
                body = await self._read_body(request)
                fields = await _read_fields(request, b"" if takes_file else body)
                self._access.check_key(_key_of(request, fields))
                with self._place_in_queue(request) as client:
                    return await handler(Call(fields, body, client))
            finally:
                self._large_bodies.pop(id(request), None)

        return endpoint

    async def _read_body(self, request: Request) -> bytes:
        """Counts the bytes as they come, since a client need not announce them."""
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
            if len(body) > SMALL_BODY_BYTES:  # Documents must not take the room that short requests need.
                self._large_bodies[id(request)] = len(body)
                if sum(self._large_bodies.values()) > LARGEST_BODIES * self._max_body_bytes:
                    raise busy()
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise too_large(f"the request is larger than the limit of {self._max_body_bytes >> 20} MiB; split it")

    @contextmanager
    def _place_in_queue(self, request: Request) -> Iterator[Client]:
        if self.open_requests >= self._max_requests:
            raise busy()
        self.open_requests += 1
        departure = asyncio.ensure_future(request.receive())  # After the body, only the client's going is left to come.
        try:
            yield Client(departure)
        finally:
            departure.cancel()
            self.open_requests -= 1


async def _read_fields(request: Request, body: bytes) -> Fields:
    sources = (request.scope["query_string"], request.headers.get("content-type", ""), body)
    return await asyncio.to_thread(Fields, *sources) if len(body) > SMALL_BODY_BYTES else Fields(*sources)


def _key_of(request: Request, fields: Fields) -> str:
    """Returns the key from a parameter, or from a header such as `Authorization: DeepL-Auth-Key KEY`."""
    keys = [fields.text(name, "") for name in _KEY_FIELDS]
    keys.append(request.headers.get("authorization", "").rpartition(" ")[2])
    return next(filter(None, keys), "")

"""Adds two limits that uvicorn lacks: on the size of a request's head, and on the time that a client may take."""

import asyncio
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .refusal import error_response

MAX_HEAD_BYTES = 64 << 10  # This holds the query string, in which some clients send their text.


class Connection(HttpToolsProtocol):
    """One client's connection, which is cut when the server has waited `timeout` seconds for the client."""

    def __init__(self, timeout: float, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._is_refused = False
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Starts the time for the first request."""
        super().connection_made(transport)
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stops the timer, which would keep this object alive."""
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        """Parses the data, unless too much has come in a row that is no part of a body."""
        while data and not (self._is_refused or self.transport.is_closing()):
            room = MAX_HEAD_BYTES - self._head_bytes
            if not room:
                self._refuse_head()
                return
            self._head_bytes += min(room, len(data))
            super().data_received(data[:room])
            data = data[room:]

    def on_body(self, body: bytes) -> None:
        """Starts the count anew, as a body has its own limit."""
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        """Starts the count for the next request."""
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """Starts the time for reading the answer, and for sending the next request."""
        self._restart_timer()
        super().on_response_complete()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(self._timeout, self._time_out)

    def _time_out(self) -> None:
        has_whole_request = self.cycle and not self.cycle.more_body
        if has_whole_request and not self.cycle.response_started and not self.flow.write_paused:
            self._restart_timer()  # It is the client that waits.
        else:
            self.transport.abort()

    def _refuse_head(self) -> None:
        """Answers once, and then drops what comes. Closing now would lose the answer for a client that still sends."""
        self._is_refused = True
        status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        message = f"the address and headers are over {MAX_HEAD_BYTES >> 10} KiB; send the text in the body"
        response = error_response(status, message)
        headers = b"".join(b"%s: %s\r\n" % pair for pair in [*response.raw_headers, (b"connection", b"close")])
        self.transport.write(f"HTTP/1.1 {status} {status.phrase}\r\n".encode() + headers + b"\r\n" + response.body)
        self.transport.write_eof()

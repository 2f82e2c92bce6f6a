"""Runs `nmt serve` from start to end: checks the settings, takes the port, opens the models and answers requests."""

import ipaddress
import socket
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import Any

from ..console import log
from ..errors import UsageError, missing_extra
from ..settings import schema
from .settings import AllFlags, ModelFlags, ServerSettings

_LIBRARIES = ("starlette", "uvicorn", "httptools", "python_multipart")
SPARE_CONNECTIONS = 700  # There may be this many beside those of the queue. Any more get the status 503.


def serve(options: Mapping[str, Any]) -> None:
    """Serves until SIGTERM or SIGINT, and then finishes the open requests. The signal's own handler runs after that."""
    terms = options.get("glossary")
    has_terms = isinstance(terms, Mapping)
    given = schema.check(AllFlags, {**options, "glossary": ""} if has_terms else options)
    settings = ServerSettings(**schema.subset(ServerSettings, given))
    model_options = schema.subset(ModelFlags, given) | ({"glossary": terms} if has_terms else {})
    del model_options["folder"]
    for library in _LIBRARIES:
        if not find_spec(library):
            raise missing_extra(library, "serve")
    from .access import Access
    from .app import build_app
    from .catalogue import Catalogue

    family, address = _resolve(settings)
    access = Access(settings, ipaddress.ip_address(address[0]).is_loopback)
    with _listen(family, address) as listener, closing(Catalogue(settings, model_options)) as catalogue:
        _run(build_app(settings, access, catalogue), listener, settings)


def _resolve(settings: ServerSettings) -> tuple[socket.AddressFamily, Any]:
    """Returns the address that --host stands for. It is looked up once, so the one that is checked is the one used."""
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise UsageError(f"--host {settings.host!r} is no address; give one such as 127.0.0.1 or 0.0.0.0") from None
    family, _, _, _, address = found[0]
    return family, address


def _listen(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UsageError(f"cannot listen on {address[0]}, port {address[1]}: {reason}; see --host and --port") from None


def _run(app: Any, listener: socket.socket, settings: ServerSettings) -> None:
    import uvicorn

    from .connection import Connection

    connection: Any = partial(Connection, settings.client_timeout)
    config = uvicorn.Config(
        app,
        http=connection,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=settings.max_queue + SPARE_CONNECTIONS,
        access_log=False,  # Its lines have the query string, with the user's text and key.
        log_config=None,
        log_level="error",
    )
    host, port, *_ = listener.getsockname()
    log.info("Serving at http://%s:%d", f"[{host}]" if ":" in host else host, port)
    uvicorn.Server(config).run([listener])

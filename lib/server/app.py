"""Puts the routes together as an ASGI application, which lets no error reach uvicorn's log."""

from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import UsageError
from . import libretranslate, page
from .access import Access
from .catalogue import Catalogue
from .deepl import DeepL
from .gate import Gate
from .refusal import Abandoned, Refusal, error_response, log_failure
from .settings import ServerSettings


def build_app(settings: ServerSettings, access: Access, catalogue: Catalogue) -> ASGIApp:
    """Returns the application, with cross-origin headers only for the sites that are allowed."""
    gate = Gate(settings, access)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok", "open_requests": gate.open_requests})

    routes = [
        *libretranslate.routes(catalogue, gate),
        *DeepL(catalogue).routes(gate),
        *page.routes(catalogue, gate, access.needs_key),
        Route("/health", health),
    ]
    app = _Guard(Router(routes, redirect_slashes=False), access)
    return CORSMiddleware(app, access.origins, ["GET", "POST"], ["Authorization"]) if access.origins else app


class _Guard:
    """Refuses foreign callers, and turns errors into answers."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more_body = True

        async def receive_body() -> Message:
            nonlocal has_more_body
            message = await receive()
            has_more_body = message.get("more_body", False)
            return message

        try:
            self._access.check_caller(Headers(scope=scope), scope["path"])
            scope["app"] = self  # The router then raises for an unknown path, instead of answering in plain text.
            await self._app(scope, receive_body, send)
            return
        except Abandoned, ClientDisconnect:
            return
        except Exception as error:
            response = _response_for(error)
        await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        while has_more_body:  # Closing now would lose the answer for a client that sends all before it reads.
            await receive_body()
        await send({"type": "http.response.body"})


def _response_for(error: Exception) -> Response:
    if isinstance(error, UsageError):
        return error_response(error.status if isinstance(error, Refusal) else HTTPStatus.BAD_REQUEST, str(error))
    if isinstance(error, HTTPException):
        response = error_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    log_failure(error)
    return error_response(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed on this request")

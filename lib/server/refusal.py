"""How a request is refused, and how a failure is logged without the user's text."""

import traceback
from http import HTTPStatus

from starlette.responses import JSONResponse

from ..console import log
from ..errors import UsageError

_RETRY_SECONDS = 1


class Refusal(UsageError):
    """A mistake in a request that has a status of its own. Any other `UsageError` gives the status 400."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Abandoned(Exception):
    """The client has gone, so nobody waits for the answer."""


def too_large(message: str) -> Refusal:
    """Returns the refusal of a request that is past a limit on its size."""
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def busy() -> Refusal:
    """Returns the refusal of a request for which the queue has no room."""
    return Refusal(HTTPStatus.TOO_MANY_REQUESTS, "the server's queue is full; try again shortly")


def error_response(status: int, message: str) -> JSONResponse:
    """Returns an error in a form that suits both APIs: LibreTranslate's clients read `error`, and DeepL's `message`."""
    message = message.encode(errors="replace").decode()  # It may quote half of a surrogate pair.
    headers = {"Retry-After": str(_RETRY_SECONDS)} if status == HTTPStatus.TOO_MANY_REQUESTS else {}
    return JSONResponse({"error": message, "message": message}, status, headers)


def log_failure(error: Exception) -> None:
    """Logs an error's type and where it arose. Its message is left out, since that may quote the user's text."""
    frames = traceback.extract_tb(error.__traceback__)
    places = "".join(f"\n{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames)
    log.error("A request failed with %s%s", type(error).__name__, places)

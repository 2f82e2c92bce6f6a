"""The page for trying a model, and the address to which it sends documents."""

from importlib import resources

import jinja2
from starlette.responses import Response
from starlette.routing import Route

from .catalogue import AUTO, Catalogue
from .gate import Call, Gate

_MAX_NAME_CHARS = 255
_HEADERS = {
    # The page can run only its own script, reach only this server, and stand in no other page's frame.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


def routes(catalogue: Catalogue, gate: Gate, needs_key: bool) -> list[Route]:
    """Returns the page's three files, and `POST /document`."""
    template = jinja2.Template(_read("page.html"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    html = template.render(pairs=catalogue.pairs, names=catalogue.names, needs_key=needs_key)

    async def document(call: Call) -> Response:
        model = catalogue.choose(call.fields.text("source", AUTO), call.fields.text("target"))
        name = call.fields.text("name")[-_MAX_NAME_CHARS:]
        data = await model.translate_file(call.body, name, call.client)
        # A browser must save a translated web page, and never show it as a page of this server.
        return Response(data, 200, _HEADERS | {"Content-Disposition": "attachment"}, "application/octet-stream")

    return [
        _file("/", html, "text/html"),
        _file("/page.css", _read("page.css"), "text/css"),
        _file("/page.js", _read("page.js"), "text/javascript"),
        Route("/document", gate.before(document, takes_file=True), methods=["POST"]),
    ]


def _read(name: str) -> str:
    return resources.files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def _file(path: str, content: str, media_type: str) -> Route:
    async def endpoint(request: object) -> Response:
        return Response(content, 200, _HEADERS, media_type)

    return Route(path, endpoint)

"""LibreTranslate's API."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .catalogue import AUTO, UNDETERMINED, Catalogue
from .gate import Call, Gate


def routes(catalogue: Catalogue, gate: Gate) -> list[Route]:
    """Returns `POST /translate`, and `GET /languages`, which needs no key in LibreTranslate either."""
    listing = [
        {"code": code, "name": name, "targets": [pair.target for pair in catalogue.pairs if pair.source == code]}
        for code, name in catalogue.names.items()
    ]

    async def languages(request: Request) -> Response:
        return JSONResponse(listing)

    async def translate(call: Call) -> Response:
        fields = call.fields
        texts = fields.texts("q")
        source = fields.text("source", AUTO)
        model = catalogue.choose(source, fields.text("target"))
        is_html = fields.choice("format", ("text", "html")) == "html"
        count = fields.count("alternatives")
        translations = await (model.translate_html if is_html else model.translate_texts)(texts, call.client)
        answer: dict[str, list[object]] = {"translatedText": list(translations)}
        if source.lower() == AUTO:  # Nothing was detected, hence the confidence.
            detected = {"language": model.languages.source or UNDETERMINED, "confidence": 0.0}
            answer["detectedLanguage"] = [detected] * len(texts)
        if count and is_html:
            answer["alternatives"] = [[] for _ in texts]
        elif count:
            answer["alternatives"] = [
                others[:count] for others in await model.alternatives(texts, translations, call.client)
            ]
        is_list = isinstance(fields.get("q"), list)
        return JSONResponse(answer if is_list else {name: values[0] for name, values in answer.items()})

    return [
        Route("/translate", gate.before(translate), methods=["POST"]),
        Route("/languages", languages, methods=["GET", "POST"]),  # Older clients post to it.
    ]

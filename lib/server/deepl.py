"""DeepL's API for text."""

import re
from collections.abc import Sequence

from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..errors import UsageError
from .catalogue import AUTO, UNDETERMINED, Catalogue
from .fields import Fields
from .gate import Call, Gate

_NO_QUOTA = 10**12  # Clients need a limit on characters, and this server has none.
# A client that sends one of these relies on it, so it is refused. Others, such as `context`, are only hints.
_UNSUPPORTED = "glossary_id glossary_ids style_id translation_memory_id custom_instructions customizations".split()
_SOFT_FORMALITIES = ("default", "prefer_more", "prefer_less")
_TAG_WITH_CONTENT = re.compile(r"""<([^\s<>/]++)(?![^<>]*translate=["']no)[^<>]*+(?<!/)>(?!</)""")


class DeepL:
    """The handlers, and the characters that they have translated since the server started."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._names = catalogue.names
        self._sources = dict.fromkeys(pair.source for pair in catalogue.pairs)
        self._targets = dict.fromkeys(pair.target for pair in catalogue.pairs)
        self._character_count = 0

    def routes(self, gate: Gate) -> list[Route]:
        """Returns the routes. Older clients send any of them as GET or POST, and newer ones list languages by v3."""
        handlers = {
            "/v2/translate": self._translate,
            "/v2/languages": self._languages_v2,
            "/v3/languages": self._languages_v3,
            "/v2/usage": self._usage,
        }
        return [Route(path, gate.before(handler), methods=["GET", "POST"]) for path, handler in handlers.items()]

    async def _translate(self, call: Call) -> Response:
        fields = call.fields
        texts = fields.texts("text")
        source = fields.text("source_lang", AUTO)
        model = self._catalogue.choose(source, fields.text("target_lang"))
        _refuse_unsupported(fields)
        if fields.choice("tag_handling", ("", "html", "xml")):
            _refuse_ignored_text(fields, texts)
            translations = await model.translate_html(texts, call.client)
        else:
            translations = await model.translate_texts(texts, call.client)
        self._character_count += sum(map(len, texts))
        language = model.languages.source or (UNDETERMINED if source.lower() == AUTO else source)
        entries = [
            {"detected_source_language": language.upper(), "text": translation, "billed_characters": len(text)}
            for text, translation in zip(texts, translations)
        ]
        return JSONResponse({"translations": entries})

    async def _languages_v2(self, call: Call) -> Response:
        is_target = call.fields.choice("type", ("source", "target")) == "target"
        codes = self._targets if is_target else self._sources
        features = {"supports_formality": False} if is_target else {}
        return JSONResponse([{"language": code.upper(), "name": self._names[code], **features} for code in codes])

    async def _languages_v3(self, call: Call) -> Response:
        is_for_text = call.fields.text("resource", "translate_text") == "translate_text"
        entries = [
            {
                "lang": code,
                "name": name,
                "status": "stable",
                "usable_as_source": code in self._sources,
                "usable_as_target": code in self._targets,
                "features": {},
            }
            for code, name in self._names.items()
        ]
        return JSONResponse(entries if is_for_text else [])

    async def _usage(self, call: Call) -> Response:
        """Tools ask for this to test their key."""
        return JSONResponse({"character_count": self._character_count, "character_limit": _NO_QUOTA})


def _refuse_unsupported(fields: Fields) -> None:
    for name in _UNSUPPORTED:
        if fields.get(name):
            raise UsageError(f"this server does not support the parameter {name}; remove it")
    fields.choice("formality", _SOFT_FORMALITIES)


def _refuse_ignored_text(fields: Fields, texts: Sequence[str]) -> None:
    """Refuses `ignore_tags` where it would matter. Many tools send it for placeholders that are empty elements."""
    if not fields.get("ignore_tags"):
        return
    ignored = {name.strip() for value in fields.texts("ignore_tags") for name in value.split(",")}
    for text in texts:
        if ignored.intersection(match[1] for match in _TAG_WITH_CONTENT.finditer(text)):
            raise UsageError('this server does not support ignore_tags; give those elements translate="no"')

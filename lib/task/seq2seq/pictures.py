"""Sample translations and their alignment maps, as TensorBoard summaries."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from tensorboard.compat.proto import summary_pb2
from tensorboard.plugins.text.summary_v2 import text_pb

from .decoding.pipeline import Translation

_CELL = 18  # Pixels.
_MAX_WORDS = 60
_MAX_LABEL = 24  # Characters.


def summaries(
    name: str, sources: Sequence[str], translations: Sequence[Translation], references: Sequence[str]
) -> Iterator[Any]:
    rows = zip(sources, (translation.text for translation in translations), references)
    table = "".join(f"{' | '.join(map(_escaped, row))}\n" for row in rows)
    yield text_pb(f"{name}/samples", f"Source | Translation | Reference\n---|---|---\n{table}")
    for number, (source, translation) in enumerate(zip(sources, translations), 1):
        picture, file = alignment_map(source, translation), io.BytesIO()
        picture.save(file, "PNG")
        image = summary_pb2.Summary.Image(
            height=picture.height, width=picture.width, colorspace=3, encoded_image_string=file.getvalue()
        )
        yield summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag=f"{name}/alignment/{number}", image=image)])


def alignment_map(source: str, translation: Translation) -> Image.Image:
    """A column for each source word and a row for each word of the translation."""
    top, side = _labels(source).rotate(90, expand=True), _labels(translation.text)
    picture = Image.new("RGB", (side.width + top.width + 1, top.height + side.height + 1), "white")
    picture.paste(top, (side.width, 0))
    picture.paste(side, (0, top.height))
    draw, links = ImageDraw.Draw(picture), set(translation.alignment)
    for column, x in enumerate(range(side.width, picture.width - 1, _CELL)):
        for row, y in enumerate(range(top.height, picture.height - 1, _CELL)):
            draw.rectangle((x, y, x + _CELL, y + _CELL), "navy" if (column, row) in links else "white", "lightgray")
    return picture


def _labels(text: str) -> Image.Image:
    words = [word[:_MAX_LABEL] for word in text.split(" ")[:_MAX_WORDS]]
    picture = Image.new("RGB", (int(max(map(_font().getlength, words))) + 8, _CELL * len(words)), "white")
    for row, word in enumerate(words):
        ImageDraw.Draw(picture).text((4, row * _CELL + 1), word, "black", _font())
    return picture


@cache
def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _CELL - 5)
    except OSError:  # Pillow's own font has fewer scripts.
        return ImageFont.load_default(_CELL - 5)


def _escaped(text: str) -> str:
    """TensorBoard reads Markdown and HTML, and a character reference is plain text in both."""
    return "".join(c if c.isalnum() or c == " " else f"&#{ord(c)};" if c.isprintable() else " " for c in text)

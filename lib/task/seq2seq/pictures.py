"""Sample translations and their alignment maps, as TensorBoard summaries."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from tensorboard.compat.proto import summary_pb2
from tensorboard.plugins.text.summary_v2 import text_pb

from .decoding.pipeline import Translation

_CELL = 18  # A cell of the map is this many pixels wide and high.
_FONT_SIZE = _CELL - 5
_MARGIN = 4  # This many pixels lie on either side of a label.
_MAX_WORDS = 60
_MAX_LABEL_CHARS = 24
_RGB = 3  # This is TensorBoard's code for the colour space.


def summaries(
    name: str, sources: Sequence[str], translations: Sequence[Translation], references: Sequence[str]
) -> Iterator[Any]:
    """Yields a table of the samples and then each one's alignment map, as `Summary` messages tagged under `name`."""
    rows = zip(sources, (translation.text for translation in translations), references)
    table = "".join(f"{' | '.join(map(_escaped, row))}\n" for row in rows)
    yield text_pb(f"{name}/samples", f"Source | Translation | Reference\n---|---|---\n{table}")
    for number, (source, translation) in enumerate(zip(sources, translations), 1):
        picture = alignment_map(source, translation)
        file = io.BytesIO()
        picture.save(file, "PNG")
        image = summary_pb2.Summary.Image(
            height=picture.height, width=picture.width, colorspace=_RGB, encoded_image_string=file.getvalue()
        )
        yield summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag=f"{name}/alignment/{number}", image=image)])


def alignment_map(source: str, translation: Translation) -> Image.Image:
    """Draws the alignment, with a column for each source word and a row for each word of the translation."""
    top = _labels(source).rotate(90, expand=True)
    side = _labels(translation.text)
    picture = Image.new("RGB", (side.width + top.width + 1, top.height + side.height + 1), "white")
    picture.paste(top, (side.width, 0))
    picture.paste(side, (0, top.height))
    draw = ImageDraw.Draw(picture)
    links = set(translation.alignment)
    for column, x in enumerate(range(side.width, picture.width - 1, _CELL)):
        for row, y in enumerate(range(top.height, picture.height - 1, _CELL)):
            draw.rectangle((x, y, x + _CELL, y + _CELL), "navy" if (column, row) in links else "white", "lightgray")
    return picture


def _labels(text: str) -> Image.Image:
    """Draws the words of `text` one below the other, each as high as a cell."""
    words = [word[:_MAX_LABEL_CHARS] for word in text.split(" ")[:_MAX_WORDS]]
    width = int(max(map(_font().getlength, words))) + 2 * _MARGIN
    picture = Image.new("RGB", (width, _CELL * len(words)), "white")
    for row, word in enumerate(words):
        ImageDraw.Draw(picture).text((_MARGIN, row * _CELL + 1), word, "black", _font())
    return picture


@cache
def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", _FONT_SIZE)
    except OSError:  # Pillow's own font has fewer scripts.
        return ImageFont.load_default(_FONT_SIZE)


def _escaped(text: str) -> str:
    """Returns `text` with references for its symbols, as those are plain text in TensorBoard's Markdown and HTML."""

    def escape(character: str) -> str:
        if character.isalnum() or character == " ":
            return character
        return f"&#{ord(character)};" if character.isprintable() else " "

    return "".join(map(escape, text))

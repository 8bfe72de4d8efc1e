"""Images for prompts, as data URLs. An address of any other kind goes to the server as it is, and is never fetched."""

import base64
import io
import random
from functools import lru_cache
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput
from bench_core.inputs.text import MIB, read_bytes
from bench_core.shapes.load import MAX_SIDE

MAX_BYTES = 20 * MIB
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MARK_CELLS, _MARK_PIXELS = 4, 32  # on a side; cells of 8 pixels outlast JPEG, and a resizing
PIXELS_A_TOKEN = 700  # generously


def _url(data: bytes, kind: str) -> str:
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"


def _opened(data: bytes) -> Any:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if max(image.size) > MAX_SIDE or len(data) > MAX_BYTES:
            raise ValueError(f"an image may have {MAX_SIDE:,} pixels on a side, and {MAX_BYTES // MIB} MiB")
        image.load()
    except (OSError, Image.DecompressionBombError):
        raise ValueError(
            f"this is no whole image of a size and format that can be sent ({', '.join(_FORMATS)})"
        ) from None
    return image


def of_file(path: Path) -> str:
    data = read_bytes(path, MAX_BYTES)
    try:
        return _url(data, _opened(data).format)
    except ValueError as error:
        raise BadInput(f"{path.name}: {error}.") from None


def checked(url: Any) -> str:
    """Of a logged request. Raises ValueError."""
    if not (isinstance(url, str) and url.startswith(("data:image/", "http://", "https://"))):
        raise ValueError("an image must be a data URL, or an http address for the server to fetch")
    if url.startswith("data:"):
        _decoded(url)
    return url


@lru_cache(maxsize=16)
def _decoded(url: str) -> Any:
    return _opened(base64.b64decode(url.partition(",")[2]))


def pixels(url: str) -> int:
    return int(_decoded(url).width * _decoded(url).height) if url.startswith("data:") else 1 << 20


def _noise(seed: str, size: tuple[int, int]) -> Any:
    from PIL import Image

    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def _encoded(image: Any, kind: str) -> str:
    out = io.BytesIO()
    image.save(out, kind, **({"quality": 90} if kind != "PNG" else {"compress_level": 1}))
    return _url(out.getvalue(), kind)


def generated(width: int, height: int, seed: str) -> str:
    """Patches of colour, which make a file about as large as a photograph's."""
    from PIL import Image

    return _encoded(_noise(seed, (width // 16, height // 16)).resize((width, height), Image.Resampling.BICUBIC), "JPEG")


def marked(url: str, seed: str) -> str:
    """With a corner of its own, so that no cache has seen its pixels."""
    from PIL import Image

    if not url.startswith("data:"):
        return url
    image, mark = _decoded(url).convert("RGB"), _noise(seed, (_MARK_CELLS, _MARK_CELLS))
    image.paste(mark.resize((_MARK_PIXELS, _MARK_PIXELS), Image.Resampling.NEAREST))
    return _encoded(image, _decoded(url).format.replace("GIF", "PNG").replace("MPO", "JPEG"))

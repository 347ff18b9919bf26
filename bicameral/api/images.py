"""From an image's URL to checked bytes."""

import asyncio
import base64
import binascii
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any
from urllib.parse import unquote_to_bytes

import httpx
import PIL.Image

from bicameral.config.server import MediaConfig
from bicameral.errors import BadRequest
from bicameral.model.prompt import Image

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_MAX_REDIRECTS = 3
_FETCH_SECONDS = 10
_LARGE_IMAGES = 8
"""A request's images together may have this many times `max_image_pixels`."""


class ImageLoader:
    """Serves one request, and loads each of its URLs once."""

    def __init__(self, config: MediaConfig) -> None:
        self._config = config
        self._loaded: dict[str, tuple[Image, int]] = {}
        self._pixels = 0

    async def load(self, url: object, field: str) -> Image:
        if not isinstance(url, str):
            raise BadRequest("an image's URL must be a string", field)
        if url not in self._loaded:
            data = _decode(url, field) if _is_data(url) else await self._fetch(url, field)
            self._loaded[url] = Image(data), await asyncio.to_thread(self._open, data, field)
        image, pixels = self._loaded[url]
        self._count(pixels, field)
        return image

    async def check(self, data: bytes, field: str) -> Image:
        self._count(await asyncio.to_thread(self._open, data, field), field)
        return Image(data)

    async def check_inline(self, fields: dict[str, Any]) -> None:
        """Applies the same limits to the images in a request that vLLM will decode itself."""
        found = [(field, url) for field, value in fields.items() for url in _inline_urls(value)]

        def count_pixels() -> None:
            for field, url in found:
                self._count(self._measure(_decode(url, field), field), field)

        if found:
            await asyncio.to_thread(count_pixels)

    def _count(self, pixels: int, field: str) -> None:
        self._pixels += pixels
        if self._pixels > (limit := _LARGE_IMAGES * self._config.max_image_pixels):
            raise BadRequest(f"the images together are over the limit of {limit} pixels", field)

    def _check_size(self, size: int, field: str) -> None:
        if size > (limit := self._config.max_image_bytes):
            raise BadRequest(f"the image is over the limit of {limit} bytes", field)

    def _open(self, data: bytes, field: str) -> int:
        pixels = self._measure(data, field, _FORMATS)
        with self._decoding(field), PIL.Image.open(BytesIO(data), formats=_FORMATS) as image:
            image.load()
        return pixels

    def _measure(self, data: bytes, field: str, formats: tuple[str, ...] | None = None) -> int:
        """The image's pixel count, from its header."""
        self._check_size(len(data), field)
        with self._decoding(field), PIL.Image.open(BytesIO(data), formats=formats) as image:
            if image.width * image.height > self._config.max_image_pixels:
                raise PIL.Image.DecompressionBombError
            return image.width * image.height

    @contextmanager
    def _decoding(self, field: str) -> Iterator[None]:
        try:
            yield
        except PIL.Image.DecompressionBombError:
            limit = self._config.max_image_pixels
            raise BadRequest(f"the image is over the limit of {limit} pixels", field) from None
        except Exception:  # noqa: BLE001 (Pillow's decoders raise nearly anything for a damaged file)
            formats = ", ".join(_FORMATS)
            raise BadRequest(f"the image is broken, or not one of {formats}", field) from None

    async def _fetch(self, url: str, field: str) -> bytes:
        async def check_host(request: httpx.Request) -> None:
            self._check_host(request.url, field)

        try:
            self._check_host(httpx.URL(url), field)
            # The hook runs before every request, those of redirects too.
            client = httpx.AsyncClient(
                event_hooks={"request": [check_host]},
                follow_redirects=True,
                max_redirects=_MAX_REDIRECTS,
            )
            async with asyncio.timeout(_FETCH_SECONDS), client, client.stream("GET", url) as reply:
                if not reply.is_success:
                    raise BadRequest(f"the image's host answered {reply.status_code}", field)
                data = bytearray()
                async for chunk in reply.aiter_bytes():
                    data += chunk
                    self._check_size(len(data), field)
                return bytes(data)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
            raise BadRequest(f"cannot fetch the image: {type(error).__name__}", field) from None

    def _check_host(self, url: httpx.URL, field: str) -> None:
        if url.scheme not in ("http", "https") or url.host not in self._config.allowed_hosts:
            problem = "an image must be a data: URL, or come from a host in media.allowed_hosts"
            raise BadRequest(problem, field)


def _is_data(url: str) -> bool:
    return url[:5].lower() == "data:"


def _inline_urls(value: Any) -> Iterator[str]:
    """As OpenAI's chat, its Responses API and Anthropic's messages spell an image."""
    match value:
        case {"image_url": {"url": str(url)}} | {"image_url": str(url)} if _is_data(url):
            yield url
        case {"type": "image", "source": {"url": str(url)}} if _is_data(url):
            yield url
        case {"type": "image", "source": {"data": str(data)}}:
            yield f"data:;base64,{data}"
        case list(parts) | {"content": list(parts)} | {"output": list(parts)}:
            for part in parts:
                yield from _inline_urls(part)


def _decode(url: str, field: str) -> bytes:
    header, _, payload = url.partition(",")
    data = unquote_to_bytes(payload)
    if not header.lower().endswith(";base64"):
        return data
    # Tools wrap base64 into lines, drop its padding, or use the URL-safe alphabet.
    letters = b"".join(data.split()).rstrip(b"=")
    try:
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), b"-_", validate=True)
    except binascii.Error:
        raise BadRequest("the image's data: URL is not valid base64", field) from None

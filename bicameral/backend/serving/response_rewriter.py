"""Edits vLLM's reply on its way out: true statuses, one error shape, and our added fields."""

import json
import logging

from starlette.datastructures import Headers
from starlette.types import Message, Send
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.v1.engine.exceptions import EngineDeadError

from bicameral.backend.startup.failures import with_config_keys
from bicameral.chat.exchange import Exchange
from bicameral.chat.reply_fields import ReplyFields
from bicameral.errors import (
    ENGINE_STOPPED,
    BadRequest,
    BicameralError,
    EngineFault,
    Unavailable,
)

logger = logging.getLogger("ray.serve")
_DATA = b"data: {"


def from_vllm_error(error: Exception) -> BicameralError:
    if isinstance(error, BicameralError):
        return error
    if isinstance(error, EngineDeadError):
        return Unavailable(ENGINE_STOPPED)
    known = create_error_response(error).error
    if known.code >= 500 and known.code != 503:
        logger.error("The engine failed", exc_info=error)
        return EngineFault("the engine failed; its log has the cause, under this request's id")
    ours = BicameralError(with_config_keys(known.message), known.param)
    ours.status = known.code
    return ours


class ResponseRewriter:
    """An ASGI `send`. It holds a stream back until the engine has accepted the request."""

    def __init__(
        self,
        send: Send,
        exchange: Exchange | None,
        reply_fields: ReplyFields | None,
        unsupported: str,
    ) -> None:
        self._send = send
        self._exchange = exchange
        self._reply_fields = reply_fields
        self._unsupported = unsupported
        self._start: Message = {}
        self._held = b""
        self._streaming = False

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            return
        self._held += message.get("body", b"")
        more = message.get("more_body", False)
        exchange = self._exchange
        if exchange and exchange.failure:
            return  # OpenAIServer reports it, as a status if that is still possible.
        if not self._is_stream():
            if not more:
                await self._release(self._whole(self._held), more)
            return
        keep_alive = self._held.startswith(b":")
        if not exchange or exchange.started or keep_alive or not more:
            await self._release(self._events(self._held), more)

    def _is_stream(self) -> bool:
        content_type = Headers(raw=self._start["headers"]).get("content-type", "")
        return content_type.startswith("text/event-stream")

    async def _release(self, body: bytes, more: bool) -> None:
        if not self._streaming:
            self._streaming = True
            await self._send(self._start)
        self._held = b""
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    def _whole(self, body: bytes) -> bytes:
        status = self._start["status"]
        if status == 501:
            raise BadRequest(self._unsupported, "model")
        if status == 500 and b"--allowed-local-media-path" in body:
            raise BadRequest("this server reads no local files; send the media as a data: URL")
        if status == 500:
            logger.error("vLLM answered 500: %s", body[:2000])
            raise EngineFault("the engine failed; its log has the cause, under this request's id")
        if status != 200:
            return with_config_keys(body.decode()).encode()
        # vLLM answers null to a client that has left.
        if self._reply_fields is None or body == b"null":
            return body
        reply = json.loads(body)
        self._reply_fields.add_to(reply, streamed=False)
        return _dump(reply)

    def _events(self, body: bytes) -> bytes:
        if self._reply_fields is None:
            return body
        events = body.split(b"\n\n")
        for index, event in enumerate(events):
            if event.startswith(_DATA):
                chunk = json.loads(event.removeprefix(b"data: "))
                self._reply_fields.add_to(chunk, streamed=True)
                events[index] = b"data: " + _dump(chunk)
        return b"\n\n".join(events)


def _dump(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()

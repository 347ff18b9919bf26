"""`/v1/embeddings` for a sentence encoder: the vectors that its tasks are fitted to."""

import base64
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import JSONResponse, Response

from bicameral.api.context import RequestContext
from bicameral.config.encoder import EncoderConfig
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.decision.fan_out import fan_out
from bicameral.errors import BadRequest
from bicameral.tasks.text import MAX_TEXT_LENGTH

PATH = "/v1/embeddings"


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = ""
    input: Annotated[list[Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]], Field(min_length=1)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    user: str = ""


def encoder_named(config: Config, name: str | None) -> EncoderConfig | None:
    """A model of the same name comes first. With no models, a request need not name one."""
    if not name:
        return None if config.models else config.encoder
    if any(name in model.served_names for model in config.models):
        return None
    return next((one for one in config.all_encoders if name in (one.name, one.source)), None)


async def embeddings(
    encoder: EncoderConfig, fields: dict[str, Any], context: RequestContext
) -> Response:
    given = fields.get("input")
    asked = validate(_Request, fields | {"input": [given] if isinstance(given, str) else given})
    found = await fan_out(context.backend.embed(encoder.source, text) for text in asked.input)
    if asked.dimensions not in (None, width := len(found[0].vector)):
        raise BadRequest(f"this encoder's vectors have {width}", "dimensions")
    data = []
    for index, one in enumerate(found):
        if not one.vector.any():
            raise BadRequest("has nothing that this encoder can read", f"input[{index}]")
        as_text = asked.encoding_format == "base64"
        vector = base64.b64encode(one.vector.tobytes()).decode() if as_text else one.vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    tokens = sum(one.tokens for one in found)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return JSONResponse(
        {"object": "list", "model": asked.model or encoder.name, "data": data, "usage": usage}
    )

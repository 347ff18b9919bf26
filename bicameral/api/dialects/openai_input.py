"""The `input` of OpenAI's decisions, and how a conversation becomes one state."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from bicameral.api.dialects.decision_fields import Fields
from bicameral.api.dialects.states import as_text
from bicameral.api.images import ImageLoader
from bicameral.decision.types import State
from bicameral.errors import BadRequest
from bicameral.model.prompt import Image


class TextPart(Fields):
    type: Literal["input_text", "output_text"]
    text: str


class RefusalPart(Fields):
    type: Literal["refusal"]
    refusal: str


class JsonPart(Fields):
    type: Literal["input_json"]
    data: dict[str, Any] | list[Any]


class ImagePart(Fields):
    type: Literal["input_image"]
    image_url: str


def _as_parts(value: Any) -> Any:
    return [{"type": "input_text", "text": value}] if isinstance(value, str) else value


_BY_TYPE = Field(discriminator="type")
_PartList = list[Annotated[TextPart | RefusalPart | JsonPart | ImagePart, _BY_TYPE]]
Parts = Annotated[_PartList, BeforeValidator(_as_parts, json_schema_input_type=str | _PartList)]


class Message(Fields):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Parts


class FunctionCall(Fields):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class CustomCall(Fields):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    input: str


class CallOutput(Fields):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Parts


def _as_items(value: Any) -> Any:
    items = [{"role": "user", "content": value}] if isinstance(value, str) else value
    if not isinstance(items, list):
        return items
    return [{"type": "message", **item} if isinstance(item, dict) else item for item in items]


_ItemList = list[Annotated[Message | FunctionCall | CustomCall | CallOutput, _BY_TYPE]]
Input = Annotated[_ItemList, BeforeValidator(_as_items, json_schema_input_type=str | _ItemList)]


async def read_parts(parts: Parts, images: ImageLoader, field: str) -> State:
    """Each part starts on a line of its own."""
    read: list[str | Image] = []
    for index, part in enumerate(parts):
        if isinstance(part, ImagePart):
            read += ["\n", await images.load(part.image_url, f"{field}[{index}].image_url")]
        elif isinstance(part, JsonPart):
            read += ["\n", as_text(part.data)]
        else:
            read += ["\n", part.text if isinstance(part, TextPart) else part.refusal]
    return tuple(read[1:])


async def read_input(items: Input, images: ImageLoader, field: str) -> State:
    """One user message is the state as it stands. Anything more is a transcript."""
    state: list[str | Image] = []
    tools = {one.call_id: one.name for one in items if isinstance(one, FunctionCall | CustomCall)}
    for index, item in enumerate(items):
        if isinstance(item, Message):
            speaker = "" if len(items) == 1 and item.role == "user" else f"{item.role}: "
            content = await read_parts(item.content, images, f"{field}[{index}].content")
            state += ["\n\n", speaker, *content]
        elif isinstance(item, CallOutput):
            if item.call_id not in tools:
                raise BadRequest("no tool call has this id", f"{field}[{index}].call_id")
            output = await read_parts(item.output, images, f"{field}[{index}].output")
            state += ["\n\n", f"{tools[item.call_id]} returned ({item.call_id}): ", *output]
        else:
            arguments = item.arguments if isinstance(item, FunctionCall) else item.input
            state += ["\n\n", f"assistant called {item.name} ({item.call_id}): {arguments}"]
    return tuple(state[1:])

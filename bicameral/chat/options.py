"""The request fields that this server adds to vLLM's, and those of vLLM's that it refuses."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from bicameral.config.validation import validate
from bicameral.errors import BadRequest

WORKER_KEY = "bicameral"
"""Where a request's settings for our worker travel, among vLLM's extra arguments."""
_TRANSFER_FIELDS = ("kv_transfer_params", "ec_transfer_params")
_STATE_FIELDS = ("store", "background", "previous_response_id", "conversation")
_TASK_FIELDS = ("task", "task_version")
RETIRED_FIELDS = {
    "guided_choice": "structured_outputs.choice",
    "guided_json": "structured_outputs.json",
    "guided_regex": "structured_outputs.regex",
    "guided_grammar": "structured_outputs.grammar",
    "guided_whitespace_pattern": "structured_outputs.whitespace_pattern",
    "structural_tag": "structured_outputs.structural_tag",
    "guided_decoding_backend": "the server's engine.structured_outputs_config.backend",
}
"""Fields that vLLM would silently ignore, each with its replacement."""


class ReplyOptions(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    no_think: bool = False
    think_budget: Annotated[int, Field(ge=0, lt=1 << 31)] | None = None
    finish_thinking: bool | None = None
    aux_info: bool = False
    debug_info: bool = False


def take_options(body: dict[str, Any]) -> ReplyOptions:
    """Removes our fields from `body`, which is then vLLM's alone."""
    dashed = body.pop("no-think", None)
    if dashed is not None and body.setdefault("no_think", dashed) != dashed:
        raise BadRequest("differs from no-think", "no_think")
    return validate(ReplyOptions, {key: body.pop(key, None) for key in ReplyOptions.model_fields})


def refuse_retired_fields(path: str, body: dict[str, Any]) -> None:
    """Raises BadRequest for one of `RETIRED_FIELDS`, naming its replacement on this route."""
    for field, replacement in RETIRED_FIELDS.items():
        if body.get(field) is None:
            continue
        if path == "/v1/messages" and replacement.startswith("structured_outputs."):
            raise BadRequest("vLLM has retired this field; use output_config.format", field)
        raise BadRequest(f"vLLM has retired this field; use {replacement}", field)


def refuse_reserved_arguments(extras: object) -> None:
    """Raises BadRequest for a reserved key in `vllm_xargs`, which reach the worker unchecked."""
    for key in (WORKER_KEY, *_TRANSFER_FIELDS):
        if isinstance(extras, dict) and key in extras:
            raise BadRequest(f"{key} cannot be set here", "vllm_xargs")


def refuse_unsupported_fields(path: str, body: dict[str, Any], transfers: bool) -> None:
    """Raises BadRequest for a field that this server cannot honour.

    `transfers` says whether the operator configured a connector that reads transfer parameters.
    """
    if body.pop("best_of", None) not in (None, body.get("n") or 1):
        raise BadRequest("vLLM no longer ranks candidates; use n or use_beam_search", "best_of")
    for field in _TRANSFER_FIELDS:
        if body.get(field) and not transfers:
            raise BadRequest("this server has no transfer connector", field)
    refuse_reserved_arguments(body.get("vllm_xargs"))
    for field in _TASK_FIELDS:
        if body.get(field):
            raise BadRequest('ask a task on /v1/decide, or in a chat as model: "task/NAME"', field)
    for field in _STATE_FIELDS:
        if path == "/v1/responses" and body.get(field):
            raise BadRequest("this server stores no responses; send the whole conversation", field)

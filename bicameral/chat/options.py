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
_STRUCTURED_KEYS = {
    "guided_choice": "choice",
    "guided_json": "json",
    "guided_regex": "regex",
    "guided_grammar": "grammar",
    "guided_whitespace_pattern": "whitespace_pattern",
    "structural_tag": "structural_tag",
}
_BACKEND_FIELD = "guided_decoding_backend"
RETIRED_FIELDS = (*_STRUCTURED_KEYS, _BACKEND_FIELD)
"""vLLM once constrained a reply by these, and now ignores them."""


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


def rename_retired_fields(path: str, body: dict[str, Any]) -> None:
    """Moves each into `structured_outputs`, which has taken their place."""
    if body.pop(_BACKEND_FIELD, None) not in (None, "auto"):
        problem = "the backend is the server's: set engine.structured_outputs_config.backend"
        raise BadRequest(problem, _BACKEND_FIELD)
    for field, key in _STRUCTURED_KEYS.items():
        if (value := body.pop(field, None)) is not None:
            structured = body.get("structured_outputs") or {}
            if not isinstance(structured, dict) or structured.get(key) not in (None, value):
                raise BadRequest(f"differs from structured_outputs.{key}, which replaces it", field)
            if path == "/v1/messages":
                raise BadRequest("this route has output_config.format in its place", field)
            body["structured_outputs"] = structured | {key: value}


def refuse_reserved_arguments(extras: object) -> None:
    """`extras` is a caller's `vllm_xargs`, which vLLM hands to the worker as it is."""
    for key in (WORKER_KEY, *_TRANSFER_FIELDS):
        if isinstance(extras, dict) and key in extras:
            raise BadRequest(f"{key} cannot be set here", "vllm_xargs")


def refuse_unsupported_fields(path: str, body: dict[str, Any], transfers: bool) -> None:
    """`transfers`: whether the operator configured a connector that reads transfer parameters."""
    if body.pop("best_of", None) not in (None, body.get("n") or 1):
        raise BadRequest("vLLM no longer ranks candidates; use n or use_beam_search", "best_of")
    for field in _TRANSFER_FIELDS:
        if body.get(field) and not transfers:
            raise BadRequest("this server has no transfer connector", field)
    refuse_reserved_arguments(body.get("vllm_xargs"))
    for field in filter(body.get, _TASK_FIELDS):
        raise BadRequest('ask a task on /v1/decide, or in a chat as model: "task/NAME"', field)
    for field in _STATE_FIELDS if path == "/v1/responses" else ():
        if body.get(field):
            raise BadRequest("this server stores no responses; send the whole conversation", field)

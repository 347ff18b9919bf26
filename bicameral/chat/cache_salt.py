"""Keeps each caller's prompts apart from the others' in the prefix cache."""

import hashlib
import json


def caller_salt(caller: str | None, own_salt: str | None) -> str | None:
    """The cache salt for a caller's request, which may have a salt of its own.

    No `own_salt` gives the salt of another caller, or that of a fit, which has none.
    `caller` is None on a server without keys, where all callers are one.
    """
    if caller is None:
        return own_salt
    return hashlib.sha256(json.dumps([caller, own_salt or None]).encode()).hexdigest()


def salt_media_ids(value: object, caller: str) -> bool:
    """Makes each content part's `uuid` the caller's own, in place. Says whether there was one.

    vLLM caches an image under its `uuid`, so one caller's id would otherwise fetch another's image.
    """
    match value:
        case {"content": list(parts)} | {"output": list(parts)} | list(parts):
            return sum(salt_media_ids(part, caller) for part in parts) > 0
        case dict() if value.get("uuid") is not None:
            value["uuid"] = caller_salt(caller, str(value["uuid"]))
            return True
    return False

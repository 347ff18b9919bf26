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

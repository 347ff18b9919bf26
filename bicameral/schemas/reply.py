"""The base of every reply."""

from pydantic import BaseModel, ConfigDict


class Reply(BaseModel):
    """It keeps the fields that it does not declare, so that a client can read a newer server."""

    model_config = ConfigDict(extra="allow", frozen=True)

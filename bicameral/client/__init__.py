"""A typed client of a Bicameral server, for decisions and tasks. docs/client.md describes it."""

from bicameral.client.asynchronous import AsyncClient
from bicameral.client.replies import (
    Certificate,
    Decision,
    Feedback,
    LoggedDecision,
    RowsAdded,
    StoredRow,
    Task,
    Version,
)
from bicameral.client.synchronous import Client
from bicameral.errors import BicameralError

__all__ = [
    "AsyncClient",
    "BicameralError",
    "Certificate",
    "Client",
    "Decision",
    "Feedback",
    "LoggedDecision",
    "RowsAdded",
    "StoredRow",
    "Task",
    "Version",
]

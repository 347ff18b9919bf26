"""A typed client of a Bicameral server, for decisions and tasks. docs/client.md describes it."""

from bicameral.client.asynchronous import AsyncClient
from bicameral.client.synchronous import Client
from bicameral.errors import BicameralError
from bicameral.schemas.decisions import Decision
from bicameral.schemas.promise import Certificate
from bicameral.schemas.tasks import (
    Feedback,
    Job,
    LoggedDecision,
    RowsAdded,
    StoredRow,
    StoredText,
    Task,
    TextsAdded,
    Version,
)

__all__ = [
    "AsyncClient",
    "BicameralError",
    "Certificate",
    "Client",
    "Decision",
    "Feedback",
    "Job",
    "LoggedDecision",
    "RowsAdded",
    "StoredRow",
    "StoredText",
    "Task",
    "TextsAdded",
    "Version",
]

"""The dialects that ask many questions about one state. To add one, list its file here."""

from typing import Any

from bicameral.api.dialects import openai_decisions, typesafe
from bicameral.api.dialects.batch import Dialect

DIALECTS: tuple[Dialect[Any], ...] = (typesafe.DIALECT, openai_decisions.DIALECT)

"""The formats of decision models. To add one, write its file and list it here."""

from bicameral.decision.formats import d1, d3, decider
from bicameral.decision.formats.code_readout import CONFIG_FILE
from bicameral.decision.formats.format import Files, unknown_format
from bicameral.model.decision_model import DecisionModel

FORMATS = {one.name: one for one in (d3.FORMAT, decider.FORMAT, d1.FORMAT)}


def recognise(files: Files) -> DecisionModel | None:
    """None for a stock model. Raises ConfigError for a decision model of any other format."""
    for one in FORMATS.values():
        if found := one.recognise(files):
            return found
    if (config := files(CONFIG_FILE)) is not None:
        named = {key: config.get(key) for key in ("format_id", "format_version")}
        raise unknown_format(f"its {CONFIG_FILE} has {named}")
    if "knowline_config" in (files("config.json") or {}):
        raise unknown_format("its config.json has a knowline_config")
    return None

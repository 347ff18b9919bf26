"""The checks that need no model: the config, and the files that it names."""

from collections.abc import Mapping
from typing import Any

from bicameral.config import Config, parse_config
from bicameral.decision.head import load_head, load_temperatures
from bicameral.errors import ConfigError


def checked_config(args: Mapping[str, Any]) -> Config:
    config = parse_config(args)
    for index, model in enumerate(config.models):
        try:
            load_head(model.decide.head)
            load_temperatures(model.decide)
        except ConfigError as error:
            raise ConfigError(error.message, f"models[{index}].{error.param}") from None
    return config

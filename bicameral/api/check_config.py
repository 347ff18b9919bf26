"""The checks that need no model: the config, and the files that it names."""

from collections.abc import Mapping
from typing import Any

from bicameral.config.environment import admin_keys, api_keys, database_url
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config, parse_config
from bicameral.config.steering import SteeringConfig
from bicameral.decision.readouts import find_readout
from bicameral.decision.system1 import prompt_form
from bicameral.decision.thinking_settings import check_early_exit, default_limits
from bicameral.errors import BadRequest, ConfigError, NotFound
from bicameral.model.calibration import load_calibration
from bicameral.model.decision_adapter import load_adapter
from bicameral.model.families import find_family
from bicameral.steering.settings import SteeringRequest
from bicameral.tasks.folder import check_served_folders


def checked_config(args: Mapping[str, Any]) -> Config:
    config = parse_config(args)
    api_keys(config.require_api_key)
    admin_keys()
    database_url()
    for index, model in enumerate(config.models):
        try:
            find_family("", model.profile.family)
            find_readout(model.decide.readout)
            adapter = load_adapter(model.decide.head)
            load_calibration(model.decide)
            _check_system2(config, model)
            check_served_folders(config, model, prompt_form(model.decide, adapter))
            _check_present(model.steering)
        except ConfigError as error:
            raise error.under(f"models[{index}]") from None
    check_served_folders(config)
    return config


def _check_system2(config: Config, model: ModelConfig) -> None:
    try:
        thinker = config.system2_model(model)
        if default_limits(model, thinker)[1]:
            check_early_exit(thinker, SteeringRequest())
    except (BadRequest, NotFound) as error:
        raise ConfigError(error.message, f"decide.{error.param}") from None


def _check_present(config: SteeringConfig) -> None:
    """Their contents are checked by the Engine, which has torch and knows the model's shape."""
    paths = {f"directions.{name}": path for name, path in config.directions.items()}
    for key, path in {**paths, "probe": config.probe, "heads": config.heads}.items():
        if path and not path.exists():
            raise ConfigError(f"{path} is missing", f"steering.{key}")

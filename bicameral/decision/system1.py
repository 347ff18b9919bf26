"""System 1: probabilities from forward passes alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from bicameral.config.decide import STOCK_KEYS, DecideConfig
from bicameral.config.model import ModelConfig
from bicameral.config.types import Strategy, TournamentMerge
from bicameral.decision.adapter_pass import AdapterPass
from bicameral.decision.format_pass import FormatPass
from bicameral.decision.reader import Reader, UsageReader
from bicameral.decision.stock_pass import StockPass
from bicameral.decision.strategies import (
    count_passes,
    in_given_order,
    overall_label_mass,
    run_strategy,
)
from bicameral.decision.types import Distribution, ModelInfo, Question, System1Result
from bicameral.errors import ConfigError
from bicameral.model.calibration import Conditions
from bicameral.model.decision_adapter import DecisionAdapter
from bicameral.model.spec import ModelSpec
from bicameral.model.template import template_variables
from bicameral.model.tokenizer import PromptTokenizer


def prompt_form(config: DecideConfig, adapter: DecisionAdapter | None) -> str:
    """Names the prompt that a calibration or a task's bias correction is tied to."""
    return f"head {adapter.digest}" if adapter else config.prompt


def _refuse_stock_settings(config: DecideConfig, format_name: str) -> None:
    if unused := config.model_fields_set & STOCK_KEYS:
        problem = f"applies to a stock model, and this is a {format_name} model"
        raise ConfigError(problem, f"decide.{min(unused)}")


class Scorer:
    """Its constructor checks that the settings, the adapter and the tokenizer fit together."""

    def __init__(self, model: ModelConfig, spec: ModelSpec) -> None:
        config = model.decide
        self.tokenizer = tokenizer = PromptTokenizer(spec)
        self._pass: AdapterPass | FormatPass | StockPass
        default: Strategy = "single"
        if found := spec.decision_model:
            _refuse_stock_settings(config, found.format)
            self._pass, default = FormatPass(spec, tokenizer), "tournament"
        elif spec.adapter and config.head:
            lora = config.head.name if config.head.adapter else None
            self._pass = AdapterPass(spec, tokenizer, lora)
            default = spec.profile.family.adapter_strategy
        else:
            self._pass = StockPass(config, spec, tokenizer)

        is_trained, family = not isinstance(self._pass, StockPass), spec.profile.family
        self._merge: TournamentMerge = config.tournament_merge or (
            "jev" if spec.adapter else "odds"
        )
        can_think = spec.chat_template is not None and not found
        if config.thinks_itself and not can_think:
            cause = "it is a decision model" if found else "it has no chat template"
            problem = f"this model cannot think, since {cause}; name another in system2_model"
            raise ConfigError(problem, "decide.system2")
        # The config's version implies a strategy, for a model that is not known to be trained.
        strategy = config.strategy if not found or "strategy" in config.model_fields_set else None
        self.prompt_form = prompt_form(config, spec.adapter)
        defaults = Conditions(
            model=spec.identity,
            prompt=self.prompt_form,
            readout=None if is_trained else config.readout,
            layout=None if is_trained else config.layout,
            strategy=strategy or default,
            shortlist=config.shortlist,
        )
        # A file that does not say how it was asked is another tool's, or older than these two.
        plain = {"shortlist": 0} | ({"strategy": "single"} if strategy == "rotate" else {})
        has_family_tokens = isinstance(self._pass, StockPass) and self._pass.has_family_tokens
        if has_family_tokens and not spec.calibrated_with_family_prompt:
            plain["prompt"] = f"{self.prompt_form} without its family's tokens"
        unstated = defaults.model_copy(update=plain)
        template = hashlib.sha256((spec.chat_template or "").encode()).hexdigest()[:16]
        self.info = ModelInfo(
            name=model.name,
            model_type=spec.model_type,
            protocol=self._pass.protocol,
            is_trained=is_trained,
            generates=not (found and found.readout),
            batch_size=spec.batch_size,
            max_options=self._pass.max_options,
            native_choice_options=self._pass.native_options,
            temperatures=spec.temperatures,
            prompt_version=spec.prompt_version,
            defaults=defaults,
            calibrated_for={
                kind: spec.conditions.get(kind, unstated) for kind in spec.temperatures
            },
            strategy=defaults.strategy,
            system2_available=can_think and config.system2 is not False,
            template_variables=template_variables(spec.chat_template),
            steering=spec.steering,
            hybrid=spec.hybrid,
            readout=config.readout,
            fingerprint=spec.fingerprint,
            template_digest=template,
            prompt_files=spec.adapter_files if found or self.prompt_form != "chat" else template,
            family=family.name,
            markers=spec.profile.markers,
            efforts=family.efforts,
            dtype=spec.dtype,
            identity=spec.identity,
            limit=tokenizer.limit,
        )

    async def decide(self, reader: Reader, question: Question) -> System1Result:
        counted = UsageReader(reader, question.cache_key, question.traced)
        order, adaptation = self._pass.order(question), self.info.adaptation(question)
        if adaptation == "rotate":
            order = question.sorted_order
        arranged, masses = question.showing(order), []

        async def ask(shown: Sequence[int]) -> Distribution:
            probabilities, mass = await self._pass.ask(counted, arranged, shown)
            if mass is not None:
                masses.append(mass)
            return probabilities

        found = await run_strategy(adaptation, ask, len(order), question.text, self._merge)
        return System1Result(
            in_given_order(order, found),
            adaptation,
            self._is_calibrated(question, adaptation),
            counted.usage,
            counted.reads,
            label_mass=overall_label_mass(adaptation, masses) if masses else None,
        )

    def _is_calibrated(self, question: Question, adaptation: str) -> bool:
        """Whether the kind's temperature was fitted to questions that were asked in this way."""
        info, count = self.info, len(question.options)
        if (fitted := info.calibrated_for.get(question.kind)) is None:
            return False
        if question.kind == "choice" and (question.shortlist or 0) != fitted.shortlist:
            return False
        as_fitted = replace(info, strategy=fitted.strategy)
        strategies = adaptation, as_fitted.adaptation(replace(question, strategy=None))
        used = {one if count_passes(one, count) > 1 else "single" for one in strategies}
        same_model = (fitted.model, fitted.prompt) == (info.identity, self.prompt_form)
        return same_model and len(used) == 1 and self._pass.same_prompt(question, fitted)

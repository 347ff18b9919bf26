"""System 1: probabilities from forward passes alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from bicameral.config.decide import DecideConfig
from bicameral.config.model import ModelConfig
from bicameral.config.types import Strategy, TournamentMerge
from bicameral.decision.adapter_pass import AdapterPass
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


class Scorer:
    """Its constructor checks that the settings, the adapter and the tokenizer fit together."""

    def __init__(self, model: ModelConfig, spec: ModelSpec) -> None:
        config = model.decide
        self.tokenizer = tokenizer = PromptTokenizer(spec)
        self._pass: AdapterPass | StockPass
        if spec.adapter and config.head:
            lora = config.head.name if config.head.adapter else None
            self._pass = AdapterPass(spec, tokenizer, lora)
        else:
            self._pass = StockPass(config, spec, tokenizer)

        has_adapter = spec.adapter is not None
        family = spec.profile.family
        default: Strategy = family.adapter_strategy if has_adapter else "single"
        self._merge: TournamentMerge = config.tournament_merge or ("jev" if has_adapter else "odds")
        thinks = config.system2 or (config.thinking != "off" and not config.system2_model)
        if spec.chat_template is None and thinks:
            raise ConfigError("System 2 needs a model with a chat template", "decide.system2")
        self.prompt_form = prompt_form(config, spec.adapter)
        defaults = Conditions(
            model=spec.identity,
            prompt=self.prompt_form,
            readout=None if has_adapter else config.readout,
            layout=None if has_adapter else config.layout,
            strategy=config.strategy or default,
            shortlist=config.shortlist,
        )
        # A file that does not say how it was asked is another tool's, or older than these two.
        plain = {"shortlist": 0} | ({"strategy": "single"} if config.strategy == "rotate" else {})
        unstated = defaults.model_copy(update=plain)
        template = hashlib.sha256((spec.chat_template or "").encode()).hexdigest()[:16]
        self.info = ModelInfo(
            name=model.name,
            model_type=spec.model_type,
            protocol=self._pass.protocol,
            has_adapter=has_adapter,
            max_options=self._pass.max_options,
            native_choice_options=self._pass.native_options,
            temperatures=spec.temperatures,
            prompt_version=spec.prompt_version,
            defaults=defaults,
            calibrated_for={
                kind: spec.conditions.get(kind, unstated) for kind in spec.temperatures
            },
            strategy=defaults.strategy,
            system2_available=spec.chat_template is not None and config.system2 is not False,
            template_variables=template_variables(spec.chat_template),
            steering=spec.steering,
            hybrid=spec.hybrid,
            readout=config.readout,
            fingerprint=spec.fingerprint,
            template_digest=template,
            prompt_files=template if self.prompt_form == "chat" else spec.adapter_files,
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

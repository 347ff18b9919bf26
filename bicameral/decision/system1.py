"""System 1: probabilities from forward passes alone."""

from functools import partial

from bicameral.config.decide import DecideConfig
from bicameral.config.model import ModelConfig
from bicameral.config.types import Strategy, TournamentMerge
from bicameral.decision.adapter_pass import AdapterPass
from bicameral.decision.reader import Reader, UsageReader
from bicameral.decision.stock_pass import StockPass
from bicameral.decision.strategies import permute, tournament
from bicameral.decision.types import ModelInfo, Question, System1Result
from bicameral.errors import ConfigError
from bicameral.model.decision_adapter import DecisionAdapter
from bicameral.model.spec import ModelSpec
from bicameral.model.template import template_variables
from bicameral.model.tokenizer import PromptTokenizer


def prompt_form(config: DecideConfig, adapter: DecisionAdapter | None) -> str:
    """Names the prompt that a task's bias correction is tied to."""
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
        if spec.chat_template is None and (config.system2 or config.thinking != "off"):
            raise ConfigError("System 2 needs a model with a chat template", "decide.system2")
        self.info = ModelInfo(
            name=model.name,
            model_type=spec.model_type,
            protocol=self._pass.protocol,
            has_adapter=has_adapter,
            max_options=self._pass.max_options,
            native_choice_options=self._pass.native_options,
            temperatures=spec.temperatures,
            strategy=config.strategy or default,
            system2_available=spec.chat_template is not None and config.system2 is not False,
            template_variables=template_variables(spec.chat_template),
            steering=spec.steering,
            hybrid=spec.hybrid,
            readout=config.readout,
            fingerprint=spec.fingerprint,
            family=family.name,
            markers=spec.profile.markers,
            efforts=family.efforts,
            dtype=spec.dtype,
            identity=spec.identity,
        )
        self.prompt_form = prompt_form(config, spec.adapter)

    async def decide(self, reader: Reader, question: Question) -> System1Result:
        counted = UsageReader(reader, question.cache_key, question.traced)
        ask = partial(self._pass.ask, counted, question)
        count = len(question.options)
        adaptation = self.info.adaptation(question)
        if adaptation == "tournament":
            probabilities = await tournament(ask, count, self._merge)
        elif adaptation == "permute":
            probabilities = await permute(ask, count, question.text)
        else:
            probabilities = await ask(range(count))
        calibrated = question.kind in self.info.temperatures
        usage, reads = counted.usage, counted.reads
        return System1Result(probabilities, adaptation, calibrated, usage, reads=reads)

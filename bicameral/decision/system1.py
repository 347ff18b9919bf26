"""System 1: probabilities from forward passes alone."""

from functools import partial

from bicameral.config import ModelConfig, Strategy, TournamentMerge
from bicameral.decision.card import ModelCard
from bicameral.decision.prompt import Encoder
from bicameral.decision.reader import MeteredReader, Reader
from bicameral.decision.stock import StockPass
from bicameral.decision.strategies import permute, tournament
from bicameral.decision.template import template_variables
from bicameral.decision.trained import TrainedPass
from bicameral.decision.types import Intuition, ModelInfo, Question
from bicameral.errors import ConfigError


class Intuiter:
    """Building one checks that the settings, the head and the tokenizer fit together."""

    def __init__(self, model: ModelConfig, card: ModelCard) -> None:
        config, encoder = model.decide, Encoder(card)
        self._pass: TrainedPass | StockPass
        if card.head and config.head:
            adapter = config.head.name if config.head.adapter else None
            self._pass = TrainedPass(card.head, card, encoder, adapter)
        else:
            self._pass = StockPass(config, card, encoder)

        trained = card.head is not None
        usual: Strategy = "tournament" if trained and card.profile.family == "gemma" else "single"
        self._merge: TournamentMerge = config.tournament_merge or ("jev" if trained else "odds")
        if card.chat_template is None and (config.system2 or config.thinking != "off"):
            raise ConfigError("System 2 needs a model with a chat template", "decide.system2")
        self.info = ModelInfo(
            name=model.name,
            model_type=card.model_type,
            protocol=self._pass.protocol,
            trained=trained,
            max_options=self._pass.max_options,
            native_choice_options=self._pass.native_options,
            temperatures=card.temperatures,
            strategy=config.strategy or usual,
            system2_available=card.chat_template is not None and config.system2 is not False,
            template_variables=template_variables(card.chat_template),
            steering=card.steering,
            hybrid=card.hybrid,
        )

    async def decide(self, reader: Reader, question: Question) -> Intuition:
        metered = MeteredReader(reader, question.cache_key)
        ask = partial(self._pass.ask, metered, question)
        count = len(question.options)
        adaptation = self._adaptation(question)
        if adaptation == "tournament":
            probabilities = await tournament(ask, count, self._merge)
        elif adaptation == "permute":
            probabilities = await permute(ask, count, question.text)
        else:
            probabilities = await ask(range(count))
        calibrated = question.kind in self.info.temperatures
        return Intuition(probabilities, adaptation, calibrated, metered.usage)

    def _adaptation(self, question: Question) -> str:
        if question.kind != "choice":
            return "native" if self.info.trained else "single"
        if len(question.options) <= self.info.native_choice_options:
            return "native"
        return question.strategy or self.info.strategy

"""System 1: probabilities from forward passes alone."""

from dataclasses import replace
from functools import partial

from bicameral.config import ModelConfig, Strategy, TournamentMerge
from bicameral.decision.card import ModelCard
from bicameral.decision.fitted import base_question, correct, head_read
from bicameral.decision.probability import softmax
from bicameral.decision.prompt import Encoder
from bicameral.decision.reader import MeteredReader, Reader
from bicameral.decision.stock import StockPass
from bicameral.decision.strategies import permute, tournament
from bicameral.decision.tasks import Corrected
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
        family = card.profile.family
        usual: Strategy = family.adapter_strategy if trained else "single"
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
            tasks={name: task.info(name) for name, task in card.tasks.items()},
            readout=config.readout,
            edition=card.edition,
            family=family.name,
            markers=card.profile.markers,
            efforts=family.efforts,
            dtype=card.dtype,
        )
        self.prompt_form = f"head {card.head.digest}" if card.head else config.prompt
        self._encoder, self._tasks = encoder, card.tasks
        corrected = {
            n: t.answerer for n, t in card.tasks.items() if isinstance(t.answerer, Corrected)
        }
        for name, answerer in corrected.items():
            if answerer.prompt != self.prompt_form:
                raise ConfigError(
                    f"{name} was fitted to the {answerer.prompt} prompt, and this model now has "
                    f"the {self.prompt_form} one; fit it again",
                    "decide.tasks",
                )
        # A task's correction was fitted without the temperatures, and takes their place.
        bare = replace(card, temperatures={}, tasks={})
        self._for_version = {
            version: Intuiter(model, replace(bare, profile=card.profile.for_task_version(version)))
            for version in {task.version for task in card.tasks.values()}
        }

    async def decide(self, reader: Reader, question: Question) -> Intuition:
        if question.task is not None:
            return await self._decide_task(reader, question, question.task)
        metered = MeteredReader(reader, question.cache_key, question.traced)
        ask = partial(self._pass.ask, metered, question)
        count = len(question.options)
        adaptation = self.info.adaptation(question)
        if adaptation == "tournament":
            probabilities = await tournament(ask, count, self._merge)
        elif adaptation == "permute":
            probabilities = await permute(ask, count, question.text)
        else:
            probabilities = await ask(range(count))
        calibrated = question.kind in self.info.temperatures
        return Intuition(probabilities, adaptation, calibrated, metered.usage, reads=metered.reads)

    async def _decide_task(self, reader: Reader, question: Question, name: str) -> Intuition:
        task, metered = (
            self._tasks[name],
            MeteredReader(reader, question.cache_key, question.traced),
        )
        own = replace(question, text=task.question, options=task.options)
        fitted_to = self._for_version[task.version]
        if isinstance(task.answerer, Corrected):
            base = await fitted_to.decide(metered, base_question(own, task.answerer))
            probabilities, adaptation = correct(base.probabilities, task.answerer), base.adaptation
        else:
            scores = await metered.read(head_read(fitted_to._encoder, own, name))
            probabilities, adaptation = softmax(scores.values), "native"
        by_option = dict(zip(task.options, probabilities, strict=True))
        ordered = [by_option[option] for option in question.options]
        return Intuition(ordered, adaptation, True, metered.usage, name, metered.reads)

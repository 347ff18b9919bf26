"""The questions and results that pass between deployments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

from bicameral.config.decide import EarlyExit
from bicameral.config.types import Kind, Layout, PromptVersion, Strategy, ThinkingMode
from bicameral.decision.answers import Answer, answer_of
from bicameral.decision.options import can_narrow, can_reorder
from bicameral.decision.readouts import ReadoutName
from bicameral.model.calibration import Conditions
from bicameral.model.family import Markers
from bicameral.model.identity import Identity
from bicameral.model.prompt import Image
from bicameral.model.spec import SteeringCatalog
from bicameral.model.tokenizer import LengthLimit
from bicameral.schemas.decisions import Shortlist
from bicameral.schemas.promise import Budget, Certificate, NotAccepted
from bicameral.schemas.stages import SkippedStage, StageName
from bicameral.steering.settings import Controls

Distribution = list[float]

State = tuple[str | Image, ...]


@dataclass(frozen=True)
class Example:
    state: State
    answer: int
    """An index into the question's options."""


@dataclass(frozen=True)
class Policy:
    """What a task's settings and a version's certificate say about its decisions."""

    task_id: int | None = None
    """The task's id in the registry, which a deleted task's successor does not share."""
    budget: Budget = field(default_factory=Budget)
    certificate: Certificate | None = None
    """The one in force. Without one, nothing is accepted."""
    withdrawn: bool = False
    """Whether the version has lost a certificate, because it was shown to be wrong."""
    audit_rate: float | None = None
    """None if decisions are not logged."""
    abstain_label: str | None = None

    def not_accepted(
        self, kind: Kind, options: Sequence[str], result: "System1Result"
    ) -> NotAccepted | None:
        """Why the version's answer is outside the promise. None if it is inside."""
        out_of_scope = result.out_of_scope or 0
        if self.certificate is None:
            return "withdrawn" if self.withdrawn else "uncertified"
        if result.overridden:
            return "overridden"
        if result.warning:
            return "model_changed"
        if result.skipped:
            return result.skipped.reason
        answer, sureness, _ = answer_of(kind, options, result.probabilities)
        if kind == "multilabel":
            sureness = self.certificate.set_sureness(options, result.probabilities)
        accepts = partial(self.certificate.accepts, answer, sureness, out_of_scope)
        if accepts():
            return None if accepts(without=result.outage) else "stage_unavailable"
        if out_of_scope >= 1:
            return "out_of_scope"
        return "unsure" if self.certificate.threshold_of(answer) < math.inf else "not_covered"


@dataclass(frozen=True)
class TaskInfo:
    """One version of a task, without its weights."""

    name: str
    version: int
    digest: str
    model: str | None
    """The configured model that it belongs to: the one that it uses, or that its settings name."""
    kind: Kind
    question: str
    options: tuple[str, ...]
    method: str
    """For replies. What a caller needs to know of the classifier is in the next three."""
    features: Literal["encoder", "model"]
    shows_rows: bool = False
    single_read: bool = False
    stages: tuple[StageName, ...] = ()
    """Empty unless it answers in stages."""
    descriptions: dict[str, str] = field(default_factory=dict)
    none_label: str | None = None
    policy: Policy = field(default_factory=Policy)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each option's index, by its name or as a dialect writes it with its description."""
        own = {option: index for index, option in enumerate(self.options)}
        return {f"{name}: {text}": own[name] for name, text in self.descriptions.items()} | own

    def spelled(self, options: Sequence[str]) -> list[str]:
        """A request's `options`, as the task spells them."""
        return [self.options[self.positions[option]] for option in options]

    def answer(self, options: Sequence[str], probabilities: Distribution) -> Answer:
        return answer_of(self.kind, self.spelled(options), probabilities)


@dataclass(frozen=True)
class SkippedTask:
    """A task that asks the request's question, and why it did not answer."""

    task: str
    reason: str


@dataclass(frozen=True)
class Question:
    kind: Kind
    text: str
    options: tuple[str, ...]
    state: State = ()
    examples: tuple[Example, ...] = ()
    strategy: Strategy | None = None
    readout: ReadoutName | None = None
    layout: Layout | None = None
    shortlist: int | None = None
    """None is the model's default, and 0 is none."""
    prompt_version: PromptVersion | None = None
    """A task's stage is asked with the prompts of its fit, and without the model's temperatures."""
    task: TaskInfo | None = None
    """The task that answers it, whose options are these in its own order."""
    ordered: bool = False
    """Whether the options are the levels of a scale, whose order has a meaning."""
    cache_key: str | None = None
    """Passes share cached prefixes only with others of the same key."""
    traced: bool = False
    """Whether System 1 returns the reads that it made."""
    logged: bool = True
    """False for a test of a task, which must not pass for its traffic."""
    subject: str | None = None
    """Whose text it is, so that it can be erased from the log."""
    fingerprint: str = ""
    """The fingerprint of the `ModelInfo` that the question was checked against."""

    @property
    def has_free_order(self) -> bool:
        return self.kind == "choice" and not self.ordered and can_reorder(self.options)

    @property
    def can_narrow(self) -> bool:
        return self.kind == "choice" and not self.ordered and can_narrow(self.options)

    @property
    def sorted_order(self) -> list[int]:
        """The options' indices in an order that the request's does not affect, if it is free."""
        given = range(len(self.options))
        return sorted(given, key=self.options.__getitem__) if self.has_free_order else list(given)

    def showing(self, shown: Sequence[int]) -> Self:
        """With only those options, in that order, and the examples that they answer."""
        place = {option: index for index, option in enumerate(shown)}
        examples = (Example(e.state, place[e.answer]) for e in self.examples if e.answer in place)
        return replace(
            self, options=tuple(self.options[i] for i in shown), examples=tuple(examples)
        )

    @property
    def has_budget(self) -> bool:
        return self.task is not None and self.task.policy.budget.is_set

    def not_accepted(self, result: "System1Result") -> NotAccepted | None:
        """Why the result is outside its task's promise. None if it is inside, or there is none."""
        if self.task is None or not self.has_budget:
            return None
        return self.task.policy.not_accepted(self.kind, self.task.spelled(self.options), result)

    @property
    def longest_field(self) -> str:
        """The request field to blame for a prompt that does not fit."""
        sizes = {
            "state": state_size(self.state),
            "question": len(self.text),
            "options": sum(map(len, self.options)),
            "examples": sum(state_size(example.state) for example in self.examples),
        }
        return max(sizes, key=sizes.__getitem__)


_CHARACTERS_PER_IMAGE = 4000


def text_length(state: State) -> int:
    return sum(len(part) for part in state if isinstance(part, str))


def state_size(state: State) -> int:
    """A rough length in characters, for choices that need no tokenizer."""
    return sum(len(part) if isinstance(part, str) else _CHARACTERS_PER_IMAGE for part in state)


@dataclass(frozen=True)
class Thinking:
    """A request's settings for System 2. None means the model's default."""

    mode: ThinkingMode | None = None
    threshold: float | None = None
    budget: int | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    system2_only: bool = False
    controls: Controls = field(default_factory=Controls)
    early_exit: EarlyExit | bool | None = None
    """System 2 itself gets only a rule or None."""
    model: str | None = None
    with_examples: bool = False
    """Whether the thought is shown the question's examples, as that of a task's stage is."""
    returned: bool = False
    """Whether the caller gets the thought's text."""

    def strategy(self, question: Question) -> Strategy:
        """Beside System 1, the strategy is System 1's, and there is one thought."""
        applies = self.system2_only and question.kind == "choice"
        return (question.strategy or "single") if applies else "single"


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    passes: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cached_tokens + other.cached_tokens,
            self.passes + other.passes,
        )

    @property
    def computed_tokens(self) -> int:
        return self.prompt_tokens - self.cached_tokens + self.completion_tokens


@dataclass(frozen=True)
class TracedRead:
    input_ids: list[int]
    labels: list[int]
    logprobs: list[float]
    adapter: str | None


@dataclass(frozen=True)
class Step:
    """One stage of a version that a text went through."""

    stage: StageName
    model: str
    probabilities: Distribution
    """Combined with the earlier stages'."""
    usage: Usage
    thought: "System2Result | None" = None

    @property
    def tokens(self) -> int:
        """What it cost a language model. An encoder's tokens cost next to nothing."""
        return 0 if self.stage == "encoder" else self.usage.computed_tokens


@dataclass(frozen=True)
class System1Result:
    """A model's or a version's own answer. With `steps`, a thought may be part of it."""

    probabilities: Distribution
    adaptation: str
    calibrated: bool
    usage: Usage
    reads: tuple[TracedRead, ...] = ()
    encoder: str | None = None
    """The sentence encoder, if that answered in place of the language model."""
    warning: str | None = None
    """Why the task's probabilities cannot be trusted."""
    out_of_scope: float | None = None
    """Only a task has it."""
    label_mass: float | None = None
    """Only a stock model without a task has it."""
    shortlist: Shortlist | None = None
    steps: tuple[Step, ...] = ()
    """The rest is for a version that has stages. `usage` leaves out a step's thought."""
    skipped: SkippedStage | None = None
    overridden: bool = False
    """Whether the request changed how a stage works."""
    outage: StageName | None = None
    """The first stage after those that answered, if any, that is failing for other texts."""


@dataclass(frozen=True)
class System2Result:
    probabilities: Distribution
    reasoning: str
    tokens: int
    seconds: float
    finished: bool
    usage: Usage
    ended_early: bool = False
    label_mass: float | None = None
    adaptation: Strategy = "single"
    controls: Controls = field(default_factory=Controls)


@dataclass(frozen=True)
class ModelInfo:
    """How a model decides, with every default filled in."""

    name: str
    model_type: str
    protocol: str
    is_trained: bool
    """Whether it has a decision adapter or is a decision model, so that its prompt is fixed."""
    generates: bool
    batch_size: int
    max_options: int
    native_choice_options: int
    temperatures: dict[Kind, float]
    prompt_version: PromptVersion
    defaults: Conditions
    """How a question that overrides nothing is asked."""
    calibrated_for: dict[Kind, Conditions]
    strategy: Strategy
    system2_available: bool
    template_variables: frozenset[str]
    steering: SteeringCatalog
    hybrid: bool
    readout: ReadoutName
    fingerprint: str
    template_digest: str
    prompt_files: str
    """A digest of what System 1 uses beside the weights: a decision adapter, or the template."""
    family: str
    markers: Markers | None
    efforts: tuple[str, ...] | None
    dtype: str
    identity: Identity
    limit: LengthLimit

    def adaptation(self, question: Question) -> str:
        if question.kind != "choice":
            return "native" if self.is_trained else "single"
        if len(question.options) <= self.native_choice_options:
            return "native"
        if question.strategy:
            return question.strategy
        keeps_order = self.strategy == "rotate" and not question.has_free_order
        return "single" if keeps_order else self.strategy

"""Decision metrics, for Ray's Prometheus endpoint. Each Engine exports vLLM's own."""

from collections.abc import Container
from itertools import compress

from ray.util.metrics import Counter, Histogram

from bicameral.decision.answers import answer_of
from bicameral.decision.pipeline import Decision
from bicameral.decision.types import Question
from deployments.serve.scrape import scrape_cluster

_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
_CONFIDENCES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
_TOKENS = [16, 64, 256, 1024, 4096, 16384]
_OUT_OF_SCOPE = 0.5
_TASK_COUNTERS = {
    "decisions": "Decisions answered by a task.",
    "accepted": "Those within its error budget.",
    "thoughts": "Those handed to System 2.",
    "out_of_scope": f"Those with an out_of_scope of {_OUT_OF_SCOPE} or more.",
}
_STAGE_COUNTERS = {
    "decisions": "Decisions that a stage of a task was the last to answer.",
    "accepted": "Those within the task's error budget.",
    "tokens": "Tokens that a stage's language model computed.",
}


class RayMetrics:
    def __init__(self) -> None:
        model = ("model",)
        self._decisions = Counter(
            "bicameral_decisions", "Decisions answered.", (*model, "kind", "strategy", "system")
        )
        self._seconds = Histogram(
            "bicameral_decision_seconds", "Time to decide.", _SECONDS, (*model, "system")
        )
        self._confidence = Histogram(
            "bicameral_decision_confidence", "The top probability.", _CONFIDENCES, (*model, "kind")
        )
        self._thinking = Histogram("bicameral_thinking_tokens", "Thought length.", _TOKENS, model)
        self._thoughts = Counter(
            "bicameral_thoughts", "Decisions that thought.", (*model, "asked_by", "ending")
        )
        self._passes = Counter("bicameral_passes", "Engine requests of decisions.", model)
        self._prompt = Counter("bicameral_prompt_tokens", "Prompt tokens of decisions.", model)
        self._cached = Counter("bicameral_cached_tokens", "Those that the cache held.", model)
        self._refusals = Counter("bicameral_refusals", "Requests over capacity.", (*model, "lane"))
        task = ("task", "version")
        self._task_counters = {
            name: Counter(f"bicameral_task_{name}", description, task)
            for name, description in _TASK_COUNTERS.items()
        }
        self._task_seconds = Histogram("bicameral_task_seconds", "Time to decide.", _SECONDS, task)
        self._stage_counters = [
            Counter(f"bicameral_stage_{name}", description, (*task, "stage"))
            for name, description in _STAGE_COUNTERS.items()
        ]
        self._skipped = Counter(
            "bicameral_stage_skipped", "Texts that lacked a stage.", (*task, "stage", "reason")
        )
        self._feedback = Counter("bicameral_task_feedback", "Labels received.", (*task, "agreed"))
        self._dropped = Counter("bicameral_task_log_dropped", "Decisions not logged.", ("task",))

    def record_decision(
        self, model: str, question: Question, decision: Decision, seconds: float
    ) -> None:
        first, second = decision.system1, decision.system2
        system = "both" if first and second else "1" if first else "2"
        strategy = "task" if decision.task else decision.adaptation
        tags = {"model": model}
        self._decisions.inc(1, dict(tags, kind=question.kind, strategy=strategy, system=system))
        self._seconds.observe(seconds, tags | {"system": system})
        answer = answer_of(question.kind, question.options, decision.probabilities)
        self._confidence.observe(answer.probability, tags | {"kind": question.kind})
        if second:
            thinker = {"model": decision.system2_model}
            self._thinking.observe(second.tokens, thinker)
            ending = "early" if second.ended_early else "own" if second.finished else "budget"
            self._thoughts.inc(1, dict(thinker, asked_by=model, ending=ending))
        counters = (self._passes, self._prompt, self._cached)
        for worker, usage in decision.usage_by_model.items():
            counts = (usage.passes, usage.prompt_tokens, usage.cached_tokens)
            for counter, count in zip(counters, counts, strict=True):
                if count:  # Ray refuses to add zero.
                    counter.inc(count, {"model": worker})
        if decision.task and first:
            own = {"task": decision.task.name, "version": str(decision.task.version)}
            self._task_seconds.observe(seconds, own)
            outside = (first.out_of_scope or 0) >= _OUT_OF_SCOPE
            happened = (True, decision.accepted, second, outside)
            for counter in compress(self._task_counters.values(), happened):
                counter.inc(1, own)
            self._record_stages(own, decision)

    def _record_stages(self, task: dict[str, str], decision: Decision) -> None:
        for step in decision.steps:
            is_last = step is decision.steps[-1]
            counts = int(is_last), int(is_last and bool(decision.accepted)), step.tokens
            for counter, count in zip(self._stage_counters, counts, strict=True):
                if count:
                    counter.inc(count, task | {"stage": step.stage})
        if skipped := decision.system1 and decision.system1.skipped:
            self._skipped.inc(1, task | {"stage": skipped.stage, "reason": skipped.reason})

    def record_dropped(self, task: str) -> None:
        self._dropped.inc(1, {"task": task})

    def record_feedback(self, task: str, version: int, agreed: bool) -> None:
        self._feedback.inc(
            1, {"task": task, "version": str(version), "agreed": str(agreed).lower()}
        )

    async def scrape(self, tasks: Container[str] | None) -> bytes:
        return await scrape_cluster(tasks)

    def record_refusal(self, model: str, queue: str) -> None:
        self._refusals.inc(1, {"model": model, "lane": queue})

"""The ways to ask for decisions: of Bicameral, and of vLLM's plain server."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.servers import Server
from benchmarks.speed.bench import Bench
from bicameral.config.types import FIXED_OPTIONS
from bicameral.decision.fan_out import fan_out
from bicameral.decision.probability import first_maximum
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question, Usage


@dataclass(frozen=True)
class Case:
    question: str
    options: Sequence[str]
    state: str
    answer: str = ""


Choose = Callable[[Case], Awaitable[str]]
AskAll = Callable[[str, Sequence[str]], Awaitable[object]]
"""Yes-or-no questions about one state."""


def decide_body(case: Case, **fields: Any) -> dict[str, Any]:
    asked = {"question": case.question, "options": list(case.options), "state": case.state}
    return {"kind": "choice", **asked, **fields}


def by_decide(server: Server, **fields: Any) -> Choose:
    async def choose(case: Case) -> str:
        return str((await server.post("/v1/decide", decide_body(case, **fields)))["choice"])

    return choose


class SystemOne:
    """TypeSafe's dialect, which takes many questions in one request."""

    def __init__(self, server: Server) -> None:
        self._server = server

    async def ask_all(self, state: str, questions: Sequence[str]) -> object:
        asked = {f"q{i}": {"type": "noul", "instructions": q} for i, q in enumerate(questions)}
        return await self._server.post("/v1/systemone", {"state": state, "questions": asked})


class Baseline:
    """Our own prompt, state first, with one `/v1/completions` label read for each pass."""

    def __init__(self, bench: Bench, plain: Server) -> None:
        self._plain = plain
        self._scorer = Scorer(bench.config.models[0], bench.described.spec)

    async def choose(self, case: Case) -> str:
        asked = Question(
            "choice",
            case.question,
            tuple(case.options),
            (case.state,),
            readout="letters",
            layout="state_first",
        )
        return case.options[first_maximum((await self._scorer.decide(self, asked)).probabilities)]

    async def ask_all(self, state: str, questions: Sequence[str]) -> object:
        asked = (
            Question("noul", text, FIXED_OPTIONS["noul"], (state,), layout="state_first")
            for text in questions
        )
        return await fan_out(self._scorer.decide(self, question) for question in asked)

    async def read(self, read: Read) -> Logprobs:
        body = {"prompt": read.prompt.ids, "max_tokens": 1, "temperature": 0, "logprobs": 1}
        reply = await self._plain.post("/v1/completions", body | {"logprob_token_ids": read.labels})
        found = reply["choices"][0]["logprobs"]["top_logprobs"][0]
        return Logprobs([found[f"token_id:{label}"] for label in read.labels], Usage())

    async def generate(self, generation: Generation) -> Generated:
        raise NotImplementedError("the baseline has no System 2")

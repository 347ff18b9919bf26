"""The Reader of a model with a code read-out, which vLLM runs as a pooling model."""

import uuid

import torch
from vllm import PoolingParams
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.serving.reader import EngineReader, engine_errors
from bicameral.backend.serving.worker_args import WorkerArgs
from bicameral.decision.reader import Logprobs, Read
from bicameral.decision.types import Usage
from bicameral.errors import BadRequest, EngineFault
from bicameral.model.prompt import Tokens

_NO_STATES = "a model with a code read-out gives its answers, and no hidden states"


class CodeReader(EngineReader):
    """A read's labels are rows of the read-out, and its log-probabilities are among all rows."""

    def __init__(
        self, llm: AsyncLLM, worker_args: WorkerArgs, weight: torch.Tensor, marker: int | None
    ) -> None:
        super().__init__(llm, {}, worker_args, thoughts=1)
        self._weight, self._marker = weight, marker

    async def _read(self, read: Read) -> Logprobs:
        if read.pooling:
            raise BadRequest(_NO_STATES, "task")
        ids = read.prompt.ids
        prompt = await self._prepare(read.prompt, room=1)
        # vLLM returns the normed hidden state of each token that has this id.
        tag = ids[-1] if self._marker is None else self._marker
        params = PoolingParams(task="token_embed", use_activation=False, step_tag_id=tag)
        priority = -self._read_priority if read.background else self._read_priority
        with engine_errors(self._llm):
            outputs = self._llm.encode(prompt, params, uuid.uuid4().hex, priority=priority)
            (output,) = [output async for output in outputs]
        states = output.outputs.data
        if len(states) != ids.count(tag) or not len(states):
            raise EngineFault("the engine did not return the hidden state that is read")
        values = (self._weight @ states[-1].float()).log_softmax(0)[read.labels]
        return Logprobs(values.tolist(), Usage(prompt_tokens=len(ids), passes=1))

    async def features(self, tokens: Tokens, start: int) -> list[float]:
        raise BadRequest(_NO_STATES)

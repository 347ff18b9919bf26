"""The Router's app over System 1 and 2 in this process, with a stand-in for the engine."""

import asyncio
from unittest.mock import AsyncMock, Mock

import httpx

from bicameral.api.app import create_app
from bicameral.api.graph import ReplicaCounts, ReplicaStatus
from bicameral.chat.http import ResponseStart
from bicameral.config.server import parse_config
from bicameral.decision.system1 import Scorer
from bicameral.decision.system2 import Reasoner
from bicameral.tasks.catalog import Catalog
from tests.support.pure import RecordingReader, spec_of


class PureGraph:
    """Its calls wait while `open` is cleared, and it notes how many were in flight at most."""

    def __init__(
        self, routers=1, engines=1, prefix="", spec=None, capacity=None, others=(), **settings
    ):
        """`others` are further models. `asked` lists each call, with its model."""
        self.config = parse_config({"models": [{"source": "m", **settings}, *others]})
        self._spec, self.asked = spec or spec_of(context=1 << 16), []
        self._scorer = Scorer(self.config.models[0], self._spec)
        self._counts = routers, engines
        self._capacities = {"m": capacity} if capacity else {}
        self.open = asyncio.Event()
        self.open.set()
        self.metrics, self.refusals, self.relayed = self, [], []
        self.tasks = Mock(catalog=AsyncMock(return_value=Catalog()))
        self.in_flight = self.max_in_flight = 0
        transport = httpx.ASGITransport(create_app(self.config, self), root_path=prefix)
        self.client = httpx.AsyncClient(transport=transport, base_url="http://pure")

    async def _held(self):
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            await asyncio.sleep(0)
            await self.open.wait()
        finally:
            self.in_flight -= 1

    async def info(self, model):
        self.asked.append(("info", model))
        own = Scorer(self.config.find_model(model), self._spec) if model != "m" else self._scorer
        return own.info

    async def system1(self, model, question, *_):
        await self._held()
        return await self._scorer.decide(RecordingReader(), question)

    async def system2(self, model, question, thinking):
        self.asked.append(("system2", model))
        self.thinking = thinking
        await self._held()
        reasoner = Reasoner(self.config.find_model(model), self._spec)
        return await reasoner.think(RecordingReader(), question, thinking)

    async def relay(self, model, request):
        self.relayed.append(request)
        await self._held()
        yield ResponseStart(200, {"content-type": "application/json"})
        yield b"{}"

    async def replica_status(self, model=None):
        routers, engines = (ReplicaCounts("", None, count, 0, 0, False) for count in self._counts)
        each = {model.name: engines for model in self.config.models}
        return ReplicaStatus(routers, (), each, None, self._capacities)

    def record_decision(self, *_):
        pass

    def record_refusal(self, model, queue):
        self.refusals.append(queue)

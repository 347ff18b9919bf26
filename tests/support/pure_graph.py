"""The Router's app over System 1 and 2 in this process, with a stand-in for the engine."""

import asyncio

import httpx

from bicameral.api.app import create_app
from bicameral.api.graph import Census, Replicas
from bicameral.config import parse_config
from bicameral.decision.system1 import Intuiter
from bicameral.decision.system2 import Thinker
from bicameral.wire import HttpHead
from tests.support.pure import RecordingReader, card_of


class PureGraph:
    """Its calls wait while `open` is cleared, and it notes how many were in flight at most."""

    def __init__(self, routers=1, engines=1, prefix="", card=None, batch_size=None, **settings):
        self.config = parse_config({"models": [{"source": "m", **settings}]})
        model, card = self.config.models[0], card or card_of(context=1 << 16)
        self._intuiter, self._thinker = Intuiter(model, card), Thinker(model, card)
        self._counts = routers, engines
        self._batch_sizes = {"m": batch_size} if batch_size else {}
        self.open = asyncio.Event()
        self.open.set()
        self.meter, self.refusals, self.relayed = self, [], []
        self.in_flight = self.most_in_flight = 0
        transport = httpx.ASGITransport(create_app(self.config, self), root_path=prefix)
        self.client = httpx.AsyncClient(transport=transport, base_url="http://pure")

    async def _held(self):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(0)
            await self.open.wait()
        finally:
            self.in_flight -= 1

    async def info(self, model):
        return self._intuiter.info

    async def intuit(self, model, question):
        await self._held()
        return await self._intuiter.decide(RecordingReader(), question)

    async def reflect(self, model, question, thinking):
        await self._held()
        return await self._thinker.think(RecordingReader(), question, thinking)

    async def relay(self, model, request):
        self.relayed.append(request)
        await self._held()
        yield HttpHead(200, {"content-type": "application/json"})
        yield b"{}"

    async def census(self, model=None):
        routers, engines = (Replicas("", None, count, 0, 0, False) for count in self._counts)
        return Census(routers, (), {"m": engines}, None, self._batch_sizes)

    def decided(self, *_):
        pass

    def refused(self, model, lane):
        self.refusals.append(lane)

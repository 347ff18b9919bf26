import asyncio

import numpy as np
import pytest

from bicameral.encoder import gathering
from bicameral.encoder.gathering import Gatherer
from bicameral.errors import Unavailable
from bicameral.model.identity import Identity
from bicameral.tasks.embeddings import Embeddings


class Lengths:
    """A text's embedding is its length."""

    def __init__(self):
        self.calls, self.open = [], asyncio.Event()
        self.gatherer = Gatherer(self._encode)

    async def _encode(self, texts):
        self.calls.append(list(texts))
        await self.open.wait()
        if "bad" in texts:
            raise Unavailable("it is down")
        lengths = list(map(len, texts))
        return Embeddings(np.array(lengths)[:, None], lengths, Identity())

    async def sent(self, *requests):
        tasks = []
        for texts in requests:
            tasks.append(asyncio.create_task(self.gatherer.encode(texts)))
            for _ in range(3):
                await asyncio.sleep(0)
        return tasks


@pytest.fixture
def encoder(monkeypatch):
    monkeypatch.setattr(gathering, "_MAX_WAIT_SECONDS", 60)
    return Lengths()


async def test_requests_that_come_during_a_call_share_the_next_and_get_their_own(encoder):
    long = "x" * 2000
    requests = ["a"], ["bb", "ccc"], [long], ["dddd"]
    sent = await encoder.sent(*requests)
    assert encoder.calls == [["a"], [long]]
    encoder.open.set()
    for texts, found in zip(requests, await asyncio.gather(*sent), strict=True):
        assert found.vectors[:, 0].tolist() == found.tokens == list(map(len, texts))
    assert encoder.calls[2:] == [["bb", "ccc", "dddd"]]


async def test_neither_a_hang_up_nor_an_earlier_failure_fails_the_others(encoder):
    failing, leaving, staying = await encoder.sent(["bad"], ["a"], ["bb"])
    leaving.cancel()
    encoder.open.set()
    assert (await staying).tokens == [2]
    with pytest.raises(Unavailable):
        await failing


async def test_a_call_that_is_stuck_does_not_hold_back_the_next():
    encoder = Lengths()
    sent = await encoder.sent(["a"], ["b"])
    async with asyncio.timeout(30):
        while len(encoder.calls) < 2:
            await asyncio.sleep(0.01)
    encoder.open.set()
    await asyncio.gather(*sent)
    assert encoder.calls == [["a"], ["b"]]

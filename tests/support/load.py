"""Clients that keep a server busy from threads."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

from tests.support.models import TINY_ENGINE

_MAX_SECONDS = 600


def tiny_model(tiny_models, engine=None, **settings):
    source, flags = str(tiny_models.untrained("llama")), {**TINY_ENGINE, **(engine or {})}
    return {"name": "tiny", "source": source, "engine": flags, "cpu_threads": 1, **settings}


def wide_question(number, state="a state", options=20, **more):
    names = [f"option {i} of question {number}" for i in range(options)]
    return {
        "kind": "choice",
        "question": f"Which is {number}?",
        "options": names,
        "state": state,
        **more,
    }


@dataclass(frozen=True)
class Outcome:
    index: int
    reply: httpx.Response | None
    seconds: float


@contextmanager
def load(server, requests, clients, pause=0.0, may_break=False):
    """Each client sends the (path, body) pairs round and round. Yields the outcomes so far.

    With `may_break`, a connection that fails is an outcome with no reply.
    """
    outcomes, ended = [], threading.Event()
    deadline = time.monotonic() + _MAX_SECONDS

    def client(offset):
        with httpx.Client(base_url=server.url, timeout=300, trust_env=False, verify=False) as http:
            for turn in itertools.count(offset):
                path, body = requests[index := turn % len(requests)]
                began = time.monotonic()
                reply = None
                with suppress(*[httpx.NetworkError, httpx.RemoteProtocolError] * may_break):
                    reply = http.post(path, json=body)
                outcomes.append(Outcome(index, reply, time.monotonic() - began))
                if ended.wait(pause) or began > deadline:
                    return

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, offset) for offset in range(clients)]
        try:
            yield outcomes
        finally:
            ended.set()
        for one in running:
            one.result()


@contextmanager
def open_stream(server, tokens, **more):
    """Yields the events of a reply, once its first has arrived."""
    body = {"prompt": "a", "max_tokens": tokens, "ignore_eos": True, "stream": True, **more}
    body["stream_options"] = {"include_usage": True}
    with server.stream("POST", "/v1/completions", json=body) as reply:
        assert reply.status_code == 200
        lines = (line.removeprefix("data: ") for line in reply.iter_lines() if line)
        events = (line if line == "[DONE]" else json.loads(line) for line in lines)
        next(events)
        yield events

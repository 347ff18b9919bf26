"""How a CPU's steps are shared out. The tests count tokens and go by order, never by the clock."""

import asyncio
import os
import random
from unittest.mock import patch

import pytest

from bicameral.decision.reader import Read
from bicameral.model.prompt import Tokens
from tests.support.engine import post, prepare_engine, running_engine
from tests.support.models import INSPECTED
from tests.support.reference import Reference

LABELS = list(range(400, 420))
CHUNK, BLOCK = 256, 32


@pytest.fixture(scope="module")
def source(tiny_models):
    return tiny_models.untrained("llama", max_position_embeddings=8192)


@pytest.fixture(scope="module")
async def running(source):
    async with running_engine(source, engine=INSPECTED) as engine:
        yield engine


@pytest.fixture
async def engine(running):
    await read(running, [300])  # Behind whatever the last test left.
    await steps_of(running)
    return running


async def steps_of(engine):
    return (await engine.llm.collective_rpc("scheduled_steps"))[0]


def prompt(length, seed):
    return random.Random(seed).choices(range(300, 700), k=length)


def read(engine, ids):
    return asyncio.create_task(engine.reader.read(Read(Tokens(ids), LABELS)))


async def test_a_short_read_passes_a_long_prompt_and_neither_answer_changes(engine, source):
    prompts = prompt(3500, 0), prompt(40, 1)
    long, short = (read(engine, ids) for ids in prompts)
    await short
    assert not long.done()
    for ids, found in zip(prompts, await asyncio.gather(long, short), strict=True):
        assert found.values == pytest.approx(Reference(source).logprobs(ids)[LABELS], abs=1e-4)
    steps = await steps_of(engine)
    assert sum(map(sum, steps)) == 3540
    assert max(map(max, steps)) == CHUNK


async def test_a_stream_gets_a_token_in_each_step_and_the_long_prompt_yields_to_it(engine):
    body = {"prompt": prompt(8, 3), "max_tokens": 8000, "ignore_eos": True}
    stream = asyncio.create_task(post(engine, "/v1/completions", **body))
    while [1] not in await steps_of(engine):
        assert not stream.done()
    await read(engine, prompt(4 * CHUNK, 2))
    steps = await steps_of(engine)
    stream.cancel()
    await asyncio.wait([stream])
    assert [sorted(step) for step in steps if step != [1]] == [[1, CHUNK // 4]] * 16


async def test_replies_that_would_fill_the_batch_leave_a_seat_for_a_read(engine):
    seats = engine._config.scheduler_config.max_num_seqs
    body = {"prompt": [prompt(4, n) for n in range(seats + 1)], "max_tokens": 8000}
    replies = asyncio.create_task(post(engine, "/v1/completions", **body, ignore_eos=True))
    while max(map(len, await steps_of(engine)), default=0) < seats - seats // 16:
        assert not replies.done()
    await asyncio.wait_for(read(engine, prompt(40, 30)), 60)
    assert not replies.done()
    replies.cancel()
    await asyncio.wait([replies])


async def test_questions_on_one_long_state_compute_it_once(engine, source):
    state = prompt(1000, 4)
    prompts = [state + prompt(10, 5 + n) for n in range(8)]
    found = await asyncio.gather(*(read(engine, ids) for ids in prompts))
    assert sum(map(sum, await steps_of(engine))) == 1010 + 7 * (10 + 1000 % BLOCK)
    expected = Reference(source).logprobs(prompts[-1])[LABELS]
    assert found[-1].values == pytest.approx(expected, abs=1e-4)


async def test_long_prompts_run_one_at_a_time(engine):
    await asyncio.gather(*(read(engine, prompt(8 * CHUNK, 20 + n)) for n in range(3)))
    steps = await steps_of(engine)
    assert sum(map(sum, steps)) == 24 * CHUNK
    assert sum(len(step) > 1 for step in steps) <= 2  # Where one ends and the next begins.


@pytest.mark.parametrize("flag", ["max_num_batched_tokens", "long_prefill_token_threshold"])
@patch.dict(os.environ)
def test_the_operators_own_step_size_turns_it_off(source, flag):
    assert "FairScheduler" in prepare_engine(source)._config.scheduler_config.scheduler_cls
    assert prepare_engine(source, {flag: 1024})._config.scheduler_config.scheduler_cls is None

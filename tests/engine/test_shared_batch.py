"""Faults of vLLM's that give wrong numbers without a word, or kill the engine."""

import asyncio

import pytest

from bicameral.decision.reader import Generation, Read
from bicameral.model.prompt import Tokens
from bicameral.steering.settings import Controls
from tests.support.engine import post, running_engine
from tests.support.reference import Reference

PROMPT = list(range(300, 340))
LABELS = list(range(400, 656))


@pytest.fixture(scope="module")
async def engine(tiny_models):
    base = tiny_models.untrained("llama")
    async with running_engine(
        base,
        engine={"max_num_batched_tokens": 256, "max_num_seqs": 32},
        decide={"head": {"adapter": tiny_models.adapter(base)}},
    ) as running:
        yield running


async def chat_logprobs(engine):
    reply = await post(
        engine,
        "/v1/chat/completions",
        messages=[{"role": "user", "content": "hello"}],
        max_tokens=24,
        ignore_eos=True,
        temperature=0,
        logprobs=True,
        top_logprobs=5,
        return_tokens_as_token_ids=True,
    )
    positions = reply["choices"][0]["logprobs"]["content"]
    return {
        (position, top["token"]): top["logprob"]
        for position, entry in enumerate(positions)
        for top in entry["top_logprobs"]
    }


async def beside_reads(engine, work, read):
    """Keeps reads in the batch for as long as `work` runs. Returns its result, and theirs."""
    task = asyncio.create_task(work)

    async def keep_reading():
        results = []
        while not task.done():
            results.append((await engine.reader.read(read)).values)
        return results

    results = await asyncio.gather(*(keep_reading() for _ in range(4)))
    return task.result(), [values for some in results for values in some]


async def test_every_label_is_read_however_unlikely(engine, tiny_models):
    expected = Reference(tiny_models.untrained("llama")).logprobs(PROMPT)
    least_likely = expected.argsort()[:256].tolist()
    result = await engine.reader.read(Read(Tokens(PROMPT), least_likely))
    assert result.values == pytest.approx(expected[least_likely], abs=1e-3)


@pytest.mark.parametrize("adapter", [None, "jev-decision"])
@pytest.mark.parametrize("labels", [LABELS[:2], LABELS], ids=["narrow", "wide"])
async def test_chat_and_reads_are_the_same_together_as_alone(engine, labels, adapter):
    read = Read(Tokens(PROMPT), labels, adapter)
    chat_alone, read_alone = await chat_logprobs(engine), await engine.reader.read(read)
    chat_together, reads_together = await beside_reads(engine, chat_logprobs(engine), read)
    assert len(chat_alone) == 24 * 5
    assert chat_together == pytest.approx(chat_alone, abs=1e-4)
    assert len(reads_together) > 8
    for values in reads_together:
        assert values == pytest.approx(read_alone.values, abs=1e-4)


async def test_base_reads_are_the_same_beside_adapter_reads(engine):
    base = Read(Tokens(PROMPT[:20]), LABELS)
    adapted = Read(Tokens(PROMPT[:20]), LABELS, "jev-decision")
    alone = await engine.reader.read(base)
    together = await asyncio.gather(*map(engine.reader.read, [adapted, base] * 8))
    assert together[0].values != pytest.approx(alone.values, abs=0.01)
    for result in together[1::2]:
        assert result.values == pytest.approx(alone.values, abs=1e-4)


async def test_a_seeded_request_samples_the_same_when_its_prefill_is_chunked(engine):
    asked = {"prompt": list(range(500, 900)), "seed": 1, "max_tokens": 8, "aux_info": True}
    chunked, cached = [await post(engine, "/v1/completions", **asked) for _ in range(2)]
    assert (chunked["aux_info"]["reuse_len"], cached["aux_info"]["reuse_len"]) == (0, 384)
    assert chunked["choices"] == cached["choices"]


async def test_thoughts_leave_room_for_reads(tiny_models):
    async with running_engine(tiny_models.untrained("llama"), engine={"max_num_seqs": 2}) as engine:
        engine.reader._sampling |= {"ignore_eos": True}
        endless = Generation(Tokens([5, 6]), None, 1, "never written", 0, Controls(), False)
        thoughts = [asyncio.ensure_future(engine.reader.generate(endless)) for _ in range(4)]
        for _ in range(5):
            await engine.reader.read(Read(Tokens([7, 8]), [1, 2]))
        assert not any(thought.done() for thought in thoughts)
        assert engine.llm.output_processor.get_num_unfinished_requests() == 1
        for thought in thoughts:
            thought.cancel()
        await asyncio.wait(thoughts)

        # Two replies fill the batch, and the read goes ahead of the four that wait.
        asked = {"prompt": [5, 6], "max_tokens": 200, "ignore_eos": True}
        replies = [
            asyncio.ensure_future(post(engine, "/v1/completions", **asked)) for _ in range(6)
        ]
        while engine.llm.output_processor.get_num_unfinished_requests() < 6:
            await asyncio.sleep(0.001)
        await engine.reader.read(Read(Tokens([7, 8]), [1, 2]))
        assert sum(reply.done() for reply in replies) <= 2
        await asyncio.gather(*replies)

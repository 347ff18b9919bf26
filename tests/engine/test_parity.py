"""At temperature 0, replies equal those of vLLM's plain server but for the documented additions."""

import os
from unittest.mock import patch

import httpx
import pytest

from tests.support.engine import post, running_engine
from tests.support.forkserver import forked
from tests.support.models import SMOLLM

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
FLAGS = {"max_model_len": 1024, "kv_cache_memory_bytes": 1 << 28, "tool_call_parser": "hermes"}
STORY = [{"role": "user", "content": "Count from one to ten."}]
NAME = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
TOOL = {"type": "function", "function": {"name": "count", "parameters": NAME}}
REQUESTS = [
    (CHAT, {"messages": STORY}),
    (CHAT, {"messages": STORY, "stop": [", ", "ree"], "logprobs": True, "top_logprobs": 3}),
    (CHAT, {"messages": STORY, "stop": " ", "min_tokens": 4, "include_stop_str_in_output": True}),
    (CHAT, {"messages": STORY, "structured_outputs": {"choice": ["one", "ten"]}}),
    (CHAT, {"messages": STORY, "tools": [TOOL], "tool_choice": TOOL}),
    (CHAT, {"messages": STORY, "use_beam_search": True, "n": 2, "max_tokens": 4}),
    (CHAT, {"messages": STORY, "truncate_prompt_tokens": 12, "priority": 3}),
    (CHAT, {"messages": STORY, "temperature": 1, "seed": 5, "n": 2}),
    (TEXT, {"prompt": ["1, 2, 3,", "a b"], "stop": "6", "logprobs": 2, "echo": True}),
    (TEXT, {"prompt": [100, 200], "stop_token_ids": [30], "prompt_logprobs": 1}),
    (TEXT, {"prompt": "Hello", "echo": True, "max_tokens": 0, "logprobs": 0}),
]
ADDED_OR_RANDOM = {
    "id",
    "created",
    "system_fingerprint",
    "reasoning_content",
    "thinking_length",
    "prompt_tokens_details",
    "completion_tokens_details",
}


def comparable(value, close=False):
    if isinstance(value, dict):
        return {
            key: comparable(item, close)
            for key, item in value.items()
            if key not in ADDED_OR_RANDOM
        }
    if isinstance(value, list):
        return [comparable(item, close) for item in value]
    return pytest.approx(value, abs=1e-3) if close and isinstance(value, float) else value


async def plain_replies(bodies):
    """From vLLM's own app, worker and engine client, built as `vllm serve` builds them."""
    from vllm.entrypoints.launchers.api_server import entry
    from vllm.entrypoints.launchers.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    words = f"--model {SMOLLM} --served-model-name tiny --dtype float32 --block-size 32".split()
    words += "--enforce-eager --scheduling-policy priority --enable-auto-tool-choice".split()
    words += [f"--{key}={value}" for key, value in FLAGS.items()]
    quick = {"TORCH_COMPILE_DISABLE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    threads = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "2"}
    with patch.dict(os.environ, quick | threads), forked():
        arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(words)
        async with entry.build_async_engine_client(arguments) as llm:
            tasks = await llm.get_supported_tasks()
            app = entry.build_app(arguments, tasks, llm.model_config)
            await entry.init_app_state(llm, app.state, arguments, tasks)
            http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://plain")
            replies = [await http.post(path, json=body) for path, body in bodies]
    return [reply.raise_for_status().json() for reply in replies]


async def test_replies_equal_the_plain_servers():
    default = {"model": "tiny", "temperature": 0, "max_tokens": 16}
    bodies = [(path, default | body) for path, body in REQUESTS]
    expected = await plain_replies(bodies)
    async with running_engine(
        SMOLLM, engine={**FLAGS, "enable_auto_tool_choice": True}, cpu_threads=2
    ) as engine:
        for (path, body), theirs in zip(bodies, expected, strict=True):
            assert comparable(await post(engine, path, **body)) == comparable(theirs, close=True), (
                body
            )

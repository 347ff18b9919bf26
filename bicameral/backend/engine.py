"""One vLLM engine, with the three things that the graph asks of it."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from types import SimpleNamespace

import vllm.sampling_params
from vllm import AsyncEngineArgs
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.asgi import call_app
from bicameral.backend.describe import describe
from bicameral.backend.flags import engine_arguments, set_environment
from bicameral.backend.reader import EngineReader
from bicameral.config import MediaConfig, ModelConfig
from bicameral.decision.card import ModelCard
from bicameral.decision.prompt import Encoder
from bicameral.decision.reader import Read
from bicameral.decision.system1 import Intuiter
from bicameral.decision.types import MAX_OPTIONS
from bicameral.errors import ConfigError
from bicameral.wire import HttpRequest, ReplyPart

_NO_CHANGE = 1e-6


class VllmEngine:
    """Construction checks all that can be checked without weights; `start` loads them."""

    reader: EngineReader
    llm: AsyncLLM

    def __init__(self, model: ModelConfig, media: MediaConfig) -> None:
        self._model = model
        self._cleanup = AsyncExitStack()
        set_environment(model)
        # The limit sizes a buffer of runner V2 only. Raised, 256 options are still one pass.
        vllm.sampling_params.MAX_LOGPROB_TOKEN_IDS = MAX_OPTIONS
        self._arguments = engine_arguments(model, media)
        self._config = AsyncEngineArgs.from_cli_args(self._arguments).create_engine_config(
            UsageContext.OPENAI_API_SERVER
        )
        self.card = describe(model, self._arguments, self._config.model_config)
        if self.card and model.decide.enabled:
            Intuiter(model, self.card)
            if self._config.speculative_config:
                raise ConfigError(
                    "vLLM cannot read labels under speculative decoding; remove it, "
                    "or set decide.enabled to false",
                    "engine.speculative_config",
                )

    async def start(self) -> None:
        arguments = self._arguments
        if arguments.tool_parser_plugin:
            ToolParserManager.import_tool_parser(arguments.tool_parser_plugin)
        self.llm = AsyncLLM.from_vllm_config(
            self._config,
            usage_context=UsageContext.OPENAI_API_SERVER,
            enable_log_requests=arguments.enable_log_requests,
            disable_log_stats=arguments.disable_log_stats,
        )
        self._cleanup.callback(self.llm.shutdown)
        try:
            await self._start_serving()
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        await self._cleanup.aclose()

    def serve_http(self, request: HttpRequest) -> AsyncGenerator[ReplyPart, None]:
        return call_app(self._app, request)

    async def _start_serving(self) -> None:
        await self.llm.reset_mm_cache()
        tasks = await self.llm.get_supported_tasks()
        self._app = app = build_app(self._arguments, tasks, self.llm.model_config)
        await init_app_state(self.llm, app.state, self._arguments, tasks)
        # vLLM asks its server to exit when the engine dies. Here Serve's health check does that.
        app.state.server = SimpleNamespace()
        await self._cleanup.enter_async_context(app.router.lifespan_context(app))
        adapters = app.state.openai_serving_models.lora_requests
        sampling = self.llm.model_config.get_diff_sampling_param()
        self.reader = EngineReader(self.llm, adapters, sampling)
        if self.card:
            await self._prove_adapter(self.card)

    async def _prove_adapter(self, card: ModelCard) -> None:
        """vLLM serves the base model, without a word, for an adapter that matches no module."""
        config = self._model.decide.head
        if card.head is None or config is None or config.adapter is None:
            return
        prompt = Encoder(card).encode(["[kind] noul\n[state] A test.\n[decision]:"])
        labels = card.head.verbalizer_ids[:MAX_OPTIONS]
        base = await self.reader.read(Read(prompt, labels))
        adapted = await self.reader.read(Read(prompt, labels, config.name))
        if max(abs(a - b) for a, b in zip(base.values, adapted.values, strict=True)) < _NO_CHANGE:
            raise ConfigError(
                "the adapter changes nothing: its weights are zero or match none of this "
                "model's modules",
                "decide.head.adapter",
            )

"""One vLLM engine. It reads log-probabilities, generates tokens and serves the OpenAI API."""

import copy
import logging
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import vllm.sampling_params
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.loggers import PrometheusStatLogger
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from bicameral.backend.patching import patch
from bicameral.backend.serving.code_reader import CodeReader
from bicameral.backend.serving.openai_server import OpenAIServer
from bicameral.backend.serving.reader import EngineReader
from bicameral.backend.serving.worker_args import WorkerArgs
from bicameral.backend.startup.decision_model import load_readout
from bicameral.backend.startup.engine_config import engine_config, with_fitting_batch
from bicameral.backend.startup.environment import set_environment
from bicameral.backend.startup.failures import startup_errors
from bicameral.backend.startup.lora_split import split_if_wide
from bicameral.backend.startup.model_spec import build_spec, with_digests
from bicameral.backend.startup.startup_checks import (
    check_adapter,
    check_forward,
    check_steering,
    time_prefill,
)
from bicameral.backend.startup.steering import set_up_steering
from bicameral.backend.worker import reasoning_parser
from bicameral.backend.worker.settings import WorkerSettings, checkpoint_dtype
from bicameral.backend.worker.thought_control import PROCESSOR
from bicameral.chat.http import HttpRequest, Reply
from bicameral.config.model import ModelConfig
from bicameral.config.server import MediaConfig
from bicameral.config.types import MAX_OPTIONS
from bicameral.decision.system1 import Scorer
from bicameral.errors import ENGINE_STOPPED, ConfigError, EngineLost

logger = logging.getLogger("ray.serve")


class VllmEngine:
    """Construction checks all that can be checked without weights; `start` loads them."""

    reader: EngineReader
    llm: AsyncLLM

    def __init__(self, model: ModelConfig, media: MediaConfig) -> None:
        self._media, self._cleanup = media, AsyncExitStack()
        self._configure(model)

    @startup_errors()
    def _configure(self, model: ModelConfig) -> None:
        self._model = model
        set_environment(model, self._media)
        # Only model runner V2 needs this limit. Raising it lets one read cover 256 options.
        patch(vllm.sampling_params, "MAX_LOGPROB_TOKEN_IDS", MAX_OPTIONS)
        config = engine_config(model, self._media)
        self._arguments, self._config = config.arguments, config.vllm
        self.spec = build_spec(model, config)
        WorkerSettings.choose(model, self.spec, self._config.model_config).write(self._config)
        if self.spec:
            self.spec = replace(self.spec, steering=set_up_steering(model, self._config))
        elif model.steering.model_fields_set or model.chat.model_fields_set:
            raise ConfigError("this model writes no text replies to act on", "steering, chat")
        if self.spec and model.decide.enabled:
            Scorer(model, self.spec)  # Built only for its checks.
        self._readout = None
        if (found := config.decision_model) and found.readout:
            self._readout = load_readout(model, found, self._config.model_config.get_hidden_size())
        self._attach_thought_handling()
        self.batch_size = batch_size = int(self._config.scheduler_config.max_num_seqs)
        if (model.decide.max_thoughts or 0) >= batch_size:
            raise ConfigError(
                f"must be below the engine's max_num_seqs of {batch_size}, to leave room for reads",
                "decide.max_thoughts",
            )
        self._thoughts = model.thoughts_within(batch_size)
        if self.spec:
            self.spec = with_digests(model, self.spec)
        scratch = Path(self._cleanup.enter_context(TemporaryDirectory(prefix="bicameral-")))
        self._output_lora = split_if_wide(model, self._arguments, self._config, scratch)

    async def start(self, *, ray_metrics: bool = False) -> None:
        try:
            with startup_errors():
                await self._start(ray_metrics)
        except ConfigError as failure:
            if (smaller := with_fitting_batch(self._model, failure)) is None:
                raise
            logger.warning("Starting again with engine.max_num_seqs: %d", smaller.batch_size)
            self._configure(smaller)
            await self.start(ray_metrics=ray_metrics)

    async def _start(self, ray_metrics: bool) -> None:
        arguments = self._arguments
        if arguments.tool_parser_plugin:
            ToolParserManager.import_tool_parser(arguments.tool_parser_plugin)
        if arguments.reasoning_parser_plugin:
            ReasoningParserManager.import_reasoning_parser(arguments.reasoning_parser_plugin)
        exports = ray_metrics and not arguments.disable_log_stats
        self.llm = AsyncLLM.from_vllm_config(
            self._config,
            usage_context=UsageContext.OPENAI_API_SERVER,
            # The endpoint-load-metrics header needs PrometheusStatLogger.
            stat_loggers=[RayPrometheusStatLogger, PrometheusStatLogger] if exports else None,
            enable_log_requests=arguments.enable_log_requests,
            disable_log_stats=arguments.disable_log_stats,
        )
        self._cleanup.callback(self.llm.shutdown)
        try:
            await self._start_serving()
        except BaseException:
            await self.stop()
            raise

    async def prefill_speed(self) -> float:
        """In tokens a second. Zero for a model that does not continue text."""
        if self.spec is None:
            return 0.0
        engines: int = self._config.parallel_config.data_parallel_size
        with startup_errors():
            return engines * await time_prefill(self.reader, self.spec.context, self._marker or 1)

    def memory_needs(self, checkpoint_bytes: int) -> tuple[int, int, float]:
        """Estimates the bytes of the weights and of the KV cache, and gives the GPU's share."""
        loaded, cache = self._config.model_config, self._config.cache_config
        weights = checkpoint_bytes
        if WorkerSettings.read(self._config).half_weights and not loaded.is_moe:
            weights += loaded.get_vocab_size() * loaded.get_hidden_size() * 4  # The embedding.
        elif not loaded.quantization:
            weights = weights * loaded.dtype.itemsize // checkpoint_dtype(loaded).itemsize
        cached = cache.kv_cache_memory_bytes if loaded.runner_type == "generate" else 0
        return weights, cached or 0, cache.gpu_memory_utilization

    async def stop(self) -> None:
        await self._cleanup.aclose()

    def serve_http(self, request: HttpRequest) -> Reply:
        if self.llm.errored:
            raise EngineLost(ENGINE_STOPPED)
        return self._server.serve(request)

    @property
    def _marker(self) -> int | None:
        """The token that a code read-out is applied at, if it has one."""
        found = self.spec.decision_model if self.spec else None
        if not (found and found.readout and found.readout.marker):
            return None
        return int(self.llm.renderer.tokenizer.convert_tokens_to_ids(found.readout.marker))

    def _attach_thought_handling(self) -> None:
        """Adds our reasoning parser and logits processor, which run in the engine's process."""
        config, chat = self._config, self._model.chat
        thinks = self.spec is not None and self.spec.profile.markers is not None
        if thinks and not config.structured_outputs_config.reasoning_parser:
            # Copied, so that only the scheduler sees this parser, and not vLLM's serving classes.
            structured = copy.copy(config.structured_outputs_config)
            config.structured_outputs_config = structured
            structured.reasoning_parser = reasoning_parser.NAME
            structured.reasoning_parser_plugin = reasoning_parser.__file__
        if self.spec and self._readout is None and not config.speculative_config:
            processors = config.model_config.logits_processors or []
            config.model_config.logits_processors = [*processors, PROCESSOR]
        elif chat.finish_thinking:
            raise ConfigError("cannot work with speculative decoding", "chat.finish_thinking")

    async def _start_serving(self) -> None:
        await self.llm.reset_mm_cache()
        worker_args = WorkerArgs(self._model, self.spec, self.llm)
        if self._output_lora and (head := self._model.decide.head):
            await self.llm.collective_rpc("add_output_lora", args=(head.name, self._output_lora))
            worker_args.split_adapter = head.name
        self._server = OpenAIServer(self.llm, self._model, self._arguments, self.spec, worker_args)
        await self._server.start(self._cleanup)
        if self._readout is None:
            self.reader = EngineReader(self.llm, self._server.adapters, worker_args, self._thoughts)
        else:
            self.reader = CodeReader(self.llm, worker_args, self._readout, self._marker)
        if self.spec:
            await check_forward(self.reader, self._marker or 1)
            await check_adapter(self.reader, self._model, self.spec)
            await check_steering(self.reader, self.spec)

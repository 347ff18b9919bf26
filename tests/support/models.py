from pathlib import Path

FIRST_RELEASE = Path(__file__).parents[1] / "releases/7bcd0a7"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TINY_ENGINE = {"kv_cache_memory_bytes": 1 << 26}
INSPECTED = {"worker_extension_cls": "tests.support.worker_extension.Inspection"}
TOOLS = {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"}
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
WHISPER = "openai/whisper-tiny"
KEYS = ("first-key", "second-key")
ADMIN_KEY = "admin-key"

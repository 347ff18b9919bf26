import os

from bicameral.chat.http import MAX_STOPS

# vLLM reads this as it is imported, and would take only four.
os.environ.setdefault("VLLM_MAX_STOP_STRINGS", str(MAX_STOPS))

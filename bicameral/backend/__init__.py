import os

from bicameral.wire import MOST_STOPS

# vLLM reads this as it is imported, and would take only four.
os.environ.setdefault("VLLM_MAX_STOP_STRINGS", str(MOST_STOPS))

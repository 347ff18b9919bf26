"""Short chat templates, each writing a user's turn and a reply's start as its family's own does."""

_CHATML = {
    "special": ["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
    "added": ["<think>", "</think>", "<tool_call>", "</tool_call>"],
    "names": {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"},
}
_TURNS = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
)


def _chatml(thinking, not_thinking, system=""):
    reply = f"{{{{ '{not_thinking}' if enable_thinking is false else '{thinking}' }}}}"
    opening = "{{ '<|im_start|>assistant\\n' }}"
    return f"{system}{_TURNS}{{% if add_generation_prompt %}}{opening}{reply}{{% endif %}}"


_EMPTY = "<think>\\n\\n</think>\\n"
TOKENIZERS = {
    "qwen3": {**_CHATML, "template": _chatml("", f"{_EMPTY}\\n")},
    "qwen3_5": {**_CHATML, "template": _chatml("<think>\\n", f"{_EMPTY}\\n")},
    "decider": {
        **_CHATML,
        "added": [*_CHATML["added"], "<|fim_suffix|>"],
        "template": _chatml("<think>\\n", f"{_EMPTY}\\n"),
    },
    "lfm2": {
        **_CHATML,
        "special": [*_CHATML["special"], "<|startoftext|>"],
        "template": _chatml("", "", "{{ '<|startoftext|>' }}"),
    },
    "smollm3": {
        **_CHATML,
        "template": _chatml(
            "",
            _EMPTY,
            "{{ '<|im_start|>system\\nToday Date: ' + strftime_now('%d %B %Y') + '\\n\\n' }}",
        ),
    },
    "gemma4": {
        "special": """<pad> <bos> <|turn> <turn|> <|think|> <|channel> <channel|> <|tool_call>
            <tool_call|> <|tool_response> <|"|>""".split(),
        "added": [],
        "names": {"eos_token": "<turn|>", "bos_token": "<bos>", "pad_token": "<pad>"},
        "template": (
            "{{ bos_token }}"
            "{% if enable_thinking %}{{ '<|turn>system\\n<|think|><turn|>\\n' }}{% endif %}"
            "{% for m in messages %}"
            "{{ '<|turn>' + m.role + '\\n' + m.content | trim + '<turn|>\\n' }}"
            "{% endfor %}"
            "{% if add_generation_prompt %}{{ '<|turn>model\\n' }}"
            "{% if not enable_thinking %}{{ '<|channel>thought\\n<channel|>' }}{% endif %}"
            "{% endif %}"
        ),
    },
    "gpt_oss": {
        "special": """<|startoftext|> <|endoftext|> <|return|> <|constrain|> <|channel|> <|start|>
            <|end|> <|message|> <|call|>""".split(),
        "added": [],
        "names": {"eos_token": "<|return|>", "pad_token": "<|endoftext|>"},
        "template": (
            "{{ '<|start|>system<|message|>Current date: ' + strftime_now('%Y-%m-%d') }}"
            "{{ '\\n\\nReasoning: ' + reasoning_effort | default('medium') + '<|end|>' }}"
            "{% for m in messages %}{% if m.role == 'user' %}"
            "{{ '<|start|>user<|message|>' + m.content + '<|end|>' }}{% else %}"
            "{{ '<|start|>assistant<|channel|>final<|message|>' + m.content + '<|return|>' }}"
            "{% endif %}{% endfor %}"
            "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
        ),
    },
    "llama": {
        "special": """<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|>
            <|python_tag|>""".split(),
        "added": [],
        "names": {"eos_token": "<|eot_id|>", "bos_token": "<|begin_of_text|>"},
        "template": (
            "{% macro head(role) %}"
            "{{ '<|start_header_id|>' + role + '<|end_header_id|>\\n\\n' }}{% endmacro %}"
            "{{ bos_token + head('system') + 'Today Date: ' + strftime_now('%d %b %Y') }}<|eot_id|>"
            "{% for m in messages %}{{ head(m.role) + m.content | trim }}<|eot_id|>{% endfor %}"
            "{% if add_generation_prompt %}{{ head('assistant') }}{% endif %}"
        ),
    },
    "mistral": {
        "special": """<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] [/THINK]
            [TOOL_CALLS] [ARGS]""".split(),
        "added": [],
        "names": {"eos_token": "</s>", "bos_token": "<s>"},
        "template": (
            "{{ bos_token }}[SYSTEM_PROMPT]Think so: [THINK]thought[/THINK]answer[/SYSTEM_PROMPT]"
            "{% for m in messages %}"
            "{{ '[INST]' + m.content + '[/INST]' if m.role == 'user' else m.content + eos_token }}"
            "{% endfor %}"
        ),
    },
}

"""A small byte-level tokenizer with Qwen-like or Gemma-like control tokens and chat templates."""

from itertools import product
from string import ascii_uppercase

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support.templates import TOKENIZERS

QWEN_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools:{% for tool in tools %} {{ tool.function.name }}{% endfor %}<|im_end|>
{% endif %}
{%- if reasoning_effort is defined and reasoning_effort %}<|im_start|>system
Effort: {{ reasoning_effort }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content }}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is defined and not enable_thinking %}<think>

</think>

{% endif %}{% endif %}"""

GEMMA_TEMPLATE = """\
{{ bos_token }}{% for message in messages %}<|turn>{{ message.role }}
{{ message.content | trim }}<turn|>
{% endfor %}{% if add_generation_prompt %}<|turn>assistant
<|channel>thought
{% endif %}"""

FAMILIES = {
    "qwen": {
        "special": ["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        "added": ["<think>", "</think>", "<tool_call>", "</tool_call>", "END."],
        "names": {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"},
        "template": QWEN_TEMPLATE,
    },
    "gemma": {
        "special": ["<pad>", "<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>"],
        "added": ["<b>"],
        "names": {"eos_token": "<turn|>", "bos_token": "<bos>", "pad_token": "<pad>"},
        "template": GEMMA_TEMPLATE,
    },
}

FAMILIES |= TOKENIZERS

_WORDS = """the a b is it of to and item option question answer text state kind choice noul score
options decision user assistant system think carefully then end with one last line form where label
your through false true yes no wait but hmm check let me so sum red green blue first second thought
done name arguments city weather hello there story long final step Yes No Question Answer Options
Text Wait But Hmm Paris"""


def build_tokenizer(family):
    labels = [*ascii_uppercase, *map("".join, product(ascii_uppercase[:11], ascii_uppercase))]
    # Left out so that labels must skip one, as real tokenizers make them do.
    labels.remove("AD")
    words = [*_WORDS.split(), *labels]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([*words, *(f" {word}" for word in words), "\n\n", " <"], trainer)
    spec = FAMILIES[family]
    tokenizer.add_special_tokens(spec["special"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in spec["added"]])
    return tokenizer


def build_hf_tokenizer(family):
    from transformers import PreTrainedTokenizerFast

    spec = FAMILIES[family]
    return PreTrainedTokenizerFast(
        tokenizer_object=build_tokenizer(family), chat_template=spec["template"], **spec["names"]
    )

"""Stand-ins for the pure tests: a ModelSpec with no model behind it, and a Reader that records."""

import zlib
from functools import cache

from bicameral.config.model import ProfileConfig
from bicameral.config.server import parse_config
from bicameral.decision.reader import Generated, Logprobs
from bicameral.decision.types import Usage
from bicameral.model.profile import resolve_profile
from bicameral.model.spec import ModelSpec
from tests.support.tokenizer import FAMILIES, build_tokenizer

tokenizer_of = cache(build_tokenizer)


def model_config(**settings):
    return parse_config({"models": [{"source": "m", **settings}]}).models[0]


def spec_of(family="qwen", image=None, profile=None, **changes):
    spec, tokenizer = FAMILIES[family], tokenizer_of(family)
    template = changes.pop("chat_template", spec["template"])
    fields = {
        "model_type": family,
        "context": 4096,
        "profile": resolve_profile(
            ProfileConfig(**profile or {}),
            family,
            template,
            spec["special"],
            image,
            spec["names"].get("bos_token"),
        ),
        "tokenizer_json": tokenizer.to_str(),
        "end_of_text": tokenizer.token_to_id(spec["names"]["eos_token"]),
        "chat_template": template,
        "special_tokens": spec["names"],
        "template_defaults": {},
        "adapter": None,
        "temperatures": {},
    }
    return ModelSpec(**{**fields, **changes})


class RecordingReader:
    def __init__(self, family="qwen", thought="", ended_text=False):
        self.tokenizer = tokenizer_of(family)
        self.reads, self.generations = [], []
        self._thought, self._ended_text = thought, ended_text

    def text(self, request):
        return self.tokenizer.decode(request.prompt.ids, skip_special_tokens=False)

    async def read(self, read):
        self.reads.append(read)
        values = [
            -(zlib.crc32(f"{read.prompt.ids}{label}".encode()) % 300) / 100 for label in read.labels
        ]
        return Logprobs(values, Usage(len(read.prompt.ids), 1, 0, 1))

    async def generate(self, generation):
        self.generations.append(generation)
        ids = self.tokenizer.encode(self._thought).ids
        return Generated(ids, self._ended_text, Usage(len(generation.prompt.ids), len(ids), 0, 1))

"""Renders a chat template with placeholders, so that the caller's text never passes through it."""

import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from jinja2 import Template, TemplateError, meta

from bicameral.errors import BadRequest
from bicameral.model.family import Markers
from bicameral.model.prompt import Image, Markup, Part
from bicameral.model.spec import ModelSpec

FIXED_CLOCK = {"strftime_now": datetime(2026, 1, 1).strftime}
"""Some templates write today's date, which would change every decision's prompt at midnight."""
_RESERVED_VARIABLES = frozenset({"messages", "tools", "documents", "add_generation_prompt"})
_NONCE = secrets.token_hex(8)
# White space that no template writes: if it is gone, the template trims its content.
_EDGE = "\x1f"
_SLOT = re.compile(rf"({_EDGE}?){_NONCE}(\d+)x({_EDGE}?)")


def compile_template(source: str) -> Template:
    # Imported here: it takes over a second, and most of the graph's processes never need it.
    from transformers.utils.chat_template_utils import _compile_jinja_template

    template: Template = _compile_jinja_template(source)
    return template


def template_variables(source: str | None) -> frozenset[str]:
    """The variables of a template that a caller may set."""
    if source is None:
        return frozenset()
    syntax = compile_template(source).environment.parse(source)
    names = meta.find_undeclared_variables(syntax) - _RESERVED_VARIABLES
    return frozenset(name for name in names if not name.endswith("_token"))


def opens_thought(turn: Sequence[Part], markers: Markers) -> bool:
    """Whether a rendered turn leaves the model inside a thought."""
    tail = turn[-1].text if isinstance(turn[-1], Markup) else ""
    return tail.rfind(markers.start) > tail.rfind(markers.end)


class ChatTemplate:
    def __init__(self, source: str, spec: ModelSpec) -> None:
        self._template = compile_template(source)
        self._context = {**spec.special_tokens, **FIXED_CLOCK, **spec.template_defaults}
        self._image = spec.profile.image
        self._takes_text = self._shows(_NONCE)
        self._takes_parts = self._shows([{"type": "text", "text": _NONCE}])

    def user_turn(self, content: Sequence[str | Image], variables: Mapping[str, Any]) -> list[Part]:
        """`content` as the one user message, up to where the assistant's reply begins."""
        runs: list[str | Image] = []
        for is_text, group in groupby(content, lambda part: isinstance(part, str)):
            parts = list(group)
            runs += ["".join(map(str, parts))] if is_text else parts
        runs = [run for run in runs if run]
        try:
            rendered = self._render([self._message(runs)], variables, reply=True)
        except (TemplateError, TypeError, ValueError) as error:
            problem = f"the model's chat template refused these variables: {error}"
            raise BadRequest(problem, "chat_template_kwargs") from None
        return self._fill(rendered, runs)

    def end_of_turn(self) -> str:
        """What the template writes after an assistant's reply."""
        asked = self._message(["text"])
        rendered = self._render([asked, {**asked, "role": "assistant"}], {}, reply=False)
        return _SLOT.split(rendered)[-1]

    def _message(self, runs: list[str | Image]) -> dict[str, Any]:
        parts = [
            {"type": "text", "text": f"{_EDGE}{_NONCE}{index}x{_EDGE}"}
            if isinstance(run, str)
            else {"type": "image"}
            for index, run in enumerate(runs)
        ]
        has_images = any(isinstance(run, Image) for run in runs)
        if self._takes_parts and (has_images or not self._takes_text):
            return {"role": "user", "content": parts}
        text = "".join(part.get("text") or self._image or "" for part in parts)
        return {"role": "user", "content": text}

    def _fill(self, rendered: str, runs: list[str | Image]) -> list[Part]:
        images = [run for run in runs if isinstance(run, Image)]
        if images and (self._image is None or rendered.count(self._image) != len(images)):
            raise BadRequest("this model takes no images", "state")
        prompt: list[Part] = []
        position = 0
        for slot in _SLOT.finditer(rendered):
            text = str(runs[int(slot[2])])
            text = text if slot[1] else text.lstrip()
            text = text if slot[3] else text.rstrip()
            prompt += [*self._markup(rendered[position : slot.start()], images), text]
            position = slot.end()
        return [*prompt, *self._markup(rendered[position:], images)]

    def _markup(self, text: str, images: list[Image]) -> list[Part]:
        """Template text, with the next of `images` taken out for each placeholder in it."""
        first, *rest = text.split(self._image) if images else [text]
        return [Markup(first), *(part for after in rest for part in (images.pop(0), Markup(after)))]

    def _shows(self, content: object) -> bool:
        try:
            rendered = self._render([{"role": "user", "content": content}], {}, reply=True)
        except (TemplateError, TypeError):
            return False
        # A template that knows no parts may print their Python spelling.
        return _NONCE in rendered and f"'{_NONCE}'" not in rendered

    def _render(self, messages: list[Any], variables: Mapping[str, Any], *, reply: bool) -> str:
        context = {**self._context, **variables}
        rendered: str = self._template.render(
            context, messages=messages, tools=None, documents=None, add_generation_prompt=reply
        )
        return rendered

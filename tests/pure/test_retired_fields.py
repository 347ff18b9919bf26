"""vLLM would ignore its retired fields, and give an unconstrained reply."""

import pytest

from bicameral.chat.options import RETIRED_FIELDS, refuse_retired_fields
from bicameral.errors import BadRequest


@pytest.mark.parametrize(
    ("path", "field", "value", "replacement"),
    [
        ("/v1/chat/completions", "guided_choice", ["a"], "structured_outputs.choice"),
        ("/v1/completions", "guided_json", {}, "structured_outputs.json"),
        ("/v1/responses", "structural_tag", "{}", "structured_outputs.structural_tag"),
        ("/v1/messages", "guided_regex", "a", "output_config.format"),
        ("/v1/messages", "guided_decoding_backend", "auto", "structured_outputs_config.backend"),
    ],
)
def test_it_is_refused_with_its_replacement_unless_it_is_null(path, field, value, replacement):
    with pytest.raises(BadRequest, match=replacement) as refusal:
        refuse_retired_fields(path, dict.fromkeys(RETIRED_FIELDS) | {field: value})
    assert refusal.value.param == field

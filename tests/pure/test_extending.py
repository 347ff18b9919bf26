"""A new dialect, read-out or family needs its own file and one registration, and nothing else."""

from unittest.mock import patch

import pytest
from pydantic import BaseModel

from bicameral.api.check_config import checked_config
from bicameral.api.dialects import DIALECTS
from bicameral.api.dialects.batch import Batch, BatchQuestion, Dialect
from bicameral.api.dialects.decision_fields import DecisionControls
from bicameral.decision.labels import Labels
from bicameral.decision.readouts import READOUTS
from bicameral.decision.readouts.readout import Readout
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question
from bicameral.errors import ConfigError
from bicameral.model import families
from bicameral.model.family import Family
from tests.support.pure import RecordingReader, model_config, spec_of
from tests.support.pure_graph import PureGraph


class YesNoRequest(DecisionControls):
    text: str
    ask: str


class YesNoReply(BaseModel):
    yes: float


async def to_batch(asked, images, uploads):
    question = BatchQuestion(0, None, "noul", asked.ask, ("false", "true"), (False, True))
    return Batch((asked.text,), [question], [])


def to_reply(asked, result):
    return {"yes": result.distributions[0][1]}


async def test_a_dialect():
    added = Dialect(
        name="yes",
        description="Ask.",
        paths=("/yes",),
        request=YesNoRequest,
        reply=YesNoReply,
        to_batch=to_batch,
        to_reply=to_reply,
        state_field="text",
    )
    with patch("bicameral.api.app.DIALECTS", (*DIALECTS, added)):
        client = PureGraph(spec=spec_of(context=64)).client
    native = await client.post("/v1/decide", json={"kind": "noul", "question": "So?", "state": "a"})
    reply = await client.post("/yes", json={"text": "a", "ask": "So?"})
    assert reply.json() == {"yes": native.json()["probabilities"][1]}
    refusal = await client.post("/yes", json={"text": "a" * 9999, "ask": "So?"})
    assert refusal.json()["error"]["param"] == "text"


async def test_a_readout():
    args = {"models": [{"source": "m", "decide": {"readout": "digits"}}]}
    with pytest.raises(ConfigError, match=r"decide\.readout: must be one of letters, names"):
        checked_config(args)
    digits, reader = Labels(list("123"), [1, 2, 3]), RecordingReader()
    with patch.dict(READOUTS, digits=Readout(lambda *_: digits, lambda _: 1)):
        scorer = Scorer(checked_config(args).models[0], spec_of())
        await scorer.decide(reader, Question("choice", "Which?", ("red", "blue"), ("a",)))
    assert "1) red\n2) blue\n" in reader.text(reader.reads[0])
    assert scorer.info.max_options == 3


async def test_a_family():
    added, reader = Family("new", model_types="qwen", answer_header="final"), RecordingReader()
    with patch.object(families, "FAMILIES", (added, *families.FAMILIES)):
        scorer = Scorer(model_config(), spec_of())
    await scorer.decide(reader, Question("noul", "So?", ("false", "true")))
    assert (scorer.info.family, reader.text(reader.reads[0])[-12:]) == ("new", "finalAnswer:")

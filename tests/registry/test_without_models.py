"""A task does not belong to a language model unless it uses one, and a server may have none."""

import pytest

from bicameral.api.check_config import checked_config
from bicameral.errors import BadRequest, ConfigError, Conflict, NotFound
from bicameral.tasks.files import document_of, write_files
from tests.support.task_graph import rows_about, task_graph
from tests.support.tasks import MOOD_TASK

TEAMS = ("billing", "login")
ASKED = {"kind": "choice", "question": "Which team?", "options": TEAMS}


@pytest.fixture
async def bare(tmp_path):
    async with task_graph(tmp_path, models=[]) as graph:
        await graph.client.put_task("team", question="Which team?", max_error=0.1)
        await graph.client.add_rows("team", rows_about(*TEAMS))
        await graph.client.fit("team", promote=True)
        yield graph


async def test_with_no_model_a_task_is_fitted_certified_and_asked_in_every_dialect(bare):
    client = bare.client
    assert (await client.version("team", 1)).reason == "the config has no language model"
    await client.certify("team", 1, rows_about(*TEAMS, each=30, seed=1))
    for fields in ({"task": "team"}, ASKED, ASKED | {"model": "words"}):
        answer = await client.decide("invoice refund charge", **fields)
        assert (answer.choice, answer.accepted, answer.model) == ("billing", True, "words")
    question = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAMS)}
    body = {"model": "jev-latest", "state": "refund", "questions": {"q": question}}
    assert (await client.post("/v1/systemone", body))["answers"]["q"]["choice"] == "billing"
    chat = {"model": "task/team", "messages": [{"role": "user", "content": "refund"}]}
    assert (await client.post("/v1/chat/completions", chat))["decision"]["choice"] == "billing"
    assert list((await client.get("/v1/decide/info"))["tasks"]) == ["team"]


async def test_with_no_model_what_needs_one_is_refused_by_name(bare):
    client = bare.client
    for fields, cause in [
        ({"task": "team", "thinking": "auto"}, "thinking: this server has no language model"),
        ({"task": "team", "nowait": True}, "steering: this server has no language model"),
        ({"task": "team", "think_budget": 9}, "think_budget: this server has no language model"),
        ({"kind": "noul", "question": "So?"}, "no language model, so it needs a task"),
        (ASKED | {"options": ["billing", "sales"]}, "team cannot answer: the task has no option"),
    ]:
        with pytest.raises(BadRequest, match=cause):
            await client.decide("refund", **fields)
    with pytest.raises(NotFound, match="no language model"):
        await client.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]})
    with pytest.raises(BadRequest, match=r"features: .* no language model"):
        await client.fit("team", features="model")
    with pytest.raises(Conflict, match="no language model"):
        await client.upload("mood", MOOD_TASK, b"")


async def test_an_encoder_task_answers_for_any_model_unless_it_names_one(tmp_path):
    async with task_graph(tmp_path, models=[{"source": "m"}, {"source": "big"}]) as graph:
        await graph.fitted("team", *TEAMS)
        for fields in ({"task": "team"}, ASKED):
            answer = await graph.client.decide("refund", model="big", **fields)
            assert (answer.task, answer.model) == ("team", "big")
        await graph.client.put_task("team", model="m")
        assert (await graph.client.decide("refund", model="big", **ASKED)).task is None
    async with task_graph(tmp_path, models=[]) as graph:
        assert (await graph.client.decide("refund", task="team")).choice == "billing"


async def test_the_configs_own_folder_holds_encoder_tasks(bare, tmp_path):
    task, weights = await bare.client.download("team", 1)
    write_files(tmp_path / "tasks/copy", document_of(task), weights)
    async with task_graph(tmp_path / "other", models=[], tasks=tmp_path / "tasks") as graph:
        assert (await graph.client.decide("refund", task="copy")).choice == "billing"
    write_files(tmp_path / "tasks/mood", document_of(MOOD_TASK), b"")
    with pytest.raises(ConfigError, match=r"tasks: .*mood uses a language model"):
        checked_config({"encoder": {"source": "words"}, "tasks": tmp_path / "tasks"})

"""The main job on a real reasoning model, started as the README says."""

import json
from pathlib import Path

import pytest
from openai import OpenAI

from bicameral.config.environment import free_port
from tests.support.server import bicameral, running

ROOT = Path(__file__).parents[2]
QUESTION = {
    "kind": "choice",
    "question": "What is this message about?",
    "options": ["billing", "delivery", "login"],
    "state": "My parcel has not arrived yet.",
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city", "parameters": CITY}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("smollm3") / "server.log"
    command = ["make", "-C", ROOT, "serve", "CONFIG=examples/smollm3.yaml", f"ARGS=--port {port}"]
    with running(
        command, f"http://127.0.0.1:{port}", log, lambda: "is ready" in log.read_text()
    ) as started:
        started.timeout = 900
        yield started


@pytest.fixture(scope="module")
def chat(server):
    client = OpenAI(base_url=f"{server.url}/v1", api_key="none")
    return lambda text, **fields: client.chat.completions.create(
        model="smollm3", messages=[{"role": "user", "content": text}], temperature=0, **fields
    )


def test_system_1_decides(server):
    reply = server.decide(**QUESTION)
    print(reply["probabilities"])
    assert reply["choice"] == "delivery"
    assert (reply["adaptation"], reply["num_model_requests"]) == ("rotate", 2)
    assert max(reply["probabilities"]) > 0.9


def test_system_2_thinks_and_closes_its_own_thought(server):
    reply = server.decide(**QUESTION, thinking="on", return_reasoning=True, debug=True)
    thinking = reply["thinking"]
    print(thinking)
    assert (reply["choice"], thinking["finished_within_budget"]) == ("delivery", True)
    assert thinking["system2"][1] > 0.9
    assert "parcel" in thinking["reasoning"]
    assert "think>" not in thinking["reasoning"]


def test_a_streamed_chat_thinks_and_calls_a_tool(chat):
    tools = [{"type": "function", "function": WEATHER}]
    chunks = chat("What is the weather in Paris?", tools=tools, stream=True, max_tokens=400)
    choices = [chunk.choices[0] for chunk in chunks]
    calls = [call.function for one in choices for call in one.delta.tool_calls or ()]
    thought = "".join(getattr(one.delta, "reasoning", None) or "" for one in choices)
    print(repr(thought))
    assert (calls[0].name, choices[-1].finish_reason) == ("get_weather", "tool_calls")
    assert json.loads("".join(call.arguments or "" for call in calls)) == {"city": "Paris"}
    assert "<" not in "".join(one.delta.content or "" for one in choices)


def test_steering_moves_a_chat_both_ways(chat):
    def says(strength):
        fields = {"steering": {"strength": strength}, "no_think": True}
        reply = chat("Write one sentence about winter.", max_tokens=40, extra_body=fields)
        return reply.choices[0].message.content

    gloomy, plain, cheerful = replies = [says(strength) for strength in (-1, 0, 1)]
    print(*replies, sep="\n")
    assert len({gloomy, plain, cheerful}) == 3
    glad = ("joy", "wonder", "magic", "delight", "love", "beaut", "excit")
    assert [any(word in text.lower() for word in glad) for text in (gloomy, cheerful)] == [
        False,
        True,
    ]


def test_the_doctor_finds_nothing_wrong(server):
    lines = bicameral("doctor", "--url", server.url, "--reference").stdout.splitlines()
    print(*lines, sep="\n")
    others = [line.split()[:2] for line in lines if not line.startswith("OK")]
    assert (len(lines), others) == (11, [["SKIP", "calibration"]])  # The example has none.

import openai
import pytest

HELLO = [{"role": "user", "content": "Say hello."}]


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def test_chat_streams_what_it_answers(client):
    asked = {"model": "smol", "messages": HELLO, "temperature": 0, "max_tokens": 8}
    whole = client.chat.completions.create(**asked).choices[0].message.content
    chunks = client.chat.completions.create(**asked, stream=True)
    assert "hello" in whole.lower()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole


def test_completions_stream_what_they_answer(client):
    asked = {"model": "little", "prompt": "The capital of France is", "temperature": 0}
    whole = client.completions.create(**asked, max_tokens=4).choices[0].text
    chunks = client.completions.create(**asked, max_tokens=4, stream=True)
    assert "Paris" in whole
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole


def test_the_model_list_has_models_aliases_and_adapters(client, server):
    models = {model.id: model for model in client.models.list()}
    assert list(models) == ["smol", "little", "qwen", "jev-decision", "gemma", "vision"]
    assert (models["smol"].max_model_len, models["jev-decision"].parent) == (4096, "qwen")
    assert server.get("/health").status_code == 200

"""The routes of models that do not continue text."""

import io
import wave

import numpy as np
import openai
import pytest
import torch
import transformers

from tests.support.models import EMBEDDER, KEYS, RANKER, WHISPER

QUERY, TEXTS = "Where is Paris?", ["Bananas are yellow.", "Paris is in France."]


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEYS[1], max_retries=0)


@torch.no_grad()
def forward(loader, source, *texts):
    inputs = transformers.AutoTokenizer.from_pretrained(source)(
        *map(list, zip(texts)), return_tensors="pt"
    )
    return loader.from_pretrained(source)(**inputs)


def relevance(*texts):
    return forward(transformers.AutoModelForSequenceClassification, RANKER, *texts).logits.item()


def test_embeddings(client):
    mean = forward(transformers.AutoModel, EMBEDDER, QUERY).last_hidden_state[0].mean(0)
    found = client.embeddings.create(model="embedder", input=QUERY).data[0].embedding
    assert found == pytest.approx((mean / mean.norm()).tolist(), abs=1e-3)


@pytest.mark.parametrize("prefix", ["", "/v1"])
def test_pooling_score_rerank_and_classify(server, prefix):
    pooled = server.ok(f"{prefix}/pooling", model="embedder", input=QUERY, task="embed")
    assert len(pooled["data"][0]["data"]) == 384
    scores = server.ok(f"{prefix}/score", model="ranker", queries=QUERY, documents=TEXTS)["data"]
    expected = [relevance(QUERY, text) for text in TEXTS]
    assert [score["score"] for score in scores] == pytest.approx(expected, abs=1e-2)
    ranked = server.ok(f"{prefix}/rerank", model="ranker", query=QUERY, documents=TEXTS)["results"]
    assert [result["index"] for result in ranked] == [1, 0]
    classes = server.ok(f"{prefix}/classify", model="ranker", input=QUERY)["data"][0]
    assert classes["probs"] == pytest.approx([relevance(QUERY)], abs=1e-2)


def tone():
    time = np.arange(16000) / 16000
    samples = (8000 * np.sin(2 * np.pi * 440 * time)).astype("<i2")
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return samples, file


@pytest.mark.parametrize("route", ["transcriptions", "translations"])
def test_a_form_cannot_carry_arguments_for_the_worker(server, route):
    path, files = f"/v1/audio/{route}", {"file": ("a.wav", tone()[1].getvalue())}
    form = {"model": "whisper", "language": "en", "max_completion_tokens": "2"}
    reply = server.post(path, files=files, data=form | {"vllm_xargs": '{"bicameral": 1}'})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "vllm_xargs")
    assert server.post(path, files=files, data=form).status_code == 200


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_speech_to_text_equals_transformers(client, task):
    samples, file = tone()
    route = client.audio.transcriptions if task == "transcribe" else client.audio.translations
    extra = {"language": "en", "max_completion_tokens": 6}
    found = route.create(
        model="whisper", file=("a.wav", file.getvalue()), temperature=0, extra_body=extra
    )

    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    features = processor(samples / 32768, sampling_rate=16000, return_tensors="pt").input_features
    prompt = f"<|startoftranscript|><|en|><|{task}|><|notimestamps|>"
    ids = processor.tokenizer.encode(prompt, add_special_tokens=False)
    with torch.no_grad():
        first = model(features, decoder_input_ids=torch.tensor([ids])).logits[0, -1].argmax()
    assert found.text.strip().startswith(processor.tokenizer.decode(first).strip())
    assert found.text.strip()


@pytest.mark.parametrize("model", ["embedder", "whisper"])
def test_a_model_that_cannot_says_so(server, model):
    messages = [{"role": "user", "content": "a"}]
    error = server.refusal("/v1/chat/completions", 400, model=model, messages=messages)
    assert "does not support" in error["message"]
    assert (
        server.refusal("/v1/decide", 400, model=model, kind="noul", question="a")["param"]
        == "model"
    )

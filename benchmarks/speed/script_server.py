"""What a user would write in place of a task: embeddings and scikit-learn, behind uvicorn."""

from typing import Any

from fastapi import FastAPI
from sentence_transformers import SentenceTransformer

from benchmarks.accuracy.script import tuned_classifier
from benchmarks.banking77 import ENCODER, TRAIN

app, _encoder = FastAPI(), SentenceTransformer(ENCODER, device="cpu")
_texts, _labels = zip(*TRAIN, strict=True)
_model = tuned_classifier().fit(_encoder.encode(list(_texts)), _labels).best_estimator_


def _answers(texts: list[str]) -> list[dict[str, Any]]:
    found = _model.predict_proba(_encoder.encode(texts))
    return [
        {"choice": str(_model.classes_[p.argmax()]), "probabilities": p.tolist()} for p in found
    ]


@app.post("/v1/decide")
def decide(body: dict[str, Any]) -> dict[str, Any]:
    return _answers([body["state"]])[0]


@app.post("/v1/decide/batch")
def batch(body: dict[str, Any]) -> dict[str, Any]:
    return {"results": _answers([item["state"] for item in body["items"]])}

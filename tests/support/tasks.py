from pathlib import Path

import torch

from bicameral.decision.types import Question
from bicameral.tasks.catalog import task_info
from tests.support.models import SMOLLM

TICKETS = Path(__file__).parents[2] / "examples/tasks/tickets.csv"
TEAM_QUESTION = "Which team should handle this?"
TEAMS = ["account", "billing", "delivery", "technical"]
TRAFFIC = [
    (f"{text} (case {number})", label)
    for number in range(8)
    for text, label in [
        ("You took the payment two times.", "billing"),
        ("Where is my package?", "delivery"),
        ("The app shows an error and closes.", "technical"),
        ("I cannot remember my password.", "account"),
        ("Who won the football yesterday?", "none"),
    ]
]
MOOD_TASK = {
    "format": "bicameral-task",
    "version": 1,
    "model": SMOLLM,
    "kind": "choice",
    "question": "What is the mood?",
    "options": ["happy", "sad"],
    "answerer": {
        "method": "examples",
        "prompt": "plain",
        "readout": "names",
        "strategy": "single",
        "examples": [["What a day!", 0], ["It hurts.", 1]],
        "bias": [0.5, -0.25],
        "temperature": 2.0,
    },
}


@torch.no_grad()
def classifier_features(reference, question, state):
    """The last token's final state, then the mean from the first token of the text on."""
    opening = f"Question: {question}\nText:"
    ids = torch.tensor([reference.ids(f"{opening} {state}\nAnswer:")])
    hidden = reference.model.model(ids).last_hidden_state[0]
    return torch.cat([hidden[-1], hidden[len(reference.ids(opening)) :].mean(0)])


def asking(task, *state, digest="digest"):
    """The question that a Router would send to System 1 for this task."""
    info = task_info(task, name="the task", version=1, digest=digest, model="m")
    return Question(task.kind, task.question, task.options, state, task=info)

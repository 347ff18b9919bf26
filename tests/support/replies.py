"""Reading streams, and adding them up."""

import json


def chunks_of(body):
    events = [event.removeprefix("data: ") for event in body.split("\n\n") if event]
    assert events[-1] == "[DONE]"
    return [json.loads(event) for event in events[:-1]]


def essence(choice):
    """What must be equal, streamed or not."""
    message = choice.get("message", {})
    return {
        "text": choice.get("text") or "",
        "content": message.get("content") or "",
        "reasoning": message.get("reasoning") or "",
        "reasoning_content": message.get("reasoning_content") or "",
        "calls": [
            (call["function"]["name"], call["function"]["arguments"])
            for call in message.get("tool_calls") or []
        ],
        "finish": choice["finish_reason"],
    }


def added_up(chunks):
    choices = {}
    for part in (choice for chunk in chunks for choice in chunk["choices"]):
        total = choices.setdefault(part["index"], essence({"finish_reason": None}))
        assert total["finish"] is None, "a chunk came after the choice had finished"
        total["finish"] = part["finish_reason"]
        total["text"] += part.get("text") or ""
        delta = part.get("delta", {})
        for field in ("content", "reasoning", "reasoning_content"):
            total[field] += delta.get(field) or ""
        for call in delta.get("tool_calls") or []:
            if call["index"] == len(total["calls"]):
                total["calls"].append(("", ""))
            name, arguments = total["calls"][call["index"]]
            function = call["function"]
            total["calls"][call["index"]] = (
                name + (function.get("name") or ""),
                arguments + (function.get("arguments") or ""),
            )
    return [choices[index] for index in sorted(choices)]


def says(word):
    return [{"role": "user", "content": f"the {word}"}]

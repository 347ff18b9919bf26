"""Writes the files that the guides use to `guide/`, from the sample of Banking77."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.banking77 import TEST, TRAIN

_FOLDER = Path("guide")
_FRAUD = "compromised|stolen|not recognised"
_TAGS = {
    "card": "card",
    "cash": "cash",
    "transfer": "transfer",
    "top up": "top(ping)? up",
    "fee": r"fee|charge\b",
    "pending": "pending",
}


def _write(name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with (_FOLDER / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def _is_fraud(intent: str) -> str:
    return "true" if re.search(_FRAUD, intent) else "false"


def _tags(intent: str) -> str:
    return ";".join(tag for tag, words in _TAGS.items() if re.search(words, intent))


def main() -> None:
    _FOLDER.mkdir(exist_ok=True)
    intents = sorted({intent for _, intent in TRAIN})
    settings = {"question": "Where should this message go?", "options": intents}
    (_FOLDER / "routing.json").write_text(json.dumps(settings, indent=2))
    _write("traffic.csv", ["text"], ([text] for text, _ in TRAIN))
    for name, label in (("fraud", _is_fraud), ("tags", _tags)):
        for part, rows in (("train", TRAIN), ("test", TEST)):
            labelled = ((text, label(intent)) for text, intent in rows)
            _write(f"{name}-{part}.csv", ["text", "label"], labelled)


if __name__ == "__main__":
    main()

"""Whether a reply gives a question's known answer."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?", re.ASCII)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")


def is_correct(reply: str, answer: str) -> bool:
    """A numeric answer must be the reply's last number; any other, whole words of its last line.

    Only what follows `####` counts of an answer, as in GSM8K, and only the last box of a reply.
    """
    answer = answer.rpartition("####")[2].strip()
    reply = (_BOXED.findall(reply) or [reply])[-1].strip()
    if _NUMBER.fullmatch(answer):
        numbers = _NUMBER.findall(reply)
        return bool(numbers) and _value(numbers[-1]) == _value(answer)
    last_line = reply.rpartition("\n")[2]
    # A single letter is a label, and must not match the article "a".
    flags = re.IGNORECASE if len(answer) > 1 else re.NOFLAG
    return re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", last_line, flags) is not None


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))

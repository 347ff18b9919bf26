"""Whether a reply gives a question's known answer."""

import re
from fractions import Fraction

_NUMBER = re.compile(
    r"(?<![\w.^])-?(?:\d+/[1-9]\d*|(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)", re.ASCII
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_SPACING = re.compile(r"\\[!,$]|\$")


def is_correct(reply: str, answer: str) -> bool:
    """A numeric answer must be the reply's last number; any other, whole words of its last line.

    Only what follows `####` counts of an answer, as in GSM8K, and only the last box of a reply.
    """
    answer = _without_latex(answer.rpartition("####")[2])
    reply = _without_latex((_BOXED.findall(reply) or [reply])[-1])
    if _NUMBER.fullmatch(answer):
        numbers = _NUMBER.findall(reply)
        return bool(numbers) and _value(numbers[-1]) == _value(answer)
    last_line = reply.rpartition("\n")[2]
    # A single letter is a label, and must not match the article "a".
    flags = re.IGNORECASE if len(answer) > 1 else re.NOFLAG
    return re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", last_line, flags) is not None


def _without_latex(text: str) -> str:
    return _FRACTION.sub(r"\1/\2", _SPACING.sub("", text.replace("{,}", ","))).strip()


def _value(number: str) -> Fraction:
    # A model that loops on a digit can write more of them than Python will convert.
    return Fraction(number.replace(",", "")[:1000])

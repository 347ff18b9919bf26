"""Texts of three degrees of difficulty, and a stand-in for an engine that can read the harder ones.

A text's last word has its label and its degree, as the sum of two random numbers. So neither an
encoder nor n-grams learn anything from it.
"""

import asyncio
import math
import re

import numpy as np

from bicameral.decision.reader import Generated, Logprobs
from bicameral.decision.types import Usage
from tests.support.pure import RecordingReader
from tests.support.task_graph import TOPICS

EASY, HARD, HARDEST = range(3)
TEAMS = ("billing", "delivery", "login")
_KEY = re.compile(r"#(\d+)#(\d+)#")
_MODULUS = 9973
_OPTION = re.compile(r"^\(?[A-Z]\) (\w+)", re.MULTILINE)


def text_of(label, degree, draw):
    words = TOPICS[label if degree == EASY else "other"].split()
    first, code = draw.integers(_MODULUS), 3 * list(TOPICS).index(label) + degree
    key = f"{draw.bytes(6).hex()}#{first}#{(code - first) % _MODULUS}#"
    return " ".join([*draw.permutation(words)[:3], key])


def graded_rows(each, seed=0, degrees=(EASY, EASY, EASY, HARD, HARDEST), labels=TEAMS):
    draw = np.random.default_rng(seed)
    return [(text_of(one, d, draw), one) for _ in range(each) for d in degrees for one in labels]


class Oracle(RecordingReader):
    """Knows all but the hardest texts at once, and those too after a thought."""

    def __init__(self):
        super().__init__()
        self.failure, self.thought_failure, self.knows = None, None, True
        self.thoughts_left = math.inf
        """Further thoughts wait for ever."""

    async def read(self, read):
        if self.failure:
            raise self.failure
        self.reads.append(read)
        prompt, values = self.text(read), [-1.0] * len(read.labels)
        options, keys = _OPTION.findall(prompt)[: len(values)], _KEY.findall(prompt)
        for key in keys[-1:]:
            place, degree = divmod(sum(map(int, key)) % _MODULUS, 3)
            label = list(TOPICS)[place]
            if self.knows and label in options and (degree < HARDEST or read.generated):
                values = [0.0 if option == label else -6.0 for option in options]
        return Logprobs(values, Usage(len(read.prompt.ids), 1, 0, 1))

    async def generate(self, generation):
        if failure := self.failure or self.thought_failure:
            raise failure
        if self.thoughts_left <= 0:
            await asyncio.Event().wait()
        self.thoughts_left -= 1
        self.generations.append(generation)
        ids = self.tokenizer.encode("I think so.</think>").ids
        return Generated(ids, False, Usage(len(generation.prompt.ids), len(ids), 0, 1))

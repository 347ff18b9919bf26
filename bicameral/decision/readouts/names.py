"""Scores each option's own name, with one read at each token where the names differ."""

from bicameral.decision.readouts.readout import Readout

_OPTIONS_PER_BRANCH = 8

READOUT = Readout(lambda *_: None, lambda options: 1 + options // _OPTIONS_PER_BRANCH)

"""Gives each option a one-token label (A, B, ...), so that one read scores them all."""

from bicameral.decision.labels import labels_between
from bicameral.decision.readouts.readout import Readout

READOUT = Readout(lambda tokenizer, cue: labels_between(tokenizer, cue, gap=" "), lambda _: 1)

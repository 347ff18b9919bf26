"""The ways to read a choice from a stock model. To add one, list its file here."""

from typing import TYPE_CHECKING, Literal

from bicameral.decision.readouts import letters, names
from bicameral.decision.readouts.readout import Readout
from bicameral.errors import ConfigError

READOUTS = {"letters": letters.READOUT, "names": names.READOUT}

if TYPE_CHECKING:
    ReadoutName = str
else:
    ReadoutName = Literal[*READOUTS]


def find_readout(name: str) -> Readout:
    if name not in READOUTS:
        raise ConfigError(f"must be one of {', '.join(READOUTS)}", "decide.readout")
    return READOUTS[name]

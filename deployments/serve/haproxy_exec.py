"""Ray runs this in place of HAProxy, at each start and reload: RULE HAPROXY ARGUMENTS...

It imports only the standard library, so that a reload stays quick.
"""

import ctypes
import os
import re
import signal
import sys
from pathlib import Path

LAST_RULE = "    default_backend default_backend\n"
"""The line of Ray's template that ends the API's frontend."""
_SERVER = re.compile(r"^\s*server ", re.MULTILINE)
_HEADER_TIMEOUT = "timeout http-request 30s"
_PR_SET_PDEATHSIG = 1


def _add_rules(while_starting: str, config: Path) -> None:
    """To the API's frontend. It is starting if HAProxy has no server to send a request to."""
    text = config.read_text()
    rules = [_HEADER_TIMEOUT] if _SERVER.search(text) else [_HEADER_TIMEOUT, while_starting]
    added = "".join(f"    {rule}\n" for rule in rules if rule not in text)
    config.write_text(text.replace(LAST_RULE, added + LAST_RULE))


def main(rule: str, *command: str) -> None:
    _add_rules(rule, Path(command[command.index("-f") + 1]))
    # Ray's actor may be killed before it has ended HAProxy, which would then keep the port.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])

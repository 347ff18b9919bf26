"""Reads the manual, and as a script writes its list of flags."""

import re
from collections import Counter
from pathlib import Path

import typer

from bicameral.cli.main import app

ROOT = Path(__file__).parents[2]
_INTRO = """# Commands and their flags

`bicameral COMMAND --help` explains each flag. [Commands and files](commands.md) has more.
"""
_SHARED_FROM = 5


def code_blocks(page):
    """Each block's language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def _usage(parameter):
    return parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"


def _commands(command, path):
    if children := getattr(command, "commands", None):
        for name, child in children.items():
            yield from _commands(child, f"{path} {name}")
    else:
        yield path, command


def _flags(command):
    return [f"`{one.opts[0]}`" for one in command.params if one.param_type_name == "option"]


def flags_page():
    commands = dict(_commands(typer.main.get_command(app), ""))
    uses = Counter(flag for command in commands.values() for flag in _flags(command))
    shared = [flag for flag, count in uses.most_common() if count >= _SHARED_FROM]
    lines = [_INTRO, f"Many commands also take these: {', '.join(shared)}.\n"]
    for path, command in commands.items():
        arguments = [_usage(one) for one in command.params if one.param_type_name != "option"]
        own = ", ".join(flag for flag in _flags(command) if flag not in shared)
        usage, summary = " ".join([path.strip(), *arguments]), command.help.splitlines()[0]
        lines.append(f"- **`{usage}`**: {summary} {own}".rstrip())
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    print(flags_page(), end="")

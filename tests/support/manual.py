"""Reads the manual, and as a script writes its list of flags."""

import re
from collections import Counter
from pathlib import Path

import typer

from bicameral.cli.main import app

ROOT = Path(__file__).parents[2]
_INTRO = """# Flags

Every command, as `--help` describes it. [Commands and files](commands.md) explains how to use them.
"""
_HEADER = ["| | Default | Meaning |", "|---|---|---|"]
_SHARED_FROM = 3


def code_blocks(page):
    """Each block's language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def _row(parameter):
    is_option = parameter.param_type_name == "option"
    names = [*parameter.opts, *parameter.secondary_opts] if is_option else [parameter.name.upper()]
    about = [parameter.help or ""]
    if choices := parameter.type_descriptor.choices:
        about.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    default = "required" if parameter.required else ""
    if parameter.default is True:
        default = "on"
    elif parameter.default is not None and parameter.default is not False:
        default = f"`{parameter.default}`"
    return f"| {', '.join(f'`{name}`' for name in names)} | {default} | {' '.join(about).strip()} |"


def _commands(command, path):
    if children := getattr(command, "commands", None):
        for name, child in children.items():
            yield from _commands(child, f"{path} {name}")
    else:
        yield path, command


def flags_page():
    commands = dict(_commands(typer.main.get_command(app), "bicameral"))
    flags = (one for command in commands.values() for one in command.params)
    uses = Counter((one.opts[0], _row(one)) for one in flags if one.param_type_name == "option")
    shared = {}
    for (name, row), count in uses.most_common():
        if count >= _SHARED_FROM:
            shared.setdefault(name, row)
    parts = [_INTRO, "## Shared flags\n", "\n".join([*_HEADER, *shared.values(), ""])]
    for path, command in commands.items():
        also = [one for one in command.params if _row(one) in shared.values()]
        parts.append(f"## `{path}`\n\n{command.help}\n")
        if own := [_row(one) for one in command.params if one not in also]:
            parts.append("\n".join([*_HEADER, *own, ""]))
        if also:
            parts.append(f"Shared: {', '.join(f'`{one.opts[0]}`' for one in also)}.\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(flags_page(), end="")

"""Reads the manual, and as a script writes its list of flags."""

import re
from pathlib import Path

import typer

from bicameral.cli.main import app

ROOT = Path(__file__).parents[2]
_INTRO = """# Flags

Every command, as `--help` describes it. [Commands and files](commands.md) explains how to use them.
"""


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


def _sections(command, path):
    if children := getattr(command, "commands", None):
        for name, child in children.items():
            yield from _sections(child, f"{path} {name}")
        return
    table = ["| | Default | Meaning |", "|---|---|---|", *map(_row, command.params)]
    yield f"## `{path}`\n\n{command.help}\n\n" + "\n".join(table) + "\n"


def flags_page():
    return "\n".join([_INTRO, *_sections(typer.main.get_command(app), "bicameral")])


if __name__ == "__main__":
    print(flags_page(), end="")

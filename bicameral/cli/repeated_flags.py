"""Refuses a flag that is given two values, where the parser would keep only the last."""

from copy import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collecting = copy(self)
        collecting.params = list(map(copy, self.params))
        single = [p for p in collecting.params if isinstance(p, TyperOption) and not p.multiple]
        for option in single:
            option.multiple = True
        given, _, _ = collecting.make_parser(ctx).parse_args(list(args))
        for option in single:
            if len(set(given.get(option.name or "") or ())) > 1:
                ctx.fail(f"{option.opts[0]} takes one value, and was given several.")
        return super().parse_args(ctx, args)


def refuse_repeated_flags(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        if group.typer_instance:
            refuse_repeated_flags(group.typer_instance)

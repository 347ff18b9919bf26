"""Runs the doctor's checks of a running server, in order."""

from collections.abc import Callable
from functools import partial

from bicameral.cli.checks.requests import CheckClient
from bicameral.cli.checks.result import CheckResult, Status, failed
from bicameral.cli.checks.server import Reference, ServerChecks
from bicameral.client import AsyncClient
from bicameral.errors import BadRequest, BicameralError


async def check_server(
    url: str,
    name: str | None,
    reference: bool,
    tolerance: float | None,
    think_tokens: int,
    report: Callable[[CheckResult], None],
) -> None:
    async with AsyncClient(url, concurrency=40) as client:
        try:
            status = await client.get("/v1/status", {})
        except BicameralError as error:
            report(failed("server", str(error), "Check --url and BICAMERAL_API_KEYS"))
            return
        if down := [one["model"] or one["name"] for one in status["deployments"] if one["down"]]:
            detail = f"not serving: {', '.join(down)}"
            report(failed("server", detail, "The server's log has the cause"))
            return
        report(CheckResult("server", "ok", "every deployment is up"))
        served = [one["model"] for one in status["deployments"] if one["model"]]
        if not served and name is None:
            report(CheckResult("decisions", "skip", "the server has no language model to check"))
        for model in [name] if name else served:
            try:
                info = await client.get("/v1/decide/info", {"model": model})
            except BicameralError as error:
                # Among all models, one that embeds or transcribes is no fault.
                outcome: Status = (
                    "skip" if name is None and isinstance(error, BadRequest) else "fail"
                )
                report(CheckResult("decisions", outcome, error.message, model=model))
                continue
            listed = {one["id"]: one for one in (await client.get("/v1/models", {}))["data"]}
            load = partial(_load_reference, listed[info["model"]].get("root", model))
            checks = ServerChecks(CheckClient(client, info["model"], info), tolerance, think_tokens)
            async for result in checks.run(load if reference else None):
                report(result)


def _load_reference(source: str) -> Reference:
    from bicameral.cli.checks.reference import TransformersReference

    return TransformersReference(source)

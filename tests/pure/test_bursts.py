import asyncio

from bicameral.api.bursts import BurstMiddleware


async def test_a_health_check_passes_a_burst_and_a_client_that_left_is_not_served():
    started = []

    async def app(scope, *_):
        started.append(scope["path"])

    gate, calls = BurstMiddleware(app), []
    for method, path in [*(("POST", f"/{n}") for n in range(600)), ("GET", "/health")]:
        calls.append(asyncio.create_task(gate({"method": method, "path": path}, None, None)))
        await asyncio.sleep(0)
    calls[599].cancel()
    await asyncio.wait(calls)
    assert 0 < started.index("/health") < 60  # Work goes on during the burst, but little of it.
    started.remove("/health")
    assert started == [f"/{n}" for n in range(599)]

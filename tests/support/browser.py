"""The console in headless Chromium. The async API, because the other tests hold an event loop."""

import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright, expect

expect.set_options(timeout=120_000)


@asynccontextmanager
async def opened(url, **options):
    """Yields the page. It must raise no script error, and ask nothing of another host."""
    found = filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser")))
    program = next(found, None)
    assert program, "the console's tests need Chromium"
    # No name resolves, so not even the browser's own services are called.
    loopback = "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=program, args=[loopback])
        page, errors, asked = await browser.new_page(**options), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        await page.goto(url)
        yield page
        await browser.close()
    assert errors == []
    assert {one.split("/")[2] for one in asked if one.startswith("http")} == {url.split("/")[2]}


async def photograph(page, name):
    """Into the folder that SCREENSHOTS names, if it is set."""
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


async def shown_bars(page):
    """Each row of the answer: the option, then System 1, System 2 and the result."""
    rows = page.locator(".bars tbody tr")
    await expect(rows.first).to_be_visible()
    return [await row.locator("td").all_text_contents() for row in await rows.all()]

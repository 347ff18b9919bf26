"""The console in headless Chromium. The async API, because the other tests hold an event loop."""

import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

DESKTOP, PHONE = {"width": 1180, "height": 760}, {"width": 360, "height": 700}
expect.set_options(timeout=int(os.environ.get("WAIT_MS", 120_000)))


@asynccontextmanager
async def opened(url, **options):
    """Yields the page. It must raise no script error, and ask nothing of another host."""
    found = filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser")))
    program = next(found, None)  # Or else Playwright's own, which `make browser` installs.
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


async def examine(page, name):
    """The page must fit a desktop and a phone. SCREENSHOTS names a folder, and AXE axe-core."""
    before = page.viewport_size
    for device, size in (("desktop", DESKTOP), ("phone", PHONE)):
        await page.set_viewport_size(size)
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=Path(folder) / f"{name}-{device}.png", full_page=True)
        assert await page.evaluate("document.documentElement.scrollWidth") == size["width"]
        if axe := os.environ.get("AXE"):
            await page.evaluate(Path(axe).read_text())
            for scheme in ("dark", "light"):
                await page.emulate_media(color_scheme=scheme)
                found = (await page.evaluate("axe.run()"))["violations"]
                assert [(one["id"], one["nodes"][0]["html"]) for one in found] == []
    await page.set_viewport_size(before)


async def shown_bars(page):
    """Each option, with its probability. After a thought: System 1, System 2 and the result."""
    rows = page.locator("section:visible .bars tbody tr")
    await expect(rows.first).to_be_visible()
    cells = [await row.locator("td").all_text_contents() for row in await rows.all()]
    return {option: list(map(float, figures)) for option, *figures in cells}


def as_bars(options, *columns):
    rows = zip(options, zip(*columns, strict=True), strict=True)
    return {option: pytest.approx(list(row), abs=6e-4) for option, row in rows}


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def decide(page):
    await press(page, "Decide")
    return await shown_bars(page)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.locator("#chat-form")).not_to_have_attribute("aria-busy", "true")


async def upload(page, form, name, text):
    """Waits for the preview, which moves the form's buttons."""
    file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
    await page.locator(f"#{form} [type=file]").set_input_files(file)
    await expect(page.locator(f"#{form} :is(.found, .form-error):visible")).to_have_count(1)


def error_beside(page, field):
    return page.locator(f'label:has([name="{field}"]) .form-error')

"""What a person does in the console, step by step. The real server's tests take these steps too."""

import csv
import io

from playwright.async_api import expect

from tests.support.browser import press


def as_csv(header, rows):
    file = io.StringIO()
    csv.writer(file).writerows([header, *rows])
    return file.getvalue()


async def open_tab(page, name):
    await page.get_by_role("navigation", name="This task").get_by_role("link", name=name).click()
    await expect(page.locator("[data-tab][aria-current]")).to_have_text(name)


async def open_task(page, name, tab=None):
    await page.get_by_role("link", name="Tasks", exact=True).click()
    await page.get_by_role("link", name=name, exact=True).click()
    await expect(page.locator("#task-name")).to_have_text(name)
    if tab:
        await open_tab(page, tab)


async def enter_key(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def answering(page, button, agrees=True):
    """Presses a button that asks a question, and gives the question."""
    asked = []

    def answer(dialog):
        asked.append(dialog.message)
        return dialog.accept() if agrees else dialog.dismiss()

    page.once("dialog", answer)
    async with page.expect_event("dialog"):
        await (press(page, button) if isinstance(button, str) else button.click())
    return asked[0]


async def downloaded(page, button):
    async with page.expect_download() as download:
        await press(page, button)
    text = (await (await download.value).path()).read_text(encoding="utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


async def settled(page, form):
    await expect(page.locator(f"#{form}")).not_to_have_attribute("aria-busy", "true")

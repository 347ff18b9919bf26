from playwright.async_api import expect

from tests.support.browser import opened, shown_bars
from tests.support.models import KEYS


async def test_the_console_asks_for_the_key_keeps_it_and_never_shows_it(server):
    async with opened(server.url) as page:
        for key, message in (("wrong", "needs an API key"), (KEYS[1], "not one of this server's")):
            await expect(page.locator("#failure")).to_contain_text(message)
            await page.get_by_label("API key").fill(key)
            await page.keyboard.press("Enter")
        await expect(page.get_by_label("API key")).to_be_hidden()
        await page.reload()
        await expect(page.locator("#model")).to_have_value("tiny")
        await page.get_by_role("button", name="Decide").click()
        assert len(await shown_bars(page)) == 3
        assert "Bearer $API_KEY" in await page.inner_text("#curl pre")
        assert KEYS[1] not in await page.content()

        await page.get_by_role("link", name="Status").click()
        await expect(page.locator("#status-view")).to_contain_text("whisper")
        await expect(page.locator("#failure")).to_be_hidden()

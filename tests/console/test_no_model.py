"""The console of a server that has no language model."""

from playwright.async_api import expect

from tests.console.conftest import serving
from tests.support.browser import DESKTOP, decide, error_beside, examine, opened, press


async def test_with_no_model_the_views_offer_only_tasks(tmp_path):
    async with serving(tmp_path, models=[]) as graph, opened(graph.url, viewport=DESKTOP) as page:
        await expect(page.locator("#decide-form [name=thinking]")).to_be_hidden()
        await expect(page.locator("#model-form")).to_be_hidden()
        await press(page, "Decide")
        await expect(error_beside(page, "task")).to_contain_text("no language model")

        await graph.fitted("team", "billing", "login")
        await page.reload()
        await expect(page.locator("#decide-form [name=task] option")).to_have_text(["team"])
        assert (await decide(page)).keys() == {"billing", "login"}
        await examine(page, "no-model")

        await page.locator('nav a[href="#tasks"]').click()
        offered = page.locator("#new-task [name=features] option:enabled")
        await expect(offered).to_have_text(["The better one (minutes)", "The encoder (seconds)"])

        for view in ("chat", "status"):
            await page.locator(f'nav a[href="#{view}"]').click()
            await expect(page.locator(f"#{view}-view")).to_contain_text("has no language model")
            await expect(page.locator(f"#{view}-view form:visible")).to_have_count(0)
        await expect(page.locator("#failure")).to_be_empty()

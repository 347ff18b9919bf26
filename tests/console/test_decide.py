"""The Decide and Status views, and what all views share."""

import asyncio
from dataclasses import replace
from functools import partial
from unittest.mock import AsyncMock

import pytest
from playwright.async_api import expect

from tests.console.conftest import serving
from tests.console.flows import enter_key
from tests.support.browser import (
    PHONE,
    as_bars,
    decide,
    error_beside,
    examine,
    opened,
    press,
    shown_bars,
    upload,
)
from tests.support.models import ADMIN_KEY, KEYS

WORDS_BROKEN = """[...document.querySelectorAll(".bars td:first-child span")]
  .flatMap((span) => [...span.childNodes].filter((node) => node.data))
  .filter((node) => {
    const range = new Range();
    range.selectNode(node);
    return range.getClientRects().length > 1;
  }).length"""


def field(page, name):
    return page.locator(f"#decide-form [name={name}]")


async def test_what_was_typed_returns_after_a_task_and_after_a_reload(graph, page):
    await graph.fitted("team", "billing", "login")
    await page.reload()
    await field(page, "question").fill("My own?")
    await field(page, "options").fill("yes\nno")
    await field(page, "task").select_option("team")
    await expect(field(page, "question")).to_have_value("Which team?")
    await page.reload()
    await expect(field(page, "task")).to_have_value("team")
    await field(page, "task").select_option("")
    await expect(field(page, "question")).to_have_value("My own?")
    assert (await decide(page)).keys() == {"yes", "no"}


async def test_of_77_options_the_likeliest_come_first_under_the_winner(graph, page):
    options = [f"option {number}" for number in range(77)]
    await field(page, "options").fill("\n".join(options))
    async with page.expect_response("**/v1/decide") as answered:
        bars = await decide(page)
    reply = await (await answered.value).json()
    assert bars == as_bars(options, reply["probabilities"])
    assert list(bars.values()) == sorted(bars.values(), reverse=True)
    winner = f"{reply['choice']}: {max(reply['probabilities']):.3f}"
    await expect(page.locator("#answer .headline")).to_have_text(winner)
    await expect(page.locator(".bars tbody tr:visible")).to_have_count(10)
    await examine(page, "decide")
    await press(page, "Show all 77")
    await expect(page.locator(".bars tbody tr:visible")).to_have_count(77)


async def test_on_a_phone_the_answer_comes_into_view_with_whole_words_and_a_cut_is_marked(page):
    await page.set_viewport_size(PHONE)
    await field(page, "options").fill("balance_not_updated_after_bank_transfer\nreimbursements")
    await field(page, "thinking").select_option("on")
    await field(page, "think_budget").fill("0")
    await decide(page)
    await expect(page.locator("#answer .headline")).to_be_in_viewport(ratio=1)
    assert await page.evaluate(WORDS_BROKEN) == 0
    await expect(page.locator("#answer .thought summary")).to_contain_text("cut off")
    await examine(page, "decide-thinking")


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
async def test_each_view_fits_a_narrow_screen_in_light_and_dark(page, scheme, is_dark):
    await page.route("**/v1/steering*", lambda route: route.fulfill(json={"directions": {}}))
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.emulate_media(color_scheme=scheme)
    await decide(page)
    signs = {"Decide": ".bars", "Tasks": "#new-task", "Chat": "#chat-form"}
    for view, sign in (signs | {"Status": "#status-view h2"}).items():
        await page.get_by_role("link", name=view, exact=True).click()
        await expect(page.locator(sign).first).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 340
    red = await page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(red) < 128) == is_dark


async def test_errors_are_sentences_beside_their_fields(page):
    await field(page, "options").fill("alone")
    await press(page, "Decide")
    await expect(error_beside(page, "options")).to_have_text("Give at least two options.")
    await expect(field(page, "options")).to_be_focused()
    await examine(page, "decide-error")

    await field(page, "options").fill("\n".join(map(str, range(300))))
    await press(page, "Decide")
    await expect(error_beside(page, "options")).to_contain_text("256")

    await field(page, "options").fill("a\nb")
    await page.get_by_label("Read as JSON").check()
    await press(page, "Decide")
    await expect(page.locator(".form-error")).to_have_count(1)
    await expect(error_beside(page, "state")).to_contain_text("This is not JSON")


async def test_status_shows_the_load_and_an_outage_even_while_one_of_its_calls_hangs(graph, page):
    await graph.fitted("team", "billing", "login")
    await page.route("**/v1/steering*", lambda route: None)
    graph.words.open.clear()
    bodies = ({"task": "team", "state": text} for text in ("billing", "login", "invoice"))
    asking = asyncio.gather(*(page.request.post(f"{graph.url}/v1/decide", data=b) for b in bodies))
    await page.get_by_role("link", name="Status").click()
    load = page.locator("#status-now tr", has_text="texts").locator("td")
    await expect(load.nth(1)).to_have_text("3")
    graph.words.open.set()
    assert [reply.status for reply in await asking] == [200] * 3
    await expect(load.nth(3)).to_have_text("3")
    await expect(page.locator("#status-models")).to_contain_text("does not answer")
    await examine(page, "status")

    status = await graph.routers[0].replica_status()
    engines = {"m": replace(status.engines["m"], running=0, down=True)}
    graph.routers[0].replica_status = AsyncMock(return_value=replace(status, engines=engines))
    await expect(page.locator("#status-now tr", has_text="Engine")).to_contain_text("down")
    await page.route("**/v1/status", lambda route: None)
    await expect(page.locator("#status-time")).to_contain_text("It last answered at")
    await expect(page.locator("#status-view")).not_to_contain_text("serving")


async def test_a_yes_or_no_says_so_scores_stay_in_order_and_the_curl_is_copied(page):
    await field(page, "kind").select_option("noul")
    assert (await decide(page)).keys() == {"Yes", "No"}
    reply = {"kind": "score", "options": list("012345"), "choice": "4", "choice_index": 4}
    reply |= {"probabilities": [0.1, 0, 0.2, 0, 0.7, 0], "usage": {"prompt_tokens": 1}}
    await page.route("**/v1/decide", lambda route: route.fulfill(json=reply))
    await field(page, "kind").select_option("score")
    assert list(await decide(page)) == list("012345")
    await page.context.grant_permissions(["clipboard-read"])
    await press(page, "Copy")
    copied = await page.evaluate("navigator.clipboard.readText()")
    assert copied.strip() == await page.inner_text("#curl pre")


async def test_a_page_that_is_loaded_while_the_server_starts_recovers(page):
    await page.route("**/v1/**", lambda route: route.fulfill(status=503, body="starting"))
    await page.reload()
    await expect(page.locator("#failure")).to_contain_text("Trying again")
    await page.unroute("**/v1/**")
    await expect(page.locator("#failure")).to_be_hidden()
    assert len(await decide(page)) == 3


async def test_an_invisible_character_in_a_key_gets_a_message_and_tasks_ask_for_the_admins(
    tmp_path,
):
    keys = {"BICAMERAL_API_KEYS": KEYS[0], "BICAMERAL_ADMIN_KEYS": ADMIN_KEY}
    async with serving(tmp_path, keys) as graph, opened(graph.url) as page:
        enter = partial(enter_key, page)
        await enter(f"\u200b{KEYS[0]}")
        await expect(error_beside(page, "key")).to_contain_text("an invisible one")
        await examine(page, "key")
        await enter(KEYS[0])
        await expect(page.locator("#key-form")).to_be_hidden()
        await press(page, "Decide")
        assert len(await shown_bars(page)) == 3

        await page.get_by_role("link", name="Tasks").click()
        await upload(page, "new-task", "a.csv", "text,label\nhello,a\n")
        await expect(page.locator("#new-task .form-error")).to_contain_text("an admin key")
        await enter(ADMIN_KEY)
        await expect(page.locator("#key-form")).to_be_hidden()
        await expect(page.locator("#new-task .sample")).to_contain_text("hello")
        await expect(page.locator(".form-error")).to_have_count(0)

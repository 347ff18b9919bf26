import json
import subprocess

import pytest
from playwright.async_api import expect

from tests.support.browser import as_bars, decide, examine, opened, say, shown_bars
from tests.support.local_graph import DASHBOARD
from tests.support.pictures import data_url, png
from tests.support.replies import says
from tests.support.scripts import ANSWER, THOUGHT
from tests.support.tasks import TEAM_QUESTION

MARKUP = "<img src=x onerror=alert(1)><b>it's</b> $HOME"
PARCEL = {
    "kind": "choice",
    "question": "What is this message about?",
    "options": ["billing", "delivery", "login"],
    "state": "My parcel has not arrived yet.",
}


@pytest.fixture
async def page(server):
    async with opened(server.url) as console:
        await expect(console.locator("[name=task]")).to_contain_text("team")
        yield console


async def choose_model(page, name, view="decide/info"):
    async with page.expect_response(f"**/v1/{view}?model={name}*"):
        await page.locator("#model").select_option(name)


async def open_chat(page, model):
    await page.get_by_role("link", name="Chat").click()
    await choose_model(page, model, "steering")


async def test_a_browser_lands_on_the_console_and_decides_by_keyboard_alone(server, page):
    assert page.url == f"{server.url}/console"
    assert server.get("/").json()["status"] == "ok"
    for _ in range(20):
        await page.keyboard.press("Tab")
        if await page.evaluate("document.activeElement.matches('#decide-form > button')"):
            break
    await page.keyboard.press("Enter")
    rows, reply = await shown_bars(page), server.decide(**PARCEL)
    assert rows == as_bars(PARCEL["options"], reply["probabilities"])
    assert f"{reply['usage']['prompt_tokens']} prompt tokens" in await page.inner_text(
        "#decide-note"
    )


async def test_both_systems_and_the_thought_are_shown_and_the_curl_gives_the_same(page):
    await choose_model(page, "qwen")
    await page.get_by_label("Text to decide on").fill(
        f'{{"id": 12345678901234567890, "x": "{MARKUP}"}}'
    )
    await page.get_by_label("Read as JSON").check()
    await page.get_by_label("Options").fill(f"{MARKUP}\nEND\n")
    await page.get_by_label("System 2").select_option("on")
    rows, curl = await decide(page), await page.inner_text("#curl pre")
    assert "12345678901234567890" in curl
    reply = json.loads(subprocess.run(["sh", "-c", curl], capture_output=True, check=True).stdout)
    thinking = reply["thinking"]
    columns = thinking["system1"], thinking["system2"], reply["probabilities"]
    assert rows == as_bars([MARKUP, "END"], *columns)
    assert await page.text_content("#answer .thought .text") == thinking["reasoning"]
    assert await page.locator("#answer img, #answer b").count() == 0
    await examine(page, "real-thought")


async def test_a_folders_task_answers_and_cannot_be_changed(server, page):
    await page.locator("[name=task]").select_option("team")
    await expect(page.locator("#decide-form [name=question]")).to_have_value(TEAM_QUESTION)
    wanted = server.decide(task="team", state=PARCEL["state"])
    assert await decide(page) == as_bars(wanted["options"], wanted["probabilities"])
    for name in ("team", "mood"):
        await page.goto(f"{server.url}/console#tasks/{name}")
        await expect(page.locator("#task-name")).to_have_text(name)
        await expect(page.locator("#task-about")).to_contain_text("Served from a folder")
        await expect(page.get_by_role("button", name="Fit a new version")).to_be_hidden()


async def test_a_dropped_image_is_the_state(server, page):
    await choose_model(page, "vision")
    dropped = await page.evaluate_handle(
        """(bytes) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
          return transfer;
        }""",
        list(png("red")),
    )
    await page.dispatch_event("#decide-form", "drop", {"dataTransfer": dropped})
    await expect(page.get_by_alt_text("The image in the state")).to_be_visible()
    state = [{"image": data_url(png("red"))}, PARCEL["state"]]
    wanted = server.decide(**{**PARCEL, "state": state}, model="vision")["probabilities"]
    assert await decide(page) == as_bars(PARCEL["options"], wanted)


async def test_chat_folds_the_thought_and_sets_two_strengths_side_by_side(server, page):
    await open_chat(page, "qwen")
    await page.get_by_label("Compare two strengths").check()
    await page.get_by_label("Second strength").fill("30")
    await page.get_by_label("Most tokens", exact=True).fill("40")
    await say(page, "the hello")
    first, second = await page.locator(".reply").all()
    thought = first.locator(".thought .text")
    assert (await thought.text_content(), await thought.is_visible()) == (THOUGHT, False)
    assert await first.locator("> .text").text_content() == ANSWER
    asked = {"model": "qwen", "messages": says("hello"), "temperature": 0, "max_tokens": 40}
    steered = server.ok("/v1/chat/completions", **asked, steering={"strength": 30})
    assert await second.locator("> .text").text_content() != ANSWER
    tally = f"reflect at 30 · {steered['usage']['completion_tokens']} token"
    assert tally in await second.inner_text()
    left, right = await first.bounding_box(), await second.bounding_box()
    assert left["x"] + left["width"] < right["x"]
    await examine(page, "real-chat")


async def test_what_the_model_writes_is_text_and_a_reply_can_be_stopped(page):
    added = {"structured_outputs": {"choice": [MARKUP]}}

    async def amend(route):
        await route.continue_(post_data=route.request.post_data_json | added)

    await page.route("**/v1/chat/completions", amend)
    await open_chat(page, "smol")
    await say(page, MARKUP)
    assert await page.locator("#turns .said, .reply > .text").all_inner_texts() == [MARKUP] * 2
    assert await page.locator("#turns img, #turns b").count() == 0

    added = {"ignore_eos": True, "max_tokens": 3000}
    await page.get_by_label("Message").fill("Go on.")
    await page.keyboard.press("Enter")
    await expect(page.locator(".reply > .text").last).not_to_be_empty()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".reply").last).to_contain_text("Stopped")


async def test_status_lists_what_is_served(page):
    await page.get_by_role("link", name="Status").click()
    link = page.get_by_role("link", name="Open the Ray dashboard")
    await expect(link).to_have_attribute("href", DASHBOARD)
    await expect(page.locator("#status-cards")).to_contain_text("Replicas")
    rows = [
        " ".join(row.split()) for row in await page.locator("#status-view tr").all_inner_texts()
    ]
    wanted = {"System1 1 serving", "mood What is the mood? 1 examples", "reflect qwen 2"}
    assert wanted < set(rows)
    assert any(row.startswith("gemma jev27-bare-v1") for row in rows)
    await examine(page, "real-status")

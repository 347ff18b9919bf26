"""The Chat view's own logic, against scripted replies. tests/routes has it with real ones."""

import json

import pytest
from playwright.async_api import expect

from tests.support.browser import PHONE, error_beside, examine, press, say


class Script:
    def __init__(self):
        self.asked, self.failing_strength, self.delta, self.finish = [], None, None, "stop"

    async def answer(self, route):
        self.asked.append(body := route.request.post_data_json)
        strength = body.get("steering", {}).get("strength", "none")
        if strength == self.failing_strength:
            error = {"message": "the engine stopped", "code": 503}
            return await route.fulfill(status=503, json={"error": error})
        delta = self.delta or {"content": f"{body['messages'][-1]['content']} at {strength}"}
        events = [{"choices": [{"delta": delta, "finish_reason": self.finish}]}]
        events.append({"choices": [], "usage": {"completion_tokens": 3}})
        lines = (f"data: {one}\n\n" for one in [*map(json.dumps, events), "[DONE]"])
        return await route.fulfill(body="".join(lines))

    def histories(self, count):
        return sorted([one["content"] for one in body["messages"]] for body in self.asked[-count:])


@pytest.fixture
async def script(page):
    script, offer = Script(), {"directions": {"reflect": {"attention": [], "mlp": [0]}}}
    await page.route("**/v1/steering*", lambda route: route.fulfill(json=offer))
    await page.route("**/v1/chat/completions", script.answer)
    await page.get_by_role("link", name="Chat").click()
    await expect(page.locator("#no-directions")).to_be_hidden()
    return script


async def test_both_sides_have_headings_and_are_kept_when_compare_is_unticked(page, script):
    await page.get_by_label("Compare two strengths").check()
    await say(page, "one")
    headings = ["First: reflect at 0", "Second: reflect at -1"]
    await expect(page.locator("#turns h2")).to_have_text(headings)
    await examine(page, "chat")
    await page.get_by_label("Compare two strengths").uncheck()
    await say(page, "two")
    turns = [[f"one at {n}" for n in (0, -1)], ["two at none"]]
    for _ in ("as it was written", "after a reload"):
        for index, replies in enumerate(turns):
            await expect(page.locator(".turn").nth(index).locator(".reply > .text")).to_have_text(
                replies
            )
        await expect(page.get_by_text("two at none")).to_be_in_viewport()
        await page.reload()
    await page.get_by_label("Compare two strengths").check()
    await say(page, "three")
    rest = ["two", "two at none", "three"]
    assert script.histories(2) == [["one", f"one at {n}", *rest] for n in (-1, 0)]


async def test_a_turn_that_fails_on_one_side_joins_neither(page, script):
    await page.get_by_label("Compare two strengths").check()
    script.failing_strength = -1
    await say(page, "one")
    await expect(page.locator("#chat-form .form-error")).to_have_text("The engine stopped.")
    await expect(page.get_by_label("Message")).to_have_value("one")
    script.failing_strength = None
    await say(page, "two")
    assert script.histories(2) == [["two"], ["two"]]


async def test_the_view_follows_a_long_reply_and_stop_and_errors_stay_in_sight(page, script):
    await page.set_viewport_size(PHONE)
    script.delta = {"content": "A line.\n" * 200}
    await say(page, "one")
    await expect(page.get_by_text("3 tokens")).to_be_in_viewport(ratio=1)
    await page.evaluate("scrollTo(0, 1000)")
    await expect(page.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=1)
    script.failing_strength = "none"
    await say(page, "two")
    await expect(page.locator(".form-error")).to_be_in_viewport(ratio=1)


async def test_a_blank_message_is_not_sent_and_a_cut_thought_is_marked(page, script):
    await say(page, " \n ")
    await expect(error_beside(page, "messages")).to_have_text("This is needed.")
    assert script.asked == []
    script.delta, script.finish = {"reasoning": "Let me"}, "length"
    await say(page, "one")
    await expect(page.locator("#turns .thought summary")).to_contain_text("cut off")
    await press(page, "New chat")
    await say(page, "two")
    assert script.histories(1) == [["two"]]

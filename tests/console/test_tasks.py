"""From a spreadsheet to a certified task, with no terminal."""

import asyncio
import json

import openpyxl
import pytest
from playwright.async_api import expect

from tests.console.flows import open_tab, open_task
from tests.support import files
from tests.support.browser import as_bars, error_beside, examine, press, shown_bars, upload
from tests.support.task_graph import TOPICS, rows_about

TEAMS = ("billing", "delivery", "login")
MARKUP = "<img src=x onerror=alert(1)> invoice parcel"


@pytest.fixture
def workbook(tmp_path):
    def write(name, rows):
        book = openpyxl.Workbook()
        book.active.append(["Tickets of March"])
        book.active.append(["No", "Subject", "Message", "Team"])
        for number, (text, label) in enumerate(rows):
            book.active.append([number, *text.split(" ", 1), label])
        book.save(path := tmp_path / f"{name}.xlsx")
        return path

    return write


async def choose_file(page, form, path):
    await page.locator(f"#{form} [type=file]").set_input_files(path)
    await page.locator(f"#{form}").get_by_label("Subject", exact=True).check()


async def test_a_workbook_becomes_a_task_that_is_tried_and_certified(graph, page, workbook):
    rows = [*rows_about(*TEAMS, each=12), (f"{TOPICS['billing']} mislabelled", "login")]
    await page.get_by_role("link", name="Tasks").click()
    await choose_file(page, "new-task", workbook("my tickets", rows))
    await expect(page.locator("#new-task [name=label_column]")).to_have_value("Team")
    await page.get_by_label("What the labels answer").fill("Which team?")
    await page.locator("#new-task [name=features]").select_option("encoder")
    await examine(page, "tasks")
    graph.words.open.clear()
    await press(page, "Create and fit")
    await expect(page.locator("#fit-progress")).to_contain_text("Fitting version 1")
    await examine(page, "task-fitting")
    graph.words.open.set()
    await expect(page.locator("#task-about")).to_contain_text("37 rows. Version 1 is live.")

    stored = {(row.state, row.label) for row in await graph.client.rows("my-tickets")}
    assert stored == {(text.replace(" ", "\n\n", 1), label) for text, label in rows}
    figures = (await graph.client.version("my-tickets", 1)).held_out
    right = round(100 * figures["accuracy"], 1)
    await expect(page.locator("#figures .headline")).to_have_text(f"{right}% right")
    shown = [row.split() for row in await page.locator("#figures tr").all_inner_texts()]
    for one in figures["labels"]:
        shares = (f"{round(100 * one[key], 1):g}%" for key in ("precision", "recall"))
        assert [one["label"], str(one["rows"]), *shares] in shown
    assert ["login", "billing", "See", "1"] in shown
    chart = await page.get_attribute(".chart", "aria-label")
    assert chart.endswith(f"{100 - right:.1f}% wrong at 100%")

    await page.get_by_label("Text to try").fill("parcel late")
    await page.keyboard.press("Enter")
    wanted = await graph.client.decide("parcel late", task="my-tickets")
    assert await shown_bars(page) == as_bars(TEAMS, wanted.probabilities)

    await open_tab(page, "Promise")
    await choose_file(page, "certify", workbook("traffic", rows_about(*TEAMS, each=30, seed=1)))
    await page.get_by_label("Error limit").fill("7")
    await press(page, "Certify")
    await expect(page.locator("#standing")).to_contain_text("at most 7% of them are wrong")
    await open_tab(page, "Overview")
    await expect(page.locator("#version-list")).to_contain_text("at 7%")
    assert (await graph.client.decide("parcel courier late", task="my-tickets")).accepted
    await examine(page, "task")


async def test_rows_are_added_and_a_version_is_promoted_and_rolled_back(graph, page, workbook):
    await graph.fitted("team", *TEAMS)
    await open_task(page, "team", "Rows")
    await choose_file(page, "add-rows", workbook("more", rows_about("other", seed=2)))
    await page.locator("#add-rows [name=label_column]").select_option("Team")
    page.on("dialog", lambda dialog: dialog.accept())
    await press(page, "Add these rows")
    await expect(page.locator("#added")).to_contain_text("8 rows added")
    await open_tab(page, "Overview")
    await press(page, "Fit a new version")
    await expect(page.locator("#figures")).to_contain_text("How good version 2 is")
    assert (await graph.client.task("team")).live == 1
    for button, live, options in (("Make live: version 2", 2, 4), ("Roll back to version 1", 1, 3)):
        await press(page, button)
        await expect(page.locator("#task-about")).to_contain_text(f"Version {live} is live")
        assert len((await graph.client.decide("music", task="team")).options) == options

    await press(page, "Delete this task")
    await expect(page.locator("#task-list")).to_have_text("None yet.")


async def test_the_review_queue_is_worked_from_the_keyboard(graph, page):
    await graph.fitted("team", *TEAMS, max_error=0.05)
    await open_task(page, "team", "Review")
    await press(page, "Keep decisions for 30 days")
    await expect(page.locator("#review-note")).to_have_text("Nothing is waiting.")
    await graph.client.put_task("team", audit_rate=0)
    await graph.client.decide_batch([MARKUP, "password box", "music film"], task="team")
    await graph.routers[0].log.close()
    first, second, _ = (one.state for one in await graph.client.review("team"))
    await press(page, "Look for more")
    await expect(page.locator("#review-text")).to_have_text(first)
    await examine(page, "task-review")

    for keys, left in ((["l", "Enter"], "2 in"), (["Home", "Enter"], "1 in"), (["Delete"], "Noth")):
        for key in keys:
            await page.keyboard.press(key)
        await expect(page.locator("#review-note")).to_contain_text(left)
        await expect(page.locator("#review")).not_to_have_attribute("aria-busy", "true")
        assert await page.locator("#review img").count() == 0
    added = [(row.state, row.label) for row in await graph.client.rows("team")][24:]
    assert added == [(first, "login"), (second, "billing")]


@pytest.mark.parametrize("detour", [(), ("Overview", "Review")])
async def test_a_click_while_the_review_queue_loads_is_not_lost(graph, page, detour):
    await graph.fitted("team", *TEAMS)
    await graph.client.add_texts("team", ["music film"])
    held = asyncio.Queue()
    await page.route("**/review", held.put, times=1)
    await open_task(page, "team", "Review")
    loading = await held.get()
    for tab in detour:
        await open_tab(page, tab)
    await press(page, "Keep decisions for 30 days")
    await loading.fallback()
    await expect(page.get_by_role("button", name="Stop keeping decisions")).to_be_visible()


async def test_a_bad_file_leaves_no_task_and_the_form_says_why(graph, page):
    await page.get_by_role("link", name="Tasks").click()
    await page.get_by_label("What the labels answer").fill("Which?")
    await upload(page, "new-task", "a.csv", "text,label\nhello,a\nno label,\nbye,b\n")
    await press(page, "Create and fit")
    await expect(error_beside(page, "body")).to_have_text(
        "a.csv, row 3: label is empty, so it has no label. "
        "1 row is bad. To leave bad rows out, tick the box below."
    )
    assert await graph.client.tasks() == []

    rows = [{"text": "hello", "label": "a"}]
    document = {"train": rows, "test": [{"text": "bye", "label": "b"}]}
    await upload(page, "new-task", "b.json", json.dumps(document))
    await page.locator("#new-task [name=rows_key]").fill("test")
    await page.keyboard.press("Tab")
    await expect(page.locator("#new-task .sample")).to_contain_text("bye")


async def test_a_sheet_can_be_chosen_and_its_bad_rows_skipped(graph, page):
    await graph.fitted("team", *TEAMS)
    await open_task(page, "team", "Rows")
    header = ("text", "label")
    data = files.workbook(
        Old=[header, ("old", "login")], New=[header, ("new", "login"), ("no label",)]
    )
    file = {"name": "a.xlsx", "mimeType": "application/octet-stream", "buffer": data}
    await page.locator("#add-rows [name=body]").set_input_files(file)
    await page.locator("#add-rows [name=sheet]").fill("New")
    await page.keyboard.press("Tab")
    await expect(page.locator("#add-rows .sample")).to_contain_text("no label")
    await press(page, "Add these rows")
    await page.locator("#add-rows [name=skip_bad_rows]").check()
    await press(page, "Add these rows")
    await expect(page.locator("#added")).to_contain_text("1 row added")
    assert (await graph.client.rows("team"))[-1].state == "new"


async def test_a_text_that_is_too_long_can_be_cut(graph, page):
    await graph.fitted("team", *TEAMS)
    await open_task(page, "team", "Rows")
    await upload(page, "add-rows", "a.csv", f"text,label\n{'word ' * 30_000},billing\n")
    await press(page, "Add these rows")
    await expect(error_beside(page, "truncate_state")).to_contain_text("row 2")
    await page.keyboard.type("9\n")
    await expect(page.locator("#added")).to_contain_text("1 row added")
    assert (await graph.client.rows("team"))[-1].state == "word word"


async def test_a_limit_that_the_live_version_does_not_meet_leaves_it_accepting(
    graph, page, workbook
):
    await graph.fitted("team", *TEAMS, max_error=0.1)
    await graph.client.certify("team", 1, rows_about(*TEAMS, each=30, seed=1))
    await open_task(page, "team", "Promise")
    await choose_file(page, "certify", workbook("traffic", rows_about(*TEAMS, seed=2)))
    await page.get_by_label("Error limit").fill("1")
    await press(page, "Certify")
    await expect(page.locator("#certificate")).to_contain_text(
        "The task's error limit is unchanged"
    )
    await expect(page.locator("#standing")).to_contain_text("at most 10% of them are wrong")
    assert (await graph.client.task("team")).accepts


async def test_a_version_that_accepts_nothing_goes_live_only_once_that_is_confirmed(graph, page):
    await graph.fitted("team", *TEAMS, max_error=0.1)
    await graph.client.certify("team", 1, rows_about(*TEAMS, each=30, seed=1))
    await graph.client.delete_test_rows("team")
    await graph.client.fit("team", features="encoder")
    await open_task(page, "team")
    for agrees, live in ((False, 1), (True, 2)):
        async with page.expect_event("dialog") as asked:
            await page.get_by_label("Make live: version 2").evaluate(
                "b => setTimeout(() => b.click())"
            )
        dialog = await asked.value
        assert "2 would accept nothing" in dialog.message
        await (dialog.accept() if agrees else dialog.dismiss())
        await expect(page.locator("#task-about")).to_contain_text(f"Version {live} is live")
        assert (await graph.client.task("team")).live == live


async def test_a_certification_that_is_refused_leaves_the_error_limit_as_it_was(graph, page):
    await graph.fitted("team", *TEAMS, max_error=0.1)
    await open_task(page, "team", "Promise")
    await upload(page, "certify", "a.csv", "text,label\na,sales\nb,press\n")
    await page.get_by_label("Error limit").fill("1")
    await press(page, "Certify")
    await expect(page.locator("#certify .form-error")).to_contain_text("sales")
    assert (await graph.client.task("team")).max_error == 0.1

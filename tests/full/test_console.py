"""The whole job in a browser: the real server and encoder, with keys, and through a restart."""

import os
import re
import signal

from playwright.async_api import expect

from benchmarks.banking77 import TEST, TRAIN
from bicameral.config.environment import free_port
from tests.console.flows import (
    answering,
    as_csv,
    downloaded,
    enter_key,
    open_tab,
    open_task,
    settled,
)
from tests.support.browser import DESKTOP, examine, opened, press, upload
from tests.support.load import open_stream, tiny_model
from tests.support.models import ADMIN_KEY, EMBEDDER, KEYS
from tests.support.server import running_graph

KEYED = {"BICAMERAL_API_KEYS": KEYS[0], "BICAMERAL_ADMIN_KEYS": ADMIN_KEY}
HEADER = ["Message", "Intent", "Customer"]
WITHHELD = "apple pay or google pay"
SECRET = "Quenby Xylander here: the ATM has swallowed my card."
WRONG = "What is the exchange rate for euros today?"


def with_customers(rows):
    return as_csv(HEADER, [[*row, f"c{number}"] for number, row in enumerate(rows)])


async def fit(page):
    known = [row for row in TRAIN if row[1] != WITHHELD]
    rows = [(SECRET, "card swallowed"), (WRONG, "terminate account"), *known]
    await page.get_by_role("link", name="Tasks").click()
    await upload(page, "new-task", "support.csv", with_customers(rows))
    await expect(page.locator("#new-task .form-error")).to_have_text("This needs an admin key.")
    await enter_key(page, ADMIN_KEY)
    await page.locator("#new-task [name=label_column]").select_option("Intent")
    await expect(page.locator(".form-error, #failure:not(:empty)")).to_have_count(0)
    await page.locator("#new-task [name=subject_column]").select_option("Customer")
    await page.get_by_label("What the labels answer").fill("What is this message about?")
    await page.locator("#new-task [name=features]").select_option("encoder")
    await examine(page, "real-new-task")
    await press(page, "Create and fit")
    await expect(page.locator("#figures .headline")).to_have_text(re.compile(r"8\d.*% right"))


async def mend_the_labels(page):
    await open_tab(page, "Rows")
    await page.get_by_label("It holds").select_option("texts")
    pool = [row for row in (*TEST, *TRAIN) if row[1] == WITHHELD] + TEST[:100]
    await upload(page, "add-rows", "inbox.csv", as_csv(["Message"], [[text] for text, _ in pool]))
    await press(page, "Add these rows")
    await expect(page.locator("#added")).to_contain_text("unlabelled texts added")
    await examine(page, "real-rows")
    await open_tab(page, "Labels")
    suspect = page.locator("#suspects li", has_text=WRONG)
    await press(page, "Look for missing labels")
    group = page.locator("#cluster-list form").first
    await expect(group).to_contain_text("Apple Pay")
    await examine(page, "real-labels")
    await suspect.get_by_role("button", name="Change to exchange rate").click()
    await group.get_by_label("Their label").fill("wallets")
    await group.get_by_role("button").click()
    await expect(page.locator("#task-about")).to_contain_text("77 labels")
    await page.locator("#rename [name=from]").select_option("wallets")
    await page.get_by_label("New name").fill(WITHHELD)
    await press(page, "Rename")
    await expect(page.locator("#renamed")).to_contain_text(WITHHELD)
    await open_tab(page, "Rows")
    await answering(page, "Undo upload 2")
    await expect(page.locator("#undone")).to_contain_text("deleted")
    await open_tab(page, "Overview")
    await press(page, "Fit a new version")
    await press(page, "Make live: version 2")
    await expect(page.locator("#task-about")).to_contain_text("Version 2 is live")


async def certify_and_answer(page):
    await open_tab(page, "Promise")
    await upload(page, "certify", "traffic.csv", as_csv(HEADER[:2], TEST))
    await page.get_by_label("Error limit").fill("10")
    await press(page, "Certify")
    await expect(page.locator("#standing")).to_contain_text("at most 10% of them are wrong")
    await examine(page, "real-promise")
    await open_tab(page, "Overview")
    await page.get_by_label("Text to try").fill("The ATM took my card and did not give it back.")
    await page.keyboard.press("Enter")
    await expect(page.locator("#tried .headline")).to_have_text("Safe to act on")
    await examine(page, "real-task")
    await open_tab(page, "Answer a file")
    await upload(page, "answer-file", "today.csv", as_csv(HEADER[:2], TEST))
    await press(page, "Answer these rows")
    await settled(page, "answer-file")
    await examine(page, "real-answer-file")
    rows = await downloaded(page, "Download the answers")
    right = [row["answer"] == row["Intent"] for row in rows if row["safe to act on"] == "yes"]
    assert len(right) > len(TEST) / 2
    assert sum(right) >= 0.9 * len(right)


async def erase(page, database):
    assert b"Xylander" in database.read_bytes()
    await page.get_by_role("link", name="Tasks").click()
    await page.get_by_label("The ID or the words").fill("c0")
    await press(page, "Find the texts")
    await press(page, "Erase them for good")
    await expect(page.locator("#erased")).to_contain_text("Erased 1 row")
    assert b"Xylander" not in database.read_bytes()


async def watch_the_load_and_a_death(page, server):
    server.headers["authorization"] = f"Bearer {KEYS[0]}"
    await page.get_by_role("link", name="Status").click()
    with open_stream(server, 8000), open_stream(server, 8000), open_stream(server, 8000):
        chat = page.locator("#status-now tr", has_text="tiny: chat")
        await expect(chat.locator("td").nth(1)).to_have_text("3")
        await examine(page, "real-load")
    os.kill(server.replicas("Engine")[0]["pid"], signal.SIGKILL)
    await expect(page.locator("#status-now tr", has_text="Engine")).to_contain_text("down")


async def test_from_a_spreadsheet_to_an_erasure_and_through_a_restart(tiny_models, tmp_path):
    args, port = {"encoder": {"source": EMBEDDER}}, free_port()
    with_model = args | {"models": [tiny_model(tiny_models)]}
    url, line = f"http://127.0.0.1:{port}", "#standing"
    with running_graph(tmp_path, args, KEYED, port=port):
        browser = opened(url, viewport=DESKTOP)
        page = await browser.__aenter__()
        await enter_key(page, "wrong")
        await expect(page.locator("#failure")).to_contain_text("not one of this server's")
        await enter_key(page, KEYS[0])
        await fit(page)
        await mend_the_labels(page)
        await certify_and_answer(page)
        await erase(page, tmp_path / "state/tasks.db")
        await open_task(page, "support")
        before = await page.inner_text(line)
        assert before.startswith("About")
    await expect(page.locator(line)).to_contain_text("out of date")
    with running_graph(tmp_path, with_model, KEYED, port=port) as server:
        await expect(page.locator(line)).to_have_text(before)
        await page.get_by_label("Show the nearest rows").check()
        await page.get_by_label("Text to try").fill(SECRET)
        await page.keyboard.press("Enter")
        await expect(page.locator("#tried .scrolls tbody tr")).to_have_count(5)
        assert "Xylander" not in await page.inner_text("#tried")
        await watch_the_load_and_a_death(page, server)
    await expect(page.locator("#status-time")).to_contain_text("down or out of reach. It last")
    await browser.__aexit__(None, None, None)

"""Looking after a task's data, its promises and its stages, with no terminal."""

import asyncio
import re

from playwright.async_api import expect

from tests.console.conftest import serving
from tests.console.flows import answering, as_csv, downloaded, open_tab, open_task, settled
from tests.registry.test_stages import ROWS, TRAFFIC, begin
from tests.support.browser import DESKTOP, error_beside, examine, opened, press, upload
from tests.support.task_graph import TOPICS, rows_about

TEAMS = ("billing", "delivery", "login")
WRONG = (f"{TOPICS['billing']} =1+1", "login")


def tickets(rows):
    cells = ([*text.split(" ", 1), label, f"c{n}"] for n, (text, label) in enumerate(rows))
    return as_csv(["Subject", "Message", "Team", "Customer"], cells)


async def from_two_columns(graph, tmp_path):
    (file := tmp_path / "first.csv").write_text(tickets(rows_about(*TEAMS, each=12)))
    await graph.client.put_task("team", question="Which team?")
    await graph.client.add_rows(
        "team", file, state_column=["subject", "message"], label_column="team"
    )
    await graph.client.fit("team", features="encoder", promote=True)


async def test_a_file_gets_the_tasks_columns_and_new_labels_are_asked_about_and_undone(
    graph, page, tmp_path
):
    await from_two_columns(graph, tmp_path)
    await open_task(page, "team")
    for tab, form in (("Promise", "certify"), ("Rows", "add-rows")):
        await open_tab(page, tab)
        await upload(page, form, "one label.csv", tickets(rows_about("login", each=28, seed=1)))
        ticked = page.locator(f"#{form} .found label:has(:checked[type=checkbox])")
        await expect(ticked).to_have_text(["Subject", "Message"])
        await expect(page.locator(f"#{form} [name=label_column]")).to_have_value("Team")
    await page.locator("#add-rows [name=label_column]").select_option("Customer")
    assert "28 labels that the task lacks" in await answering(page, "Add these rows", agrees=False)
    await settled(page, "add-rows")
    assert (await graph.client.task("team")).rows == 36
    await answering(page, "Add these rows")
    await expect(page.locator("#task-about")).to_contain_text("31 labels. 64 rows")
    await examine(page, "rows")
    await answering(page, "Undo upload 2")
    await expect(page.locator("#task-about")).to_contain_text("3 labels. 36 rows")
    await expect(page.locator("#added")).to_be_empty()


async def test_the_texts_behind_a_confusion_are_corrected_exported_and_deleted(graph, page):
    await graph.client.put_task("team", question="Which team?")
    await graph.client.add_rows("team", [*rows_about(*TEAMS, each=12), WRONG])
    await graph.client.fit("team", features="encoder", promote=True)
    await open_task(page, "team")
    await page.locator("#figures tr", has_text="loginbilling").get_by_role("link").click()
    items = page.locator("#found-rows li")
    await expect(items.locator(".text")).to_have_text([WRONG[0]])
    assert [row["state"] for row in await downloaded(page, "Export these as CSV")] == [WRONG[0]]
    await press(page, "Change")
    await page.get_by_label("Its label").select_option("billing")
    await press(page, "Save")
    await expect(items.locator("strong")).to_have_text(["billing"])
    assert (await graph.client.rows("team", q="=1+1"))[0].label == "billing"
    for name in ("label", "predicted"):
        await page.locator(f"#find-rows [name={name}]").select_option("")
    await expect(items).to_have_count(20)
    await press(page, "Show more")
    await expect(items).to_have_count(37)
    await page.get_by_label("With the words").fill("=1+1")
    await press(page, "Search")
    await expect(items).to_have_count(1)
    await answering(page, "Delete")
    await expect(page.locator("#task-about")).to_contain_text("36 rows")


async def test_suspects_are_settled_a_missing_label_is_made_and_another_is_renamed(graph, page):
    await graph.client.put_task("team", question="Which team?", options=list(TEAMS))
    await graph.client.add_rows("team", [*rows_about(*TEAMS, each=15), WRONG])
    await graph.client.fit("team", features="encoder", promote=True)
    await graph.client.add_texts("team", list(dict(rows_about(*TEAMS, "other", each=30, seed=1))))
    await open_task(page, "team", "Labels")
    await press(page, "Look for missing labels")
    first = page.locator("#cluster-list form").first
    await first.get_by_label("Their label").fill("chat")
    await examine(page, "labels")
    await first.get_by_role("button").click()
    await expect(first).to_contain_text("10 rows added")
    await press(page, "Change to billing")
    await settled(page, "suspects")
    await page.locator("#rename [name=from]").select_option("login")
    await page.get_by_label("New name").fill("Delivery")
    assert "Merge" in await answering(page, "Rename")
    await expect(page.locator("#label-list tbody tr")).to_have_text(
        ["billing16", "delivery30", "chat10"]
    )
    await open_tab(page, "Review")
    await expect(page.locator("#review option")).to_have_text(["billing", "delivery", "chat"])


async def test_a_customer_is_erased_after_a_look_at_what_would_go(graph, page):
    await graph.fitted("team", *TEAMS)
    await graph.client.add_rows(
        "team", [{"state": "Ada's box", "label": "delivery", "subject": "c7"}]
    )
    await graph.client.fit("team", features="encoder")
    await page.get_by_role("link", name="Tasks").click()
    await page.get_by_label("The ID or the words").fill("c7")
    await press(page, "Find the texts")
    await expect(page.locator("#erased")).to_contain_text("would erase 1 row, 0 test rows")
    await examine(page, "erase")
    assert (await graph.client.task("team")).rows == 25
    await press(page, "Erase them for good")
    await expect(page.locator("#erased")).to_contain_text("delete version 2 of team")
    assert (await graph.client.task("team")).rows == 24


async def test_a_task_starts_from_names_and_texts_or_has_several_labels(graph, page):
    await page.get_by_role("link", name="Tasks").click()
    await page.get_by_label("Start from").select_option("names")
    await page.get_by_label("Labels, one on each line").fill(
        "\n".join(f"{t}: {TOPICS[t]}" for t in TEAMS)
    )
    await upload(
        page,
        "new-task",
        "inbox.csv",
        as_csv(["text"], [[t] for t, _ in rows_about(*TEAMS, each=30)]),
    )
    await page.get_by_label("What the labels answer").fill("Which team?")
    await examine(page, "tasks-names")
    await press(page, "Create and fit")
    await expect(page.locator("#standing")).to_contain_text("set an error limit")
    assert (await graph.client.task("inbox")).texts == 90
    assert (await graph.client.decide("parcel late", task="inbox")).choice == "delivery"

    await page.get_by_role("link", name="Tasks").click()
    await page.get_by_label("Start from").select_option("rows")
    await page.get_by_label("The labels are").select_option("multilabel")
    rows = [*rows_about(*TEAMS), ("parcel refund", "billing;delivery")]
    await upload(page, "new-task", "tags.csv", as_csv(["text", "label"], rows))
    await page.get_by_label("Between a cell's labels").fill(";")
    await page.get_by_label("What the labels answer").fill("Which tags?")
    await press(page, "Create and fit")
    await expect(page.locator("#task-about")).to_contain_text(
        "3 labels. 25 rows. Version 1 is live"
    )
    assert (await graph.client.rows("tags"))[-1].label == ["billing", "delivery"]


async def test_a_recall_is_promised_for_one_label_and_the_first_line_says_so(graph, page):
    await graph.fitted("team", *TEAMS)
    await open_task(page, "team", "Promise")
    await page.get_by_label("Error limit").fill("")
    await press(page, "Add a promise for one label")
    await page.get_by_label("For the label").select_option("login")
    await page.locator("#by-label select").last.select_option("min_recall")
    await page.get_by_label("Percent", exact=True).fill("80")
    await upload(
        page, "certify", "a.csv", as_csv(["text", "label"], rows_about(*TEAMS, each=60, seed=1))
    )
    await press(page, "Certify")
    line = re.compile(r"About \d+% of answers are being accepted: at most 20% of the true “login”")
    await expect(page.locator("#standing")).to_contain_text(line)
    task = await graph.client.task("team")
    assert (task.max_error, task.min_recall) == (None, {"login": 0.8})
    await examine(page, "promise")


async def test_the_first_line_follows_the_task_and_owns_up_when_it_cannot(graph, page):
    client, line = graph.client, page.locator("#standing")
    await graph.fitted("team", *TEAMS)
    await client.certify("team", 1, rows_about(*TEAMS, each=30, seed=1), max_error=0.1)
    await client.fit("team", features="encoder", promote=True)
    await open_task(page, "team", "Promise")
    await expect(line).to_contain_text("at most 10% of them are wrong")
    await client.put_task("team", max_error=0.001, force=True)
    await press(page, "Certify")
    await settled(page, "certify")
    await client.put_task("team", max_error=0.001, force=True)
    await open_tab(page, "Overview")
    await press(page, "Roll back to version 1")
    await expect(page.locator("#task-about")).to_contain_text("Version 1 is live")
    await expect(line).to_contain_text(
        "No answers are being accepted. It was certified for another"
    )
    await open_tab(page, "Promise")
    await expect(page.locator("#certificate")).to_contain_text("accepts nothing")
    await client.put_task("team", max_error=0.1)
    await expect(line).to_contain_text("About")
    await graph.kill_registry()
    await expect(line).to_contain_text("may be out of date")


async def test_a_second_rollback_goes_to_what_was_live_and_not_to_what_was_rejected(graph, page):
    await graph.fitted("team", *TEAMS)
    await open_task(page, "team")
    for number in (2, 3):
        await press(page, "Fit a new version")
        await press(page, f"Make live: version {number}")
        await expect(page.locator("#figures .headline")).to_contain_text("% right")
        await settled(page, "versions")
        await press(page, "Roll back to version 1")
        await expect(page.locator("#task-about")).to_contain_text("Version 1 is live")
        await settled(page, "versions")
    await answering(page, "Delete: version 2")
    await expect(page.locator("#version-list tbody tr")).to_have_count(2)


async def test_a_version_that_is_saved_and_still_being_certified_gets_its_figures_later(
    graph, page
):
    await graph.fitted("team", *TEAMS, max_error=0.1)
    await graph.client.delete_version(
        "team", (await graph.client.fit("team", features="encoder")).version
    )
    await graph.client.add_test_rows("team", rows_about(*TEAMS, each=30, seed=1))
    await open_task(page, "team")
    graph.words.open.clear()
    await press(page, "Fit a new version")
    await expect(page.locator("#fit-progress")).to_contain_text("version 3: Encoding")
    await expect(page.locator("#figures")).to_contain_text("How good version 1 is")
    graph.words.open.set()
    await expect(page.locator("#figures .card").first).to_contain_text(
        re.compile("version 3 is.*% right")
    )


async def test_stages_are_fitted_and_show_what_each_takes_and_costs(graph, page):
    await begin(graph, ROWS)
    await open_task(page, "team")
    await expect(page.locator("#standing")).to_contain_text("gives no answers yet")
    await page.locator("#versions [name=features]").select_option("encoder,model")
    await page.get_by_label("Most texts to pass on").fill("90")
    await press(page, "Fit a new version")
    table = page.locator("#figures .card", has_text="Tokens a text")
    await expect(table.locator("td:first-child")).to_have_text(["encoder", "model"])
    stage = (await graph.client.version("team", 1)).stages[1]
    await expect(table.locator("tr").last).to_contain_text(
        f"{round(100 * stage.share, 1):g}%{round(stage.tokens)}"
    )
    await graph.client.certify("team", 1, TRAFFIC, max_error=0.3)
    await page.get_by_label("Show the nearest rows").check()
    await page.get_by_label("Text to try").fill(ROWS[0][0])
    await page.keyboard.press("Enter")
    await expect(page.locator("#tried .headline")).to_contain_text(re.compile("afe to act on"))
    await expect(page.locator("#tried .scrolls td").first).to_have_text(ROWS[0][0])
    await examine(page, "stages")
    await open_tab(page, "Promise")
    await expect(page.locator("#certificate-figures")).to_contain_text("By stage")


async def test_a_file_is_answered_through_an_outage_and_downloaded_as_text(graph, page):
    await graph.fitted("team", *TEAMS, log={"days": 1})
    await graph.client.certify("team", 1, rows_about(*TEAMS, each=30, seed=1), max_error=0.1)
    texts = ["=parcel late", "", *(text for text, _ in rows_about(*TEAMS, each=150, seed=2))]
    await open_task(page, "team", "Answer a file")
    await upload(
        page,
        "answer-file",
        "in.csv",
        as_csv(["No", "text", "answer"], [[n, t, "x"] for n, t in enumerate(texts)]),
    )
    await page.route("**/v1/decide/batch", lambda route: route.abort(), times=1)
    await press(page, "Answer these rows")
    await expect(page.locator("#answer-progress")).to_contain_text("Trying again")
    await expect(page.locator("#answer-progress")).to_contain_text(
        re.compile("451 of 452.*1 refused. Done")
    )
    await examine(page, "answer-file")
    rows = await downloaded(page, "Download the answers")
    assert [row["No"] for row in rows] == list(map(str, range(452)))
    assert (rows[0]["text"], rows[1]["new safe to act on"]) == ("'=parcel late", "no")
    replies = await graph.client.decide_batch(texts[2:], task="team", log_decision=False)
    expected = [(one.choice, "yes" if one.accepted else "no") for one in replies]
    assert [(row["new answer"], row["new safe to act on"]) for row in rows[2:]] == expected
    assert (await graph.client.task("team")).logged == 0


async def test_review_counts_all_that_wait_and_a_late_reply_stays_off_another_task(graph, page):
    await graph.fitted("team", *TEAMS, log={"days": 1})
    await graph.fitted("other", *TEAMS)
    await graph.client.decide_batch(list(dict(rows_about(*TEAMS, each=30, seed=1))), task="team")
    await open_task(page, "team", "Review")
    await expect(page.locator("#review-note")).to_contain_text("90 in the queue")
    await open_tab(page, "Promise")
    await upload(
        page, "certify", "a.csv", as_csv(["text", "label"], rows_about(*TEAMS, each=40, seed=2))
    )
    graph.words.open.clear()
    await press(page, "Certify")
    await open_task(page, "other", "Promise")
    async with page.expect_response("**/certify*"):
        graph.words.open.set()
    await asyncio.sleep(0.3)
    await expect(page.locator("#certificate")).to_have_text("This version has no certificate yet.")
    await expect(page.locator("#standing")).to_contain_text("No answers are being accepted")


async def test_a_new_task_goes_on_after_the_network_was_lost_in_its_upload(graph, page):
    await page.get_by_role("link", name="Tasks").click()
    await page.get_by_label("What the labels answer").fill("Which?")
    await page.locator("#new-task [name=features]").select_option("encoder")
    await upload(page, "new-task", "team.csv", as_csv(["text", "label"], rows_about(*TEAMS)))

    async def lose_the_network(route):
        await route.fetch()
        await page.context.set_offline(True)
        await route.abort()

    await page.route("**/rows?*", lose_the_network, times=1)
    await press(page, "Create and fit")
    await expect(page.locator("#new-task .form-error")).to_contain_text("cannot be reached")
    assert (await graph.client.task("team")).rows == 24
    await page.context.set_offline(False)
    await press(page, "Create and fit")
    await expect(page.locator("#task-about")).to_contain_text("24 rows. Version 1 is live")


async def test_errors_use_the_pages_words(tmp_path):
    async with (
        serving(tmp_path, max_body_bytes=2 << 20) as graph,
        opened(graph.url, viewport=DESKTOP) as page,
    ):
        await graph.fitted("team", *TEAMS, options=list(TEAMS))
        await open_task(page, "team", "Promise")
        await page.get_by_label("none of these").fill("login")
        await press(page, "Certify")
        await expect(error_beside(page, "none_label")).to_have_text("This cannot be an option too.")
        await upload(page, "certify", "a.csv", "a" * (3 << 20))
        await expect(error_beside(page, "body")).to_have_text(
            "What was sent is over the limit of 2 MB."
        )
        said = "'max_tokens' is too large, so the none_label 'my none_label' fails"
        words = await page.evaluate(
            "async (message) => (await import('/console/forms.js')).asSentence({ message })", said
        )
        assert (
            words
            == "“Most tokens” is too large, so the label for “none of these” 'my none_label' fails."
        )

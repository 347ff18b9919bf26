import csv

import pytest

from tests.support.walkthrough import follow


def test_the_tutorial_ends_with_a_certified_task_and_a_labelled_file(server, tmp_path):
    try:
        follow("docs/tutorial.md", server.url, tmp_path)
        # The page on promises gives this as a limit.
        negated = server.decide(task="intents", state="I do not want to change my PIN")
        assert (negated["choice"], negated["accepted"]) == ("change pin", True)
    finally:
        server.delete("/v1/tasks/intents")
    with (tmp_path / "decided.csv").open(encoding="utf-8-sig") as file:
        accepted = [row for row in csv.DictReader(file) if row["accepted"].lower() == "true"]
    assert len(accepted) > 385 / 3
    assert sum(row["choice"] != row["category"] for row in accepted) <= 0.05 * len(accepted)


@pytest.mark.parametrize(
    ("guide", "task"), [("routing", "routing"), ("rare-label", "fraud"), ("tags", "tags")]
)
def test_a_guide_ends_with_a_task_that_accepts_a_useful_share(server, tmp_path, guide, task):
    try:
        follow(f"docs/guides/{guide}.md", server.url, tmp_path)
        assert server.get(f"/v1/tasks/{task}/versions/1").json()["certificate"]["coverage"] > 1 / 3
    finally:
        server.delete(f"/v1/tasks/{task}")

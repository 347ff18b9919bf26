import csv

from tests.support.walkthrough import follow


def test_the_tutorial_ends_with_a_certified_task_and_a_labelled_file(server, tmp_path):
    try:
        follow("docs/tutorial.md", server.url, tmp_path)
    finally:
        server.delete("/v1/tasks/intents")
    with (tmp_path / "decided.csv").open(encoding="utf-8-sig") as file:
        accepted = [row for row in csv.DictReader(file) if row["accepted"].lower() == "true"]
    assert len(accepted) > 385 / 3
    assert sum(row["choice"] != row["category"] for row in accepted) <= 0.05 * len(accepted)

from tests.support.walkthrough import follow


def test_the_readmes_commands_give_what_it_shows(server, tmp_path):
    try:
        assert "Version 1 of support: live" in follow("README.md", server.url, tmp_path)[0]
    finally:
        server.delete("/v1/tasks/support")


def test_the_guide_to_a_reasoning_model_ends_with_three_certified_stages(server, tmp_path):
    tiny = [("HuggingFaceTB/SmolLM3-3B", "qwen"), ('"think_budget": 512', '"think_budget": 8')]
    try:
        follow("docs/guides/reasoning.md", server.url, tmp_path, tiny)
        certificate = server.get("/v1/tasks/hard-cases/versions/1").json()["certificate"]
    finally:
        server.delete("/v1/tasks/hard-cases")
    shares = {one["stage"]: one["share"] for one in certificate["stages"]}
    assert 1 == shares["encoder"] > shares["model"] > shares["thinking"] > 0

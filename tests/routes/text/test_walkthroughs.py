from tests.support.walkthrough import follow


def test_the_readmes_commands_give_what_it_shows(server, tmp_path):
    try:
        assert "Version 1 of support: live" in follow("README.md", server.url, tmp_path)[0]
    finally:
        server.delete("/v1/tasks/support")

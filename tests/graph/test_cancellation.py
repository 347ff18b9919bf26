"""vLLM logs each request that it takes and each that it aborts."""

import uuid

import pytest

ADDED, ABORTED = "Added request", " aborted."


def settled_count(server, text):
    """The log is forwarded in order, so a request of our own flushes it."""
    marker = uuid.uuid4().hex
    server.post(
        "/v1/completions", json={"prompt": "a", "max_tokens": 1}, headers={"x-request-id": marker}
    )
    server.await_log(f"{ADDED} cmpl-{marker}", 1)
    return server.logged(text)


def test_a_tournaments_groups_are_in_flight_together_and_end_with_the_client(server):
    added, aborted = settled_count(server, ADDED), server.logged(ABORTED)
    # Each group's prompt is its own from the start, and too long to be done in one engine step.
    options = [f"{i} {uuid.uuid4().hex} " * 4 for i in range(128)]
    asked = {"kind": "choice", "question": "Which?", "options": options, "readout": "letters"}
    with server.impatient_client("/v1/decide", strategy="tournament", **asked):
        server.await_log(ADDED, added + 8)
    server.await_log(ABORTED, aborted + 6)
    assert settled_count(server, ADDED) == added + 8 + 1  # No final was started.


def test_a_thought_ends_with_the_client(server):
    added, aborted = settled_count(server, ADDED), server.logged(ABORTED)
    state = f"{uuid.uuid4().hex} " * 100
    with server.impatient_client(
        "/v1/decide", kind="noul", state=state, question="?", system2_only=True
    ):
        server.await_log(ADDED, added + 1)
    server.await_log(ABORTED, aborted + 1)
    assert settled_count(server, ADDED) == added + 1 + 1  # Nothing was read.


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_ends_with_the_client(server, stream):
    added, aborted = settled_count(server, ADDED), server.logged(ABORTED)
    asked = {"prompt": "Once", "max_tokens": 3000, "ignore_eos": True, "n": 2, "stream": stream}
    with server.impatient_client("/v1/completions", **asked):
        server.await_log(ADDED, added + 2)
    server.await_log(ABORTED, aborted + 2)


def test_a_stopped_choice_is_taken_off_the_engine(server):
    settled_count(server, ADDED)
    aborted = server.logged(ABORTED)
    asked = {"prompt": "1, 2, 3,", "max_tokens": 3000, "ignore_eos": True, "temperature": 0}
    assert server.ok("/v1/completions", **asked, stop="5")["choices"][0]["text"] == " 4, "
    assert settled_count(server, ABORTED) == aborted + 1

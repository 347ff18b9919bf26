"""Holds a server to the replies that a release recorded."""

import json

import pytest

VARYING = """id created release_date permission system_fingerprint elapsed_seconds think_seconds
    cached_tokens created_cache_tokens num_model_requests""".split()


def leaves(value, path=()):
    """Each value by its path. A list also gives its length, so that it cannot grow."""
    if isinstance(value, dict):
        for key in value.keys() - VARYING:
            yield from leaves(value[key], (*path, key))
    elif isinstance(value, list):
        yield (*path, "length"), len(value)
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


def each_exchange(release):
    exchanges = json.loads((release / "exchanges.json").read_text())
    return pytest.mark.parametrize("exchange", exchanges, ids=lambda exchange: exchange["name"])


def replay(server, exchange):
    body, recorded = exchange["request"], exchange["reply"]
    reply = server.request("GET" if body is None else "POST", exchange["path"], json=body)
    assert reply.status_code == recorded["status"], reply.text
    found = dict(leaves(reply.json()))
    for path, value in leaves(recorded.get("body", {})):
        expected = pytest.approx(value, abs=1e-3) if isinstance(value, float) else value
        assert found[path] == expected, path

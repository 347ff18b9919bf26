"""Collects the graph's metrics from every node's Ray agent, so that Prometheus needs no token."""

import asyncio
import logging
import re

import httpx
import ray
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

from bicameral.errors import Unavailable

_TIMEOUT_SECONDS = 5
_OURS = re.compile(r"ray_(bicameral|vllm|serve)_")
logger = logging.getLogger("ray.serve")


async def scrape_cluster() -> bytes:
    return await asyncio.to_thread(_scrape)


def _scrape() -> bytes:
    """A node that does not answer is left out: each series is one process's, so none goes wrong."""
    texts, headers = [], get_auth_headers_if_auth_enabled({})
    with httpx.Client(headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=False) as http:
        for node in (node for node in ray.nodes() if node["Alive"]):
            url = httpx.URL(
                scheme="http", host=node["NodeManagerAddress"], port=node["MetricsExportPort"]
            )
            try:
                texts.append(http.get(url.join("/metrics")).raise_for_status().text)
            except httpx.HTTPError as error:
                logger.warning("Cannot scrape %s: %r", url, error)
    if not texts:
        raise Unavailable("no node's metrics can be read; the server's log has the cause")
    return merge(texts).encode()


def merge(texts: list[str]) -> str:
    """Our families, each once: Prometheus refuses a second HELP or TYPE line for a name."""
    families: dict[str, dict[str, None]] = {}
    for text in texts:
        family = ""
        for line in filter(None, text.split("\n")):
            if line.startswith(("# HELP ", "# TYPE ")):
                family = line.split(" ")[2]
            if _OURS.match(family):
                families.setdefault(family, {})[line] = None
    return "".join(f"{line}\n" for lines in families.values() for line in lines)

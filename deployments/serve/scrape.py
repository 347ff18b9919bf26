"""Collects the graph's metrics from every node's Ray agent, so that Prometheus needs no token."""

import asyncio
import logging
import re
from collections.abc import Container
from dataclasses import dataclass

import httpx
import ray
from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

from bicameral.errors import Unavailable

_TIMEOUT_SECONDS = 5
_OURS = re.compile(r"ray_(bicameral|vllm|serve)_")
_OF_A_TASK = ("ray_bicameral_task_", "ray_bicameral_stage_")
logger = logging.getLogger("ray.serve")


async def scrape_cluster(tasks: Container[str] | None) -> bytes:
    return await asyncio.to_thread(lambda: merge(_scrape(), tasks))


def _scrape() -> list[str]:
    """Returns the metrics of the nodes that answer, and raises Unavailable if none does.

    Each series is one process's, so a missing node makes no other series wrong.
    """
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
    return texts


def merge(texts: list[str], tasks: Container[str] | None = None) -> bytes:
    """Returns the nodes' metrics as one text, with only our families, and each of them once.

    Prometheus refuses a second HELP or TYPE line for a name. Ray cannot delete a series, so those
    of a task that is not among `tasks` are dropped here.
    """
    families: dict[tuple[str, str], Metric] = {}
    for text in texts:
        for family in text_string_to_metric_families(text):
            if not _OURS.match(family.name):
                continue
            if tasks is not None and family.name.startswith(_OF_A_TASK):
                family.samples = [one for one in family.samples if one.labels.get("task") in tasks]
            # The parser takes `_total` off a counter's name, and Ray may have a gauge of that name.
            key = family.name, family.type
            if key in families:
                families[key].samples += family.samples
            else:
                families[key] = family
    return generate_latest(_Collected(list(families.values())))


@dataclass(frozen=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families

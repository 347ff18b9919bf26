"""The metrics of several nodes become one text, with their names and types unchanged."""

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from deployments.serve.scrape import merge


def exported(nodes, others):
    """Written by the library that Ray's agent uses."""
    counter = CounterMetricFamily("ray_bicameral_a", "A\\ and\nB.", labels=["node"])
    gauge = GaugeMetricFamily("ray_bicameral_a", "The same, as a gauge.", labels=["node"])
    histogram = HistogramMetricFamily("ray_vllm_seconds", "Time.", labels=["node"])
    for node in nodes:
        counter.add_metric([node], 3)
        gauge.add_metric([node], 3)
        histogram.add_metric([node], [("0.5", 1), ("+Inf", 2)], 1.25)

    class Agent:
        def collect(self):
            return [counter, *others, gauge, histogram]

    registry = CollectorRegistry()
    registry.register(Agent())
    return generate_latest(registry)


def test_the_scrapes_of_two_nodes_become_one():
    nodes = ["first", 'é, "x" {y}\\\n']
    others = [GaugeMetricFamily("ray_node_cpu", "Not ours.", value=3)]
    merged = merge([exported([node], others).decode() for node in nodes])
    assert merged == exported(nodes, [])
    assert [line for line in merged.decode().splitlines() if line.startswith("# TYPE")] == [
        "# TYPE ray_bicameral_a_total counter",
        "# TYPE ray_bicameral_a gauge",
        "# TYPE ray_vllm_seconds histogram",
    ]


def test_the_series_of_a_deleted_task_are_dropped():
    lines = [
        f'ray_bicameral_{name}{{task="{task}"}} 1.0'
        for name in ("task_seconds", "stage_tokens")
        for task in ("kept", "gone")
    ]
    text = "\n".join([*lines, 'ray_bicameral_passes{model="m"} 2.0\n'])
    found = merge([text], {"kept"}).decode()
    assert [found.count(word) for word in ('"kept"', '"gone"', '"m"')] == [2, 0, 1]
    assert merge([text], None).count(b'"gone"') == 2

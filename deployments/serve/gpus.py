"""Works out how many replicas fit on a cluster's GPUs.

A fraction must fit on one GPU, and a parallel model's ranks on one node, so a sum would not do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bicameral.config.server import Config
from bicameral.errors import ConfigError

_ROUNDING = 1e-6

_Free = list[list[float]]
"""What is left of each GPU of each node."""


@dataclass(frozen=True)
class Demand:
    gpus: float
    """For one replica."""
    min_replicas: int
    spans_nodes: bool = False


@dataclass(frozen=True)
class Room:
    gpus: float
    fitting: int | None
    """The replicas that fit beside the others' minimums. None for one that takes no GPU."""


def plan(config: Config, node_gpus: Sequence[int]) -> tuple[Room, list[Room]]:
    """For the Encoder, and for each model. `auto` is a GPU for each rank, if there are any."""
    encoder = Demand(
        sum(one.gpus_per_replica for one in config.all_encoders),
        config.encoder.autoscaling.min_replicas if config.encoder else 0,
    )
    total = sum(node_gpus)
    if not _all_fit([encoder], node_gpus):
        needed = encoder.gpus * encoder.min_replicas
        problem = f"it needs {needed:g} GPUs, and the cluster has {total}"
        raise ConfigError(problem, "encoder.gpus_per_replica")
    if config.models and total and encoder.gpus * encoder.min_replicas == total:
        problem = f"it takes {total} of the cluster's {total} GPUs, and leaves none"
        raise ConfigError(problem, "encoder.gpus_per_replica")

    demands = [encoder]
    for model in config.models:
        given = model.gpus_per_replica
        gpus = (model.ranks if total else 0) if given == "auto" else given
        demands.append(Demand(gpus, model.autoscaling.min_replicas, model.spans_nodes))
    # With a number, the operator may be counting on Ray to add nodes.
    for index, (model, own) in enumerate(zip(config.models, demands[1:], strict=True)):
        if model.gpus_per_replica == "auto" and total:
            alone = [encoder, Demand(own.gpus, 1, own.spans_nodes)]
            if not (_all_fit(demands, node_gpus) and _all_fit(alone, node_gpus)):
                sizes = " + ".join(str(count) for count in node_gpus if count)
                raise ConfigError(
                    f"the models' replicas do not fit on the nodes' GPUs ({sizes}); "
                    "give each model a number or a fraction",
                    f"models[{index}].gpus_per_replica",
                )
    first, *rest = (_room(index, demands, node_gpus) for index in range(len(demands)))
    return first, rest


def _all_fit(demands: Sequence[Demand], node_gpus: Sequence[int]) -> bool:
    free = [[1.0] * count for count in node_gpus]
    largest_first = sorted(demands, key=lambda demand: -demand.gpus)
    return all(_take(free, one) for one in largest_first for _ in range(one.min_replicas))


def _room(index: int, demands: Sequence[Demand], node_gpus: Sequence[int]) -> Room:
    """Every other deployment keeps GPUs for one replica at least, so that none waits for ever."""
    own, free = demands[index], [[1.0] * count for count in node_gpus]
    if not own.gpus:
        return Room(0, None)
    for other in sorted([*demands[:index], *demands[index + 1 :]], key=lambda one: -one.gpus):
        for _ in range(max(1, other.min_replicas)):
            _take(free, other)
    fitting = 0
    while _take(free, own):
        fitting += 1
    return Room(own.gpus, fitting)


def _take(free: _Free, demand: Demand) -> bool:
    """Places one replica in the tightest spot that holds it. False if there is none."""
    if not demand.gpus:
        return True
    share, count = min(demand.gpus, 1), max(1, int(demand.gpus))
    by_node = [
        [(node, gpu) for gpu, left in enumerate(node) if left > share - _ROUNDING] for node in free
    ]
    everywhere = [spot for spots in by_node for spot in spots]
    groups = [everywhere] if demand.spans_nodes or share < 1 else by_node
    if not (large_enough := [spots for spots in groups if len(spots) >= count]):
        return False
    smallest = min(large_enough, key=len)
    for node, gpu in sorted(smallest, key=lambda spot: spot[0][spot[1]])[:count]:
        node[gpu] -= share
    return True

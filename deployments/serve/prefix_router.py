"""Picks the replica for each call between deployments.

Ray's ConsistentHashRouter would not do. It leaves a replica only when that is full, and it tells
calls apart by their HTTP request, which the parallel reads of one decision share.
"""

import random
from collections.abc import Sequence

from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from bicameral.backend.patching import overrides
from bicameral.decision.affinity import choose_replica


def routing_hint(affinity: str | None, lost: Sequence[str]) -> str:
    """Travels as the call's session id."""
    return " ".join([affinity or "", *lost])


@overrides(_choose_replica_for_request=["pending_request", "is_retry"], _backoff=["attempt"])
class PrefixRouter(RequestRouter):  # type: ignore[misc]
    def initialize_state(self, target_load: float) -> None:
        self._target_load = target_load

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        hint = pending_request.metadata.session_id if pending_request else ""
        affinity, *lost = hint.split(" ")
        usable, loads = {}, {}
        for replica in candidate_replicas:
            name = replica.replica_id.unique_id
            # A replica reports its load, that of other callers too, whenever it takes a call.
            load = self.replica_queue_len_cache.get(replica.replica_id) or 0
            if name not in lost and load < replica.max_ongoing_requests:
                usable[name], loads[name] = replica, load
        return [[usable[choose_replica(affinity, loads, self._target_load)]]] if usable else []

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        """Does not yield between choosing and sending, so each call sees earlier calls' load."""
        attempt = 0
        while True:
            if is_retry or attempt:
                await self._backoff(attempt)
            candidates = list(self.curr_replicas.values())
            if is_retry and candidates:
                # The first choice was full or out of reach, and would be chosen again.
                candidates = [random.choice(candidates)]
            if ranks := await self.choose_replicas(candidates, pending_request):
                return ranks[0][0]
            attempt += 1

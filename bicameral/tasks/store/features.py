"""The database as one job's cache of features."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from bicameral.tasks.store import queries
from bicameral.tasks.store.database import Database


class StoredFeatures:
    def __init__(self, database: Database, task_id: int) -> None:
        self._database, self.task_id = database, task_id
        self.removed: dict[bytes, str] = {}
        """By key, the texts that have left the task since the job began. It stores none of them."""

    async def load(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for some in queries.chunks(keys):  # In several transactions, so that others get a turn.
            found |= await self._database.run(queries.load_features, space, some)
        return found

    async def save(self, space: str, vectors: Mapping[bytes, bytes]) -> None:
        def save(db: sa.Connection) -> None:
            kept = {key: vector for key, vector in vectors.items() if key not in self.removed}
            queries.save_features(db, space, kept)

        await self._database.run(save)

"""Checks each live certificate against samples' audits, as people label them.

No version has answered those audits, so this may have to ask a model, and feedback cannot wait.
"""

from contextlib import suppress

from bicameral.errors import BicameralError
from bicameral.tasks.registry.certify import check_live
from bicameral.tasks.registry.state import State


class SampleChecks:
    def __init__(self, state: State) -> None:
        self._state = state
        self._labels: dict[int, int] = {}
        """By task: how many have come since this registry started."""
        self._checked: dict[int, tuple[int | None, int]] = {}
        """By task: the live version and that count, at the last check."""

    def note_label(self, task_id: int) -> None:
        self._labels[task_id] = self._labels.get(task_id, 0) + 1

    async def run(self) -> None:
        """A task whose model is down is checked at a later call."""
        state = self._state
        for entry in state.publisher.catalog.entries:
            live = entry.live
            if not (live and live.policy.certificate and (task_id := live.policy.task_id)):
                continue
            now = live.version, self._labels.get(task_id, 0)
            if self._checked.get(task_id) != now:
                with suppress(BicameralError):
                    await check_live(state, entry.name, by_samples=True)
                    self._checked[task_id] = now

"""Hands tests to xdist's workers a class at a time, since the tests of a class share the work of their reference."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# A worker starts a test only when it knows the next one, or that there is none.
_AHEAD = 2


class Scheduler:
    """xdist's `Scheduling` protocol. Workers need not all collect the same tests: each gets only those that it has."""

    def __init__(self, workers: int) -> None:
        self._awaited = workers
        # Workers that xdist is starting in the place of dead ones.
        self._replacements = 0
        self._queue: deque[list[str]] = deque()
        self._seen: set[str] = set()
        self._assigned: dict[Any, deque[str]] = {}
        self._collected: dict[Any, Sequence[str]] = {}
        self._positions: dict[Any, dict[str, int]] = {}
        # The worker that was asked to give tests back and has not yet answered.
        self._asked: Any = None

    @property
    def nodes(self) -> list[Any]:
        return list(self._assigned)

    @property
    def collection_is_completed(self) -> bool:
        return self._awaited <= 0

    @property
    def has_pending(self) -> bool:
        return bool(self._queue) or any(self._assigned.values())

    @property
    def tests_finished(self) -> bool:
        return self.collection_is_completed and not self.has_pending and self._asked is None

    def add_node(self, node: Any) -> None:
        self._assigned[node] = deque()
        self._replacements = max(0, self._replacements - 1)

    def add_node_collection(self, node: Any, collection: Sequence[str], group_names: object = None) -> None:
        self._awaited -= 1
        self._collected[node] = collection
        self._positions[node] = {nodeid: position for position, nodeid in enumerate(collection)}
        classes = defaultdict(list)
        for nodeid in self._positions[node]:
            if nodeid not in self._seen:
                classes[nodeid.rpartition("::")[0]].append(nodeid)
        self._seen.update(collection)
        self._queue.extend(classes.values())

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._assigned[node].remove(self._collected[node][item_index])
        if len(self._assigned[node]) < _AHEAD:
            self.schedule()

    def mark_test_pending(self, item: str) -> None:
        self._queue.appendleft([item])

    def remove_pending_tests_from_node(self, node: Any, indices: Sequence[int]) -> None:
        self._asked = None
        returned = [self._collected[node][index] for index in indices]
        for nodeid in returned:
            self._assigned[node].remove(nodeid)
        if returned:
            self._queue.append(returned)
        self.schedule()

    def remove_node(self, node: Any) -> str | None:
        """Return the test that the worker died in, if it did."""
        assigned = self._assigned.pop(node)
        self._collected.pop(node, None)
        self._positions.pop(node, None)
        if self._asked is node:
            self._asked = None
        running = assigned.popleft() if assigned else None
        if assigned:
            self._queue.appendleft(list(assigned))
        if not hasattr(node, "workeroutput"):
            self._replacements += 1
        elif not self._assigned and not self._replacements:
            self._queue.clear()  # No worker that collected these is left; they are reported as not run.
        return running

    def schedule(self) -> None:
        if not self.collection_is_completed:
            return
        active = [node for node in self._collected if not node.shutting_down]
        for wanted in range(1, _AHEAD + 1):
            for node in active:
                if len(self._assigned[node]) < wanted:
                    self._give(node)
        idle = [node for node in active if len(self._assigned[node]) < _AHEAD]
        if not idle or self._asked is not None:
            return
        # The queue is empty, so a long class is split rather than left to hold up the end of the run.
        busiest = max(active, key=lambda node: len(self._assigned[node]))
        held = list(self._assigned[busiest])
        spare = held[max(_AHEAD, (len(held) + 1) // 2) :]
        if spare and any(spare[0] in self._positions[node] for node in idle):
            self._asked = busiest
            with suppress(OSError):  # It has just died, which xdist is about to notice.
                busiest.send_steal([self._positions[busiest][nodeid] for nodeid in spare])
        else:
            for node in idle:
                node.shutdown()

    def _give(self, node: Any) -> None:
        positions = self._positions[node]
        group = next((group for group in self._queue if all(nodeid in positions for nodeid in group)), None)
        if group is not None:
            self._queue.remove(group)
            self._assigned[node].extend(group)
            with suppress(OSError):
                node.send_runtest_some([positions[nodeid] for nodeid in group])

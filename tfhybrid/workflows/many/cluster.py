"""Fitting groups on a Dask cluster. Dask itself gives a lost worker's tasks to the others."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from tfhybrid.workflows.many.fitting import Outcome, Task, fit_groups
from tfhybrid.workflows.many.groups import Group

# A task is large enough to fill batches, and small enough that little is lost with it.
_MOST_GROUPS, _TASKS_PER_WORKER = 500, 4
# One task keeps all of a process's cores busy, and two would trace the same programs twice.
_ONE_AT_A_TIME = threading.Lock()


def fit_on(
    client: Any, task: Task, groups: Sequence[Group], size: int | None
) -> Iterator[tuple[int, Outcome]]:
    """Like `fit_groups`. A task that keeps killing workers is halved until one group is left."""
    from distributed import KilledWorker, as_completed  # an optional dependency

    tasks = _TASKS_PER_WORKER * max(len(client.nthreads()), 1)
    count, every = min(-(-len(groups) // tasks), _MOST_GROUPS), range(len(groups))
    running, parts = as_completed(loop=client.loop), {}

    def submit(part: range) -> None:
        future = client.submit(_Part(task, [groups[i] for i in part], size), pure=False)
        parts[future] = part
        running.add(future)

    try:
        for begin in every[:: count or 1]:
            submit(every[begin : begin + count])
        for future in running:
            part = parts.pop(future)
            try:
                yield from ((part[index], outcome) for index, outcome in future.result())
            except KilledWorker:
                if len(part) == 1:
                    yield part[0], Outcome("Every worker that tried it died.")
                else:
                    submit(part[: len(part) // 2])
                    submit(part[len(part) // 2 :])
    finally:
        client.cancel(list(parts))


class _Part:
    """Keeps the groups out of Dask's sight, which would take their tuples and lists apart."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __call__(self) -> list[tuple[int, Outcome]]:
        with _ONE_AT_A_TIME:
            return list(fit_groups(*self._arguments))

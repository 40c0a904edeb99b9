"""A file of finished groups, so that a run can go on where it stopped.

After a first line that names the format, each is the JSON of one fit, under a hash of all that
decided it. Lines are only ever added, and one that a crash has cut short is passed over.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfhybrid.errors import InputError
from tfhybrid.training.stop import Stop
from tfhybrid.workflows.many.fitting import Outcome, Task
from tfhybrid.workflows.many.groups import Group

_HEADER = b'{"tfhybrid": "fit_many"}\n'


class Checkpoint:
    """The file, for one run.

    Attributes:
        found: The outcomes that the file already holds, by the index of their group.
    """

    def __init__(self, path: str | os.PathLike[str], task: Task, groups: Sequence[Group]) -> None:
        self._path = Path(path)
        template = vars(task.template) | {"kind": task.template.kind.__name__, "classes": None}
        described = [
            task.template.build().get_build_config()["format"],
            template,
            task.max_iterations,
        ]
        self._keys = [_key(described, group) for group in groups]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab+") as file:
            file.seek(0)
            if (header := file.read(len(_HEADER))) not in (_HEADER, b""):
                raise InputError(f"{path} is another kind of file. Choose a new `checkpoint`.")
            lines = file.read()
            file.write(b"\n" * (lines[-1:] not in b"\n") if header else _HEADER)
        stored = dict(filter(None, map(_parsed, lines.splitlines())))
        self.found = {i: stored[key] for i, key in enumerate(self._keys) if key in stored}

    def add(self, index: int, outcome: Outcome) -> None:
        """Keep a fit. A failure is not kept, so that the next run tries again."""
        if outcome.stop is None:
            return
        arrays = {
            k: [x.dtype.name, x.shape, x.ravel().tolist()] for k, x in outcome.learned.items()
        }
        fit = {"key": self._keys[index], "stop": outcome.stop.name, "logs": outcome.logs}
        with self._path.open("ab") as file:
            file.write(json.dumps(fit | {"learned": arrays}).encode() + b"\n")


def _key(described: object, group: Group) -> str:
    digest = hashlib.sha256(
        json.dumps([described, group.changes, [*map(str, group.table)]]).encode()
    )
    digest.update(pd.util.hash_pandas_object(group.table, index=False).to_numpy().tobytes())
    digest.update(b"" if group.weights is None else group.weights.tobytes())
    return digest.hexdigest()


def _parsed(line: bytes) -> tuple[str, Outcome] | None:
    try:
        fit = json.loads(line)
        stored = fit["learned"].items()
        arrays = {k: np.array(values, kind).reshape(shape) for k, (kind, shape, values) in stored}
        return fit["key"], Outcome("", Stop[fit["stop"]], fit["logs"], arrays)
    except (KeyError, TypeError, ValueError):
        return None

"""The call that fits a whole screen."""

import os
from collections.abc import Sequence
from typing import Any

from tfhybrid.data.files import as_table
from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.engine.table_engine import TableEngine
from tfhybrid.errors import InputError, whole
from tfhybrid.training.progress import Progress
from tfhybrid.workflows.many import cluster, groups
from tfhybrid.workflows.many.checkpoint import Checkpoint
from tfhybrid.workflows.many.fits import Fits
from tfhybrid.workflows.many.fitting import Task, fit_groups
from tfhybrid.workflows.template import Template

_FAILURES_SHOWN = 10


def fit_many(
    model: Any,
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    control: Any = None,
    bootstrap: int | None = None,
    restarts: int | None = None,
    max_iterations: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    batch_size: int | None = None,
    verbose: int = 1,
) -> Fits:
    """Fit a copy of a model to each of many groups. See docs/screens.md.

    Args:
        model: A zoo model, which is left as it is.
        data: A list or a dict of tables; or one table, with `by`, `bootstrap` or `restarts`.
        by: The column, or the columns, whose values are the groups.
        control: A value of the (last) such column whose rows join every group.
        bootstrap: The number of draws from the table.
        restarts: The number of fits to the whole table, from other seeds and guesses.
        checkpoint: A file that keeps each finished fit. The same call goes on from there.
        client: A `dask.distributed.Client`, whose workers then do the fits.
        batch_size: Integrate so many groups side by side. The default suits a CPU.

    Example:
        >>> from tfhybrid.zoo import UDE
        >>> model = UDE({"y": "-k*y"}, parameters={"k": {"guess": 1, "min": 0}})
        >>> table = {"drug": [*"aaabbb"], "time": [0, 1, 2] * 2, "y": [4, 2, 1, 9, 3, 1]}
        >>> fits = fit_many(model, table, by="drug", verbose=0)
        >>> fits.estimates(intervals=False)["value"].round(3).tolist()
        [0.693, 1.099]
    """
    if not isinstance(getattr(model, "engine", None), TableEngine):
        raise InputError(f"`fit_many` takes a model of the zoo, got {type(model).__name__}.")
    if isinstance(model.engine, EquationEngine):
        model.engine.beginning()  # which refuses one that has nothing to fit
    for name, limit in (("max_iterations", max_iterations), ("batch_size", batch_size)):
        if limit is not None:
            whole(name, limit)
    names, every = _groups(model, data, by, control, bootstrap, restarts)
    task, progress = Task(Template.of(model), max_iterations), Progress(verbose)
    file = None if checkpoint is None else Checkpoint(checkpoint, task, every)
    outcomes = dict(file.found) if file else {}
    if outcomes:
        progress.say(f"{len(outcomes):,} fits were found in {checkpoint}.")
    left = [index for index in range(len(every)) if index not in outcomes]
    given = task, [every[index] for index in left], batch_size
    for index, outcome in cluster.fit_on(client, *given) if client else fit_groups(*given):
        outcomes[left[index]] = outcome
        if file:
            file.add(left[index], outcome)
        progress.now_and_then(f"{len(outcomes):,} of {len(every):,} groups done.")
    fits = Fits(task, names, every, [outcomes[index] for index in range(len(every))])
    if not fits:
        label, error = next(iter(fits.failures.items()))
        raise InputError(f"No group could be fitted. The first, {label!r}: {error}")
    progress.say(f"Fitted {len(fits):,} of {len(every):,} groups in {progress.seconds():.1f} s.")
    for label, error in list(fits.failures.items())[:_FAILURES_SHOWN]:
        progress.say(f"{label!r} failed: {error}")
    return fits


def _groups(
    model: Any, data: Any, by: Any, control: Any, bootstrap: Any, restarts: Any
) -> tuple[list[str], list[groups.Group]]:
    """Return the names of the labels' parts, and the groups."""
    if sum(choice is not None for choice in (by, bootstrap, restarts)) > 1:
        raise InputError("Give only one of `by`, `bootstrap` and `restarts`.")
    if control is not None and by is None:
        raise InputError("`control` is a value of the column `by`, which was not given.")
    if by is not None:
        names = [*map(str, by)] if isinstance(by, list | tuple) else [str(by)]
        if not 0 < len(names) == len(set(names)):
            raise InputError(f"`by` needs one column or more, each once, got {by!r}.")
        return names, groups.of_columns(as_table(data, model.engine.options, names), names, control)
    if bootstrap is not None:
        return ["draw"], groups.of_draws(model, as_table(data, model.engine.options), bootstrap)
    if restarts is not None:
        return ["restart"], groups.of_restarts(
            model, as_table(data, model.engine.options), restarts
        )
    return ["group"], groups.of_tables(model, data)

"""The interface of the zoo's engines: set up a problem from a table, and predict a table."""

import abc
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.data.columns import Cells
from tfhybrid.data.files import as_table
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError, listing
from tfhybrid.inference import diagnosis
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.layers.base import Arrays
from tfhybrid.training.arrays import Data, matrix
from tfhybrid.training.engine import Engine
from tfhybrid.training.progress import Progress

Specs = dict[str, tf.TensorSpec]
VECTOR = tf.TensorSpec([None], tf.float64)


class Endpoint(NamedTuple):
    """A function of a dict that holds the `required` tensors, and those of one of the `choices`.

    Its signature, which is what TensorFlow Serving sees, has the first choice.
    """

    call: Callable[[Mapping[str, Any]], Any]
    required: Specs
    choices: Sequence[Specs] = ({},)
    positional: bool = False


class TableEngine(Engine):
    """Ordinary equations, fields and combinations each have one.

    Attributes:
        options: How the training table's file is read.
    """

    options: TableOptions

    @abc.abstractmethod
    def read(self, x: Any, y: Any = None, options: TableOptions | None = None) -> pd.DataFrame:
        """Return the table that arguments of `fit` stand for."""

    @abc.abstractmethod
    def readings(self, table: pd.DataFrame) -> np.ndarray:
        """Check a table, and return its readings `[rows, columns]`."""

    @abc.abstractmethod
    def table(self) -> pd.DataFrame:
        """Return the training table."""

    @abc.abstractmethod
    def measured(self) -> list[str]:
        """Return the names of the columns of `predict`."""

    @abc.abstractmethod
    def findings(self) -> list[Finding]:
        """Return what is wrong with the fit, apart from how it stopped."""

    @abc.abstractmethod
    def learned(self) -> Arrays:
        """Return all of a fit but its table and the layers' weights, by their stored keys."""

    @abc.abstractmethod
    def restore(self, table: pd.DataFrame | None, learned: Arrays) -> None:
        """Undo `learned`. Without a table, forget any fit."""

    @abc.abstractmethod
    def own_weights(self, new: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
        """Return the fitted unknowns that no layer holds, after taking any `new` ones."""

    @abc.abstractmethod
    def call(self, columns: Any) -> tf.Tensor:
        """Return `predict` of tensors, in a form that gradients pass through."""

    @abc.abstractmethod
    def endpoints(self) -> dict[str, Endpoint]:
        """Return the functions of a SavedModel."""

    def diagnose(self) -> list[Finding]:
        found = self.findings()
        assert self.stop is not None
        return diagnosis.not_converged(self.stop) + found

    def remarks(self) -> list[str]:
        return [*map(str, self.diagnose())]

    def split(self, data: Data, share: float) -> tuple[Data, Data]:
        raise InputError(
            "The last rows of a table are no fair sample, so there is no `validation_split`. Pass "
            "`validation_data`, or call `validate` after the fit."
        )

    def checked(self, data: Data) -> Data:
        table = self.read(data.x, data.y, self.options)
        if not is_table(data.x):
            return data
        if np.isnan(self.readings(table)).all():
            raise InputError("`validation_data` has no readings.")
        return Data(table, None, data.weights)


def fitted(state: Any) -> Any:
    """Return something that only a fit leaves."""
    if state is None:
        raise InputError("The model has not been fitted. Call `fit` first.")
    return state


def list_unused(columns: Cells, progress: Progress) -> None:
    if columns.unused:
        progress.say(f"Columns that the model does not use: {listing(columns.unused, most=50)}.")


def is_table(x: Any) -> bool:
    return isinstance(x, pd.DataFrame | dict | str | os.PathLike)


def with_readings(table: pd.DataFrame, y: Any, names: Sequence[str]) -> pd.DataFrame:
    """Add `y`, which is None, named columns, or an array with a column for each of `names`."""
    if y is None:
        return table
    given = as_table(y) if isinstance(y, dict | pd.DataFrame) else named_columns(y, names, "y")
    if len(given) != len(table):
        raise InputError(f"`x` has {len(table)} rows, and `y` has {len(given)}.")
    if both := [name for name in given if name in table]:
        raise InputError(f"Both `x` and `y` hold {listing(both)}. A table alone is enough.")
    return pd.concat([table, given.set_axis(table.index)], axis=1)


def named_columns(values: Any, names: Sequence[str], role: str) -> pd.DataFrame:
    array = matrix(values, role)
    if array.shape[1:] != (len(names),):
        raise InputError(
            f"An array `{role}` needs a column for each of {listing(names)}, got {array.shape}. "
            "A table or a dict names its own columns."
        )
    return pd.DataFrame(array, columns=names)

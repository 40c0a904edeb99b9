"""What every zoo model has in common: it is built from a description and fitted to a table."""

import abc
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from tfhybrid.data.columns import Cells
from tfhybrid.data.files import Table, as_table
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError, listing
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.layers.checksum import Arrays
from tfhybrid.saving import storage
from tfhybrid.training import LeastSquaresModel
from tfhybrid.training.arrays import Data, matrix
from tfhybrid.training.progress import Progress


class ZooModel(LeastSquaresModel, abc.ABC):
    """The keywords of a subclass are the model description, which `get_config` returns."""

    @abc.abstractmethod
    def simulate(self, table: Table) -> pd.DataFrame:
        """Return the table with its predictions and their 95% intervals."""

    @abc.abstractmethod
    def diagnose(self) -> list[Finding]:
        """Return what is wrong with the fit; an empty list if nothing is."""

    @abc.abstractmethod
    def table(self) -> pd.DataFrame:
        """Return the training table."""

    @abc.abstractmethod
    def measured(self) -> list[str]:
        """Return the names of its measured columns, which are those of `predict`."""

    @abc.abstractmethod
    def reached(self, name: str) -> pd.DataFrame:
        """Return the arguments of a `term` along the fitted experiments."""

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
    ) -> None:
        """Write a SavedModel that needs only TensorFlow. See docs/saving.md."""
        if format != "tf_saved_model":
            raise InputError(f"Only the format 'tf_saved_model' can be exported, got {format!r}.")
        self._export(filepath)

    def get_build_config(self) -> dict[str, Any]:
        """Keras writes this beside the description, where it can be read before anything else."""
        return {"format": storage.FORMAT}

    def build_from_config(self, config: dict[str, Any]) -> None:
        storage.check_format(config.get("format", 0))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    @abc.abstractmethod
    def _export(self, folder: str | os.PathLike[str]) -> None:
        """Write the SavedModel."""

    @abc.abstractmethod
    def _learned(self) -> Arrays:
        """Return all of a fit but its table and the layers' weights."""

    @abc.abstractmethod
    def _restore(self, table: pd.DataFrame | None, learned: Arrays) -> None:
        """Undo `_learned`. Without a table, forget any fit."""

    @abc.abstractmethod
    def _training_table(self) -> pd.DataFrame | None:
        """Return the table itself, if there was a fit."""

    @abc.abstractmethod
    def _read(self, x: Any, y: Any = None, options: TableOptions | None = None) -> pd.DataFrame:
        """Return the table that arguments of `fit` stand for."""

    @abc.abstractmethod
    def _readings(self, table: pd.DataFrame) -> np.ndarray:
        """Check a table, and return its readings `[rows, columns]`."""

    def _in_order(self) -> list[Any]:
        """Return the layers' weights, in the order of `fit_many`'s results."""
        return list(self.weights)

    def _own_arrays(self) -> Arrays:
        arrays, table = {"format": np.array(storage.FORMAT)}, self._training_table()
        if table is None or self.stop_reason is None:
            return arrays
        return arrays | self._learned() | {"record": storage.encoded(table, self.stop_reason)}

    def _set_own_arrays(self, arrays: Arrays) -> None:
        try:
            storage.check_format(int(arrays["format"]))
            record = storage.decoded(arrays["record"]) if len(arrays) > 1 else (None, None)
            self._restore(record[0], arrays)
        except KeyError as error:
            raise InputError(f"The file is damaged: it lacks {error}.") from None
        self.stop_reason = record[1]

    def _split(self, data: Data, share: float) -> tuple[Data, Data]:
        raise InputError(
            "The last rows of a table are no fair sample, so there is no `validation_split`. Pass "
            "`validation_data`, or call `validate` after the fit."
        )

    def _checked(self, data: Data) -> Data:
        table = self._read(data.x, data.y, self._options())
        if not is_table(data.x):
            return data
        if np.isnan(self._readings(table)).all():
            raise InputError("`validation_data` has no readings.")
        return Data(table, None, data.weights)

    def _options(self) -> TableOptions:
        return TableOptions.checked(**self.get_config().get("table", {}))

    def _conclude(self, progress: Progress) -> None:
        for finding in self.diagnose() if progress.verbose else ():
            progress.say(str(finding))

    def _list_unused(self, columns: Cells, progress: Progress) -> None:
        if columns.unused:
            progress.say(
                f"Columns that the model does not use: {listing(columns.unused, most=50)}."
            )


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

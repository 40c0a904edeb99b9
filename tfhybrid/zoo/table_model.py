"""What every zoo model has in common: it is built from a description and fitted to a table."""

import abc
import os
from typing import Any, Self

import pandas as pd

from tfhybrid.analysis.diagnosis import Finding
from tfhybrid.data.columns import Cells
from tfhybrid.data.files import Table, as_frame
from tfhybrid.data.options import TableOptions
from tfhybrid.errors import InputError, listing
from tfhybrid.training import LeastSquaresModel
from tfhybrid.training.progress import Progress


class TableModel(LeastSquaresModel, abc.ABC):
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
        """Write a SavedModel whose `serve` is `predict` on named column vectors."""
        if format != "tf_saved_model":
            raise InputError(f"Only the format 'tf_saved_model' can be exported, got {format!r}.")
        self._export(filepath)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    @abc.abstractmethod
    def _export(self, folder: str | os.PathLike[str]) -> None:
        """Write the SavedModel."""

    def _conclude(self, progress: Progress) -> None:
        for finding in self.diagnose() if progress.verbose else ():
            progress.say(str(finding))

    def _list_unused(self, columns: Cells, progress: Progress) -> None:
        if columns.unused:
            progress.say(
                f"Columns that the model does not use: {listing(columns.unused, most=50)}."
            )

    def _table(self, x: Any, y: Any, options: TableOptions | None = None) -> pd.DataFrame:
        if y is not None:
            raise InputError(
                "The readings belong in the table's columns, not in a second argument."
            )
        return as_frame(x, options)

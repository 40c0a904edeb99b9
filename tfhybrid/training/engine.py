"""What `fit`, `predict` and `evaluate` need from any kind of model."""

import abc
import functools
from typing import Any

import numpy as np

from tfhybrid.errors import InputError
from tfhybrid.training import gradient_methods, optimizers
from tfhybrid.training.arrays import Data
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations, Stop
from tfhybrid.training.trainer import Trainer

# The default limits, which a fit that is getting anywhere does not reach.
_NEWTON_ITERATIONS, _GRADIENT_ITERATIONS = 1_000, 20_000


class Engine(abc.ABC):
    """Sets up a model's problem from data, takes over its solution, and predicts.

    Attributes:
        stop: Why the fit ended, or None before one.
    """

    stop: Stop | None = None

    @abc.abstractmethod
    def pose(self, data: Data, progress: Progress) -> Any:
        """Return the problem of fitting these data."""

    @abc.abstractmethod
    def adopt(self, problem: Any) -> None:
        """Give the layers a problem's present solution."""

    @abc.abstractmethod
    def predict(self, x: Any) -> Any:
        """Return what the model's `predict` does."""

    @abc.abstractmethod
    def compared(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions and the readings, `[rows, outputs]`."""

    @abc.abstractmethod
    def checked(self, data: Data) -> Data:
        """Return data in the form that is quickest to evaluate, or refuse them."""

    def split(self, data: Data, share: float) -> tuple[Data, Data]:
        """Return the data to fit, and a share of them to validate on."""
        return self.checked(data).split(share)

    def iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        """Solve the trainer's problem."""
        if optimizers.is_newton(optimizer):
            return trainer.newton()
        method: Any = gradient_methods.lbfgs
        if not isinstance(optimizer, optimizers.LBFGS):
            method = functools.partial(
                gradient_methods.descent, optimizer=optimizer, allowance=trainer.allowance
            )
        return trainer.robustly(lambda: gradient_methods.minimise(trainer.problem, method))

    def limit(self, optimizer: Any) -> int:
        """Return the default limit on iterations."""
        return _NEWTON_ITERATIONS if optimizers.is_newton(optimizer) else _GRADIENT_ITERATIONS

    def reported(self) -> np.ndarray:
        """Return the effective number of parameters, and then the noise levels."""
        raise InputError("This is known only of a network or a CMCT, after `fit`.")

    def remarks(self) -> list[str]:
        """Return what else the user should know after a fit."""
        return []

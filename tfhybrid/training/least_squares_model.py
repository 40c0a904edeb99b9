"""The Keras model that `fit` trains by Levenberg–Marquardt with evidence."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.errors import InputError, whole
from tfhybrid.layers.base import register
from tfhybrid.training import gradient_methods, optimizers
from tfhybrid.training.network_problem import assign, joined
from tfhybrid.training.network_scaling import ScaledProblem
from tfhybrid.training.problem import Problem
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Iterations, Stop
from tfhybrid.training.trainer import Trainer

# The default limits, which a fit that is getting anywhere does not reach.
_NEWTON_ITERATIONS, _GRADIENT_ITERATIONS = 1_000, 20_000


@register
class LeastSquaresModel(keras.Model):
    """A model with no loss weights, scaling or learning rate to tune.

    Give it `inputs` and `outputs`, as for a Functional model, or subclass it and write `call`.
    Data stay in float64 throughout. This is Bayesian regularisation, as in MATLAB's `trainbr`.

    After `fit`, `stop_reason` says why it ended.

    Example:
        >>> from tfhybrid.layers import Parameter
        >>> x = keras.Input((1,), dtype="float64")
        >>> slope = Parameter(1, min=0)
        >>> model = LeastSquaresModel(x, x * slope(x))
        >>> _ = model.fit([1.0, 2.0, 3.0], [2.0, 4.0, 6.0], verbose=0)
        >>> round(float(slope.value), 4)
        2.0
    """

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        network = kwargs.pop("network", None)
        super().__init__(**{"dtype": "float64", **kwargs})
        # Held, not inherited: Keras makes a model Functional by changing its class's bases, which
        # would change every other subclass too.
        self.network = network if inputs is None else keras.Model(inputs, outputs)
        self.stop_reason: Stop | None = None
        self._report: np.ndarray | None = None
        if self.network is not None:
            self.built = True

    def effective_parameters(self) -> float:
        """Return how many of the weights the data determined."""
        return float(self._reported()[0])

    def noise_level(self) -> np.ndarray:
        """Return the standard deviation of each output's noise, at the mean sample weight."""
        return self._reported()[1:]

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.network is None:
            raise NotImplementedError("Pass `inputs` and `outputs`, or write `call` in a subclass.")
        return self.network(inputs)

    def compile(self, optimizer: Any = "lm", loss: str | None = None, **others: Any) -> None:
        """Choose the optimiser: `"lm"`, `"lbfgs"`, or any of Keras's, by name or as an object."""
        if loss not in (None, "mse", "mean_squared_error"):
            others["loss"] = loss
        if others.pop("jit_compile", True) is False:
            raise InputError("`jit_compile` cannot be turned off: training uses XLA where it pays.")
        _refuse("compile", others)
        if isinstance(optimizer, str) and optimizer.lower() in optimizers.BY_NAME:
            optimizer = optimizers.BY_NAME[optimizer.lower()]()
        super().compile(optimizer=optimizer)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(keras.saving.deserialize_keras_object(config["optimizer"]))

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        max_iterations: int | None = None,
        epochs: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int | str = "auto",
        **others: Any,
    ) -> keras.callbacks.History:
        """Train on all the data until convergence, and keep the best weights.

        Args:
            x, y: Inputs and targets, where NaN is not measured. A zoo model takes a table alone.
            sample_weight: For each row, or each target: 2 counts as the mean of two readings.
            max_iterations: A limit on the optimiser's steps, those of the warm-up included.
            epochs: A limit on epochs. An epoch is one step; the first also holds the warm-up.
            callbacks: Keras callbacks. Their `loss` is the mean squared error.
            verbose: 0 hides progress.
        """
        others.pop("shuffle", None)  # the order of a full batch makes no difference
        _refuse("fit", others)
        for name, limit in (("max_iterations", max_iterations), ("epochs", epochs)):
            if limit is not None:
                whole(name, limit)
        progress = Progress(verbose)
        problem = self._pose(x, y, sample_weight, progress)
        optimizer = self.optimizer if self.compiled else None
        max_iterations = max_iterations or (
            sys.maxsize if epochs else self._default_iterations(optimizer)
        )
        epochs = epochs or max_iterations
        trainer = Trainer(problem, max_iterations, epochs, watched=bool(callbacks))
        listeners = keras.callbacks.CallbackList(
            list(callbacks or ()), add_history=True, model=self, epochs=epochs, steps=1, verbose=0
        )
        if not callbacks:
            # The list takes longer to pass logs on than a small network takes for a step.
            (listeners,) = listeners.callbacks

        def publish(stop: Stop = Stop.INTERRUPTED) -> None:
            self.stop_reason = stop
            self._adopt(trainer.problem)

        self.stop_training = False
        listeners.on_train_begin()
        try:
            stop = trainer.run(self._iterate(trainer, optimizer), listeners, publish, progress)
        except KeyboardInterrupt:
            publish()
            raise
        publish(stop)
        listeners.on_train_end({name: values[-1] for name, values in self.history.history.items()})
        progress.finish(stop, trainer.iterations, self.history.history["loss"][-1])
        self._conclude(progress)
        return self.history

    def predict(self, x: Any, verbose: int | str = 0) -> Any:
        return tf.nest.map_structure(np.asarray, self(_matrix(x, "x")))

    def evaluate(self, x: Any, y: Any = None, verbose: int | str = 0) -> float:
        """Return the mean squared error."""
        return float(np.nanmean((np.asarray(joined(self.predict(x))) - self._targets(x, y)) ** 2))

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self._report is not None:
            store["report"] = self._report

    def load_own_variables(self, store: Any) -> None:
        stored = {key: store[key] for key in store.keys()}  # noqa: SIM118 (the store is no dict)
        self._report = np.asarray(stored.pop("report")) if "report" in stored else None
        super().load_own_variables(stored)

    def get_config(self) -> dict[str, Any]:
        if self.network is None:
            return super().get_config()
        return {"name": self.name, "network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LeastSquaresModel":
        if "network" not in config:
            return cls(**config)
        return cls(
            name=config["name"], network=keras.saving.deserialize_keras_object(config["network"])
        )

    def _pose(self, x: Any, y: Any, weights: Any, progress: Progress) -> Problem:
        """Return the problem of fitting these data, from the present weights."""
        targets = self._targets(x, y)
        return ScaledProblem(self, _matrix(x, "x"), targets, sample_weights(weights, targets))

    def _adopt(self, problem: Any) -> None:
        """Take over a problem's present solution."""
        assign(self.trainable_variables, problem.weights())
        if self.stop_reason is not Stop.INTERRUPTED:
            self._report = np.append(problem.leverage().sum(), problem.noise_levels())

    def _reported(self) -> np.ndarray:
        """Return the effective number of parameters, and then the noise levels."""
        if self._report is None:
            raise InputError("This is known only of a network or a CMCT, after `fit`.")
        return self._report

    def _conclude(self, progress: Progress) -> None:
        """Say what else the user should know after a fit."""

    def _default_iterations(self, optimizer: Any) -> int:
        return _NEWTON_ITERATIONS if _is_newton(optimizer) else _GRADIENT_ITERATIONS

    def _iterate(self, trainer: Trainer, optimizer: Any) -> Iterations:
        if _is_newton(optimizer):
            return trainer.newton()
        method: Any = functools.partial(gradient_methods.descent, optimizer=optimizer)
        if isinstance(optimizer, optimizers.LBFGS):
            method = gradient_methods.lbfgs
        return trainer.robustly(lambda: gradient_methods.minimise(trainer.problem, method))

    def _targets(self, x: Any, y: Any) -> np.ndarray:
        if y is None:
            raise InputError("Targets `y` are needed beside `x`.")
        x = _matrix(x, "x")
        example = self(x[:1])
        if tf.nest.is_nested(example) and isinstance(y, list | tuple | dict):
            y = _beside(example, y)
        y, expected = _matrix(y, "y"), (len(x), joined(example).shape[1])
        if y.shape != expected or y.ndim != 2:
            raise InputError(
                f"`y` must be [rows, outputs] like the output {expected}, got {y.shape}."
            )
        if not np.isfinite(x).all() or np.isinf(y).any() or np.isnan(y).all():
            raise InputError("`x` must be finite, and `y` finite or NaN, with at least one number.")
        return y


def sample_weights(given: Any, targets: np.ndarray) -> np.ndarray:
    """Return a weight for each target: 0 where there is none, and 1 on average elsewhere."""
    weights = _matrix(np.ones(len(targets)) if given is None else given, "sample_weight")
    if weights.shape not in (targets.shape, (len(targets), 1)):
        raise InputError(
            f"`sample_weight` needs a number for each of the {len(targets)} rows, or for each "
            f"target, got the shape {np.shape(given)}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("`sample_weight` must be finite and at least 0.")
    weights = weights * ~np.isnan(targets)
    if given is not None and (weights.any(axis=0) != ~np.isnan(targets).all(axis=0)).any():
        raise InputError("`sample_weight` is 0 for every reading of an output.")
    return weights / weights[weights > 0].mean()


def _beside(outputs: Any, targets: Any) -> np.ndarray:
    """Join the targets of a model with several heads into one matrix."""
    try:
        parts = [targets[key] for key in sorted(outputs)] if isinstance(outputs, dict) else targets
        return np.hstack([_matrix(part, "y") for part in parts])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"`y` needs an array of one length for each output: {error}") from None


def _is_newton(optimizer: Any) -> bool:
    return optimizer is None or isinstance(optimizer, optimizers.LevenbergMarquardt)


def _matrix(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}") from None
    return array.reshape(-1, 1) if array.ndim < 2 else array


def _is_off(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and not value)


def _refuse(method: str, arguments: dict[str, Any]) -> None:
    if given := [name for name, value in arguments.items() if not _is_off(value)]:
        raise InputError(
            f"`{method}` does not take {', '.join(given)}: it minimises the squared error of all "
            "the data at once."
        )

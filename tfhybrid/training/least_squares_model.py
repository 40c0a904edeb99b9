"""The Keras model that `fit` trains by Levenberg–Marquardt with evidence."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfhybrid.data.writing import replacing
from tfhybrid.errors import InputError, IntegrationError, whole
from tfhybrid.layers.base import Arrays, Checksummed, register
from tfhybrid.training import arrays, optimizers
from tfhybrid.training.arrays import Data
from tfhybrid.training.network_engine import NetworkEngine
from tfhybrid.training.progress import Progress
from tfhybrid.training.stop import Logs, Stop
from tfhybrid.training.trainer import Trainer


@register
class LeastSquaresModel(Checksummed, keras.Model):
    """A model with no loss weights, scaling or learning rate to tune.

    Give it `inputs` and `outputs`, as for a Functional model, or subclass it and write `call`.
    Data stay in float64 throughout. This is Bayesian regularisation, as in MATLAB's `trainbr`.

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
        self.optimizer: Any = None  # callbacks look for it, with or without `compile`
        self.engine: Any = NetworkEngine(self)
        if self.network is not None:
            self.built = True

    @property
    def stop_reason(self) -> Stop | None:
        """Why `fit` ended."""
        return self.engine.stop

    def effective_parameters(self) -> float:
        """Return how many of the weights the data determined."""
        return float(self.engine.reported()[0])

    def noise_level(self) -> np.ndarray:
        """Return the standard deviation of each output's noise, at the mean sample weight."""
        return self.engine.reported()[1:]

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.network is None:
            raise NotImplementedError("Pass `inputs` and `outputs`, or write `call` in a subclass.")
        return self.network(inputs)

    def compile(self, optimizer: Any = "lm", loss: Any = None, **others: Any) -> None:
        """Choose the optimiser: `"lm"`, `"lbfgs"`, or any of Keras's, by name or as an object."""
        if loss not in (None, "mse", "MSE", "mean_squared_error", keras.losses.mean_squared_error):
            others["loss"] = None if type(loss) is keras.losses.MeanSquaredError else loss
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
        validation_data: Any = None,
        validation_split: float = 0.0,
        validation_freq: int = 1,
        max_iterations: int | None = None,
        epochs: int | None = None,
        initial_epoch: int = 0,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int | str = "auto",
        **others: Any,
    ) -> keras.callbacks.History:
        """Train on all the data until convergence, and keep the best weights.

        Args:
            x, y: Inputs and targets, where NaN is not measured. `x` may be a `tf.data.Dataset`
                of them. A zoo model also takes a table alone.
            sample_weight: For each row, or each target: 2 counts as the mean of two readings.
            validation_data: `(x, y)`, `(x, y, sample_weight)`, a dataset or a table, whose
                `evaluate` is logged as `val_loss` after every `validation_freq` epochs.
            validation_split: Use this share of the last rows instead; not for a zoo model.
            max_iterations: A limit on the optimiser's steps, those of the warm-up included.
            epochs: A limit on epochs. An epoch is one step; the first also holds the warm-up.
            initial_epoch: The number of the first.
            callbacks: Keras callbacks. Their `loss` is the mean squared error.
            verbose: 0 hides progress.
        """
        others.pop("shuffle", None)  # the order of a full batch makes no difference
        _refuse("fit", others)
        for name, limit in (("max_iterations", max_iterations), ("epochs", epochs)):
            if limit is not None:
                whole(name, limit)
        whole("validation_freq", validation_freq)
        if not isinstance(initial_epoch, int) or not 0 <= initial_epoch < (epochs or np.inf):
            raise InputError(
                f"`initial_epoch` must be from 0 to below `epochs`: {initial_epoch!r}."
            )
        data, held = self._apart(
            arrays.gathered(x, y, sample_weight), validation_data, validation_split
        )
        progress = Progress(verbose)
        problem = self.engine.pose(data, progress)
        if callbacks and self.optimizer is None:
            self.optimizer = optimizers.LevenbergMarquardt()  # some read its learning rate
        optimizer = self.optimizer
        limit = max_iterations or (sys.maxsize if epochs else self.engine.limit(optimizer))
        listeners = keras.callbacks.CallbackList(
            list(callbacks or ()),
            add_history=True,
            model=self,
            epochs=epochs or initial_epoch + limit,
            steps=1,
            verbose=0,
        )
        if not callbacks:
            # The list takes longer to pass logs on than a small network takes for a step.
            (listeners,) = listeners.callbacks
        self.stop_training, self._initial_epoch = False, None
        before = self.get_weights() if callbacks else []
        listeners.on_train_begin()
        # A callback such as BackupAndRestore may have loaded weights, and said where to go on.
        if callbacks and not _same(before, self.get_weights()):
            problem = self.engine.pose(data, Progress(0))
        first = self._initial_epoch or initial_epoch
        numbers = range(first, epochs or first + limit)
        trainer = Trainer(problem, limit, numbers, watched=bool(callbacks or held))

        def publish(epoch: int, stop: Stop | None) -> Logs:
            self.engine.stop = stop or Stop.INTERRUPTED
            self.engine.adopt(trainer.problem)
            due = (epoch + 1) % validation_freq == 0
            return self._validated(held, listeners) if held and due else {}

        try:
            stop = trainer.run(
                self.engine.iterate(trainer, optimizer), listeners, publish, progress
            )
        except KeyboardInterrupt:
            held = None
            publish(0, None)
            raise
        self.engine.stop = stop
        self.engine.adopt(trainer.problem)
        listeners.on_train_end({name: values[-1] for name, values in self.history.history.items()})
        progress.finish(stop, trainer.iterations, trainer.logs.get("loss", np.nan))
        for remark in self.engine.remarks() if progress.verbose else ():
            progress.say(remark)
        return self.history

    def predict(self, x: Any, verbose: int | str = 0, *, batch_size: int | None = None) -> Any:
        """Return the outputs in float64. All rows are computed at once, whatever `batch_size`."""
        return self.engine.predict(arrays.gathered(x).x)

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        verbose: int | str = 0,
        *,
        sample_weight: Any = None,
        batch_size: int | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the mean squared error of `predict`, on data as `fit` takes them."""
        x, y, weights = arrays.gathered(x, y, sample_weight)
        predicted, readings = self.engine.compared(x, y)
        if np.isnan(readings).all():
            raise InputError("The table has no readings to compare the predictions with.")
        weights = arrays.sample_weights(weights, readings)
        loss = float(
            np.average((predicted - readings)[weights > 0] ** 2, weights=weights[weights > 0])
        )
        return {"loss": loss} if return_dict else loss

    def save(self, filepath: Any, overwrite: bool = True, *others: Any, **options: Any) -> None:
        """As in Keras, but what is at `filepath` is replaced only once all has been written."""
        with _place(filepath, overwrite) as path:
            super().save(path, overwrite, *others, **options)

    def save_weights(self, filepath: Any, overwrite: bool = True, **options: Any) -> None:
        with _place(filepath, overwrite) as path:
            super().save_weights(path, overwrite, **options)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = False,
        *others: Any,
        **options: Any,
    ) -> Any:
        """As in Keras, with the names and types of any `inputs`."""
        export = super().export if self.network is None else self.network.export
        with _place(filepath, True) as path:
            return export(path, format, verbose, *others, **options)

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

    def _own_arrays(self) -> Arrays:
        report = self.engine.report
        return super()._own_arrays() | ({} if report is None else {"report": report})

    def _set_own_arrays(self, arrays: Arrays) -> None:
        self.engine.report = arrays.pop("report", None)
        super()._set_own_arrays(arrays)

    def _apart(self, data: Data, validation: Any, share: float) -> tuple[Data, Data | None]:
        """Return the data to fit, and any to validate on, once those have been checked."""
        if share and validation is not None:
            raise InputError("Give `validation_data` or `validation_split`, not both.")
        if share:
            return self.engine.split(data, share)
        return data, None if validation is None else self.engine.checked(
            arrays.unpacked(validation)
        )

    def _validated(self, data: Data, listeners: Any) -> Logs:
        listeners.on_test_begin()
        try:
            loss = self.evaluate(data.x, data.y, sample_weight=data.weights)
        except IntegrationError:
            loss = np.inf
        listeners.on_test_end({"loss": loss})
        return {"val_loss": loss}


def _place(filepath: Any, overwrite: bool) -> AbstractContextManager[Any]:
    """Leave to Keras an open file, a URL, and asking before it overwrites."""
    local = isinstance(filepath, str | os.PathLike) and "://" not in str(filepath)
    asks = local and not overwrite and Path(filepath).exists()
    return replacing(filepath) if local and not asks else nullcontext(filepath)


def _same(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def _is_off(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and not value)


def _refuse(method: str, arguments: dict[str, Any]) -> None:
    if given := [name for name, value in arguments.items() if not _is_off(value)]:
        raise InputError(
            f"`{method}` does not take {', '.join(given)}: it minimises the squared error of all "
            "the data at once."
        )

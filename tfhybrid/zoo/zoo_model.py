"""What every zoo model has in common: it is built from a description and fitted to a table."""

import os
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfhybrid.errors import InputError
from tfhybrid.inference.diagnosis import Finding
from tfhybrid.layers.base import Arrays
from tfhybrid.layers.equation_layer import with_layers
from tfhybrid.saving import endpoints, storage
from tfhybrid.training import LeastSquaresModel


class ZooModel(LeastSquaresModel):
    """Some layers, and an `engine` that calls them. A subclass's keywords are its description.

    Args:
        parts: The layers. Saved weights are found by their order here, so new kinds go last.
    """

    def __init__(self, engine: Any, parts: list[Any]) -> None:
        super().__init__(autocast=False)
        self.engine, self.parts, self._rebuilt = engine, parts, False
        # Putting a table's rows in order is no work for XLA. The solver inside still uses it.
        self.built, self.supports_jit = True, False

    def call(self, inputs: Any) -> tf.Tensor:
        """`predict` on a dict of vectors. Gradients reach those, and the weights."""
        return self.engine.call(inputs)

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int | None]:
        """While a larger model is being loaded, this one does not yet know what was measured."""
        return None, None if self._rebuilt and not self.stop_reason else len(self.measured())

    def summary(self, *arguments: Any, expand_nested: bool = True, **options: Any) -> None:
        super().summary(*arguments, expand_nested=expand_nested, **options)

    def table(self) -> pd.DataFrame:
        """Return the training table."""
        return self.engine.table().copy()

    def measured(self) -> list[str]:
        """Return the names of its measured columns, which are those of `predict`."""
        return self.engine.measured()

    def diagnose(self) -> list[Finding]:
        """Return what is wrong with the fit; an empty list if nothing is."""
        return self.engine.diagnose()

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
    ) -> None:
        """Write a SavedModel that needs only TensorFlow. See docs/saving.md."""
        if format != "tf_saved_model":
            raise InputError(f"Only the format 'tf_saved_model' can be exported, got {format!r}.")
        # As constants, the weights outlive the object that `tf.saved_model.load` returns.
        with keras.StatelessScope([(weight, weight.numpy()) for weight in self.weights]):
            endpoints.export(self.engine.endpoints(), filepath)

    def get_weights(self) -> list[np.ndarray]:
        """Return the layers' weights and, after a fit, the other unknowns that it set."""
        return super().get_weights() + self.engine.own_weights()

    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights[: len(self.weights)])
        self.engine.own_weights(weights[len(self.weights) :])

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = cls(**with_layers(config))
        model._rebuilt = True
        return model

    def get_build_config(self) -> dict[str, Any]:
        """Keras writes this beside the description, where it can be read before anything else."""
        return {"format": storage.FORMAT}

    def _own_arrays(self) -> Arrays:
        frozen = np.flatnonzero([not layer.trainable for layer in (self, *self.parts)])
        return storage.stored(self.engine) | {"frozen": frozen}

    def _set_own_arrays(self, arrays: Arrays) -> None:
        # As in Keras, `load_model` restores what was frozen, and `load_weights` does not.
        for index in arrays.pop("frozen", ()):
            if self._rebuilt:
                (self, *self.parts)[index].trainable = False
        storage.restore(self.engine, arrays)

"""Making new models like a user's: with its description, its frozen layers and its optimiser."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfhybrid.engine.equation_engine import EquationEngine
from tfhybrid.numerics.vectors import assign, flatten
from tfhybrid.training import optimizers


@dataclass(frozen=True)
class Template:
    """All that a new model takes from the user's, in a form that can go to another process.

    Attributes:
        kept: For each frozen layer, and each of the user's own, its weights and which are
            trainable. Those that were fitted are as before the fit, which must not leak.
    """

    kind: Any
    config: dict[str, Any]
    kept: dict[str, tuple[list[float], list[bool]]]
    optimizer: dict[str, Any] | None
    classes: dict[str, type]  # of the user's own layers

    @classmethod
    def of(cls, model: Any) -> "Template":
        kept, engine = {}, model.engine
        classes: dict[str, type] = {}
        layout: Any = engine.layout if isinstance(engine, EquationEngine) else None
        for name, layer in layout.layers.items() if layout else ():
            values, flags = flatten(layer.weights), [weight.trainable for weight in layer.weights]
            if name in layout.rhs.own:
                classes |= {type(part).__name__: type(part) for part in layer._flatten_layers()}
                if engine.solution:
                    now = engine.layout.but(trained=None).networks[name].moving
                    values[now] = layout.anchors(engine.current().constants)[name][now]
            if name in layout.rhs.own or not layer.trainable:
                kept[name] = values.tolist(), flags
        other = not optimizers.is_newton(model.optimizer)
        optimizer = keras.saving.serialize_keras_object(model.optimizer) if other else None
        return cls(type(model), model.get_config(), kept, optimizer, classes)

    def build(self, changes: Any = None) -> Any:
        """Return a new model, with any `changes` to the description."""
        with keras.saving.custom_object_scope(self.classes):
            model = self.kind.from_config(self.config | dict(changes or {}))
        for name, (values, flags) in self.kept.items():
            if layer := model.engine.layout.layers.get(name):
                layer.trainable = any(flags)
                assign(layer.weights, np.array(values))
                for weight, flag in zip(layer.weights, flags, strict=True):
                    weight.trainable = flag
        if self.optimizer:
            model.compile_from_config({"optimizer": self.optimizer})
        return model

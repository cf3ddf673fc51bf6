"""What the engine may ask about Keras's objects."""

from typing import Any

import keras

from tensordbg.engine.ports import Framework, Model
from tensordbg.runtimes.tensorflow.framework import TensorFlow, public_parts
from tensordbg.tensors.view import Spec, TensorView


class Keras(Framework):
    """Keras's variables wrap TensorFlow's; its tensors only describe how a model is wired."""

    def __init__(self, tensorflow: TensorFlow) -> None:
        self._tensorflow = tensorflow

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, keras.Variable | keras.KerasTensor)

    def view(self, tensor: Any) -> TensorView:
        if getattr(tensor, "_value", None) is None:
            note = "symbolic" if isinstance(tensor, keras.KerasTensor) else "variable, not initialized"
            return TensorView(Spec(tensor.dtype, tuple(tensor.shape)), note=note)
        return self._tensorflow.view(tensor._value)

    def is_model_type(self, kind: type) -> bool:
        return issubclass(kind, keras.Layer)

    def model(self, value: Any) -> Model:
        if isinstance(value, keras.Model):
            layers = {f".get_layer({layer.name!r})": layer for layer in value.layers}
        else:
            layers = public_parts(value, (keras.Layer,))
        own = [*value._trainable_variables, *value._non_trainable_variables]
        indices = {id(weight): index for index, weight in enumerate(value.weights)}
        weights = {
            f".{w.name}"
            if vars(value).get(w.name, vars(value).get(f"_{w.name}")) is w
            else f".weights[{indices[id(w)]}]": w
            for w in own
        }
        return Model(f"{type(value).__name__} {value.name!r}", layers | weights)

    def is_symbolic(self, value: object) -> bool:
        kind = type(value)
        return issubclass(kind, keras.KerasTensor) or (
            issubclass(kind, keras.Variable) and self._tensorflow.is_building()
        )

    def makes_nodes(self, used: object) -> bool:
        is_layer = isinstance(used, type) and issubclass(used, keras.Layer)
        return (
            is_layer
            and used.__module__.startswith("keras.src.layers")
            and used is not keras.layers.InputLayer
        )

    def variable(self, value: object) -> object | None:
        return self._tensorflow.variable(value._value) if isinstance(value, keras.Variable) else None

"""From what a name holds to the tensor that it stands for, and on to its elements."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.patience import Unreadable
from tensordbg.engine.ports import Compound, Tree
from tensordbg.engine.snapshots import Missing
from tensordbg.graph.node import Symbol
from tensordbg.graph.run import NOT_COMPUTED, Tensor
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.statistics import has_nonfinite
from tensordbg.tensors.view import Spec, TensorView, is_array_type, view_of_array


class NoValue(LookupError):
    """An expression needs the elements of a tensor that has none to give."""


@dataclass(frozen=True, slots=True)
class Values:
    frameworks: Frameworks
    # None outside a run.
    viewpoint: Viewpoint | None

    def is_tensor_type(self, kind: type) -> bool:
        is_ours = kind in (Tensor, Symbol, Compound)
        return is_ours or is_array_type(kind) or self.frameworks.of_type(kind) is not None

    def has_elements(self, value: object) -> bool:
        """Whether it is a framework's tensor, and not a symbolic one."""
        return self.frameworks.of_type(type(value)) is not None and not self.frameworks.is_symbolic(value)

    def resolve(self, value: object) -> object:
        """This run's `Tensor` for a symbolic value. Anything else comes back as it is."""
        if type(value) is Tree:
            leaves = map(self.resolve, value.leaves)
            return value.rebuild([_own_value(leaf) for leaf in leaves])
        symbol = value if type(value) in (Symbol, Compound) else self.frameworks.symbol(value)
        if isinstance(symbol, Symbol):
            return self._tensor(symbol)
        if isinstance(symbol, Compound):
            parts = [self._tensor(part) for part in symbol.parts]
            if absent := next((part for part in parts if part.value is None), None):
                return Tensor(symbol.name, symbol.spec, absence=absent.absence)
            return Tensor(symbol.name, symbol.spec, symbol.assemble([part.value for part in parts]))
        return value

    def view(self, value: object) -> TensorView:
        """For a value of a tensor type."""
        value = self.resolve(value)
        if isinstance(value, Tensor):
            if not value.is_kept:
                return TensorView(value.spec, note=value.absence)
            if not self.frameworks.of_type(type(value.value)):
                array = value.spilled if value.value is None else value.value
                view = view_of_array(np.asarray(array), value.spec.dtype)
            else:
                view = self.view(value.value)
            return dataclasses.replace(view, remark=value.remark) if value.remark else view
        framework = self.frameworks.of_type(type(value))
        read: Callable[[Any], TensorView] = framework.view if framework else view_of_array
        try:
            return self.frameworks.patience.read(value, "elements", lambda: read(value))
        except Unreadable as problem:
            return TensorView(Spec("", None), note=str(problem))

    def view_of_any(self, value: object) -> TensorView:
        """Also for a number, or whatever else NumPy makes an array of."""
        return self.view(value if self.is_tensor_type(type(value)) else np.asarray(value))

    def operand(self, value: object) -> object:
        """What an expression computes with in place of a graph's tensor."""
        value = self.resolve(value)
        if type(value) is Missing:
            raise NoValue(f"a value is {value.why}")
        if type(value) is Tensor:
            return value.value if self.has_own_operand(value) else self.array(value)
        if framework := self.frameworks.of_type(type(value)):
            return self.array(value) if self.frameworks.is_symbolic(value) else framework.unwrap(value)
        return value

    def has_own_operand(self, tensor: Tensor) -> bool:
        framework = self.frameworks.of_type(type(tensor.value))
        return framework is not None and framework.is_own_operand

    def array(self, value: object) -> object:
        """A read-only array in place of any tensor that is dense."""
        if type(value) is not Tensor and not self.frameworks.of_type(type(value)):
            return value
        view = self.view(value)
        if view.parts:
            return value.value if isinstance(value, Tensor) else value
        if view.elements is None:
            raise NoValue(f"{getattr(value, 'name', None) or 'the tensor'} is {view.note}")
        array = np.asarray(view.elements).view()
        array.flags.writeable = False
        return array

    def dense(self, tensor: Tensor) -> Array | None:
        view = self.view(tensor)
        array = None if view.elements is None or view.parts else np.asarray(view.elements)
        return None if array is None or array.dtype == object else array

    def elements(self, value: object) -> Array | None:
        """Of a record, an array or a framework's tensor."""
        return self.dense(value if isinstance(value, Tensor) else Tensor("", Spec("", None), value))

    def is_bad(self, tensor: Tensor) -> bool:
        elements = self.view(tensor).elements
        return elements is not None and has_nonfinite(elements)

    def _tensor(self, symbol: Symbol) -> Tensor:
        if self.viewpoint:
            return self.viewpoint.tensor(symbol)
        return Tensor(symbol.name, symbol.spec, absence=NOT_COMPUTED)


def _own_value(leaf: object) -> object:
    """A framework's container takes the framework's tensors. One of ours says why there is none."""
    return leaf.value if isinstance(leaf, Tensor) and leaf.value is not None else leaf

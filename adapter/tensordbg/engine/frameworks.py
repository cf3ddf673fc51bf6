"""The frameworks that the script has imported, asked as one."""

import contextlib
from collections.abc import Hashable, Iterator

from tensordbg.engine.members import UNKNOWN
from tensordbg.engine.patience import Patience
from tensordbg.engine.ports import Compound, Framework, Tree
from tensordbg.graph.node import Symbol


class Frameworks:
    def __init__(self, patience: Patience | None = None) -> None:
        self.patience = patience or Patience(None)
        self._all: list[Framework] = []
        self._by_type: dict[type, Framework | None] = {}

    def add(self, framework: Framework) -> None:
        self._all.append(framework)
        self._by_type.clear()

    def __iter__(self) -> Iterator[Framework]:
        return iter(self._all)

    def of_type(self, kind: type) -> Framework | None:
        """The framework to which tensors of this type belong."""
        if kind not in self._by_type:
            self._by_type[kind] = next((f for f in self._all if f.is_tensor_type(kind)), None)
        return self._by_type[kind]

    def symbol(self, value: object) -> Symbol | Compound | None:
        framework = self.of_type(type(value))
        return framework.symbol(value) if framework else None

    def of_model_type(self, kind: type) -> Framework | None:
        return next((framework for framework in self._all if framework.is_model_type(kind)), None)

    def of_dataset_type(self, kind: type) -> Framework | None:
        return next((framework for framework in self._all if framework.is_dataset_type(kind)), None)

    def identity(self, value: object) -> Hashable:
        framework = self.of_type(type(value))
        return framework.identity(value) if framework else id(value)

    def member(self, owner: object, name: str) -> object:
        found = (framework.member(owner, name) for framework in self._all)
        return next((value for value in found if value is not UNKNOWN), UNKNOWN)

    def tree(self, value: object) -> Tree | None:
        return next(filter(None, (framework.tree(value) for framework in self._all)), None)

    def is_symbolic(self, value: object) -> bool:
        return any(framework.is_symbolic(value) for framework in self._all)

    def is_building(self) -> bool:
        return any(framework.is_building() for framework in self._all)

    @contextlib.contextmanager
    def inspecting(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for framework in self._all:
                stack.enter_context(framework.inspecting())
            yield

"""How tensors appear among debugpy's variables."""

import functools
from collections.abc import Callable, Sequence

from tensordbg.agent import pydevd_values
from tensordbg.agent.deferring import Deferred
from tensordbg.agent.pydevd_link import Pydevd
from tensordbg.engine import datasets, presentation
from tensordbg.engine.engine import Engine
from tensordbg.engine.patience import Unreadable
from tensordbg.engine.presentation import Group, Row, Text
from tensordbg.engine.triggers import describe_error
from tensordbg.engine.values import Values
from tensordbg.tensors.text import copied_text, summary
from tensordbg.tensors.view import TensorView

# Elements, whose summary is never worth waiting for.
_FEW = 1 << 12


class Variables:
    def __init__(self, engine: Engine, pydevd: Pydevd) -> None:
        self._engine = engine
        self.deferred = Deferred(pydevd)

    def handles(self, kind: type) -> bool:
        return presentation.is_presented(kind, self._values) or self._is_dataset(kind)

    def has_rows(self, kind: type) -> bool:
        return presentation.has_rows(kind)

    def describe(self, value: object, for_clipboard: bool) -> str:
        values = self._values
        try:
            if self._is_dataset(type(value)):
                return datasets.summary(self._engine, value)
            if for_clipboard and values.is_tensor_type(type(value)):
                return copied_text(values.view(value))
            if not values.is_tensor_type(type(value)):
                return presentation.describe(value, values)
            view = values.view(value)
            if view.elements is None or view.elements.size < _FEW:
                return summary(view)
            return self.deferred.text(value, functools.partial(self._summarise, view), f"{view.spec} …")
        except Exception as error:
            return _unreadable(type(value).__name__, error)

    def rows(self, value: object) -> Sequence[Row]:
        values = self._values
        if self._is_dataset(type(value)):
            rows = datasets.rows(self._engine, value)
        else:
            rows = self._listed(value, "elements", lambda: presentation.rows(value, values))
        if not type(value).__module__.startswith("tensordbg."):
            attributes = functools.partial(self._listed, value, "attributes", lambda: _attributes(value))
            rows.append(Row("attributes", Group("", attributes)))
        return rows

    def _listed(self, value: object, part: str, rows: Callable[[], list[Row]]) -> list[Row]:
        """A tensor's class may be the user's, with methods that raise or never return."""
        if not self._values.is_tensor_type(type(value)):
            return rows()
        try:
            return self._engine.frameworks.patience.read(value, part, rows)
        except Unreadable as problem:
            return [Row(part, Text(str(problem)))]

    def _summarise(self, view: TensorView) -> str:
        try:
            with (
                self._engine.observer.index.answering(),
                self._engine.tasks.running(f"Summarising {view.spec}"),
            ):
                return summary(view)
        except KeyboardInterrupt:
            return f"{view.spec} not summarised: cancelled"
        except Exception as error:
            return _unreadable(str(view.spec), error)

    def _is_dataset(self, kind: type) -> bool:
        return self._engine.frameworks.of_dataset_type(kind) is not None

    @property
    def _values(self) -> Values:
        stop = self._engine.thread.stop
        return Values(self._engine.frameworks, stop.viewpoint if stop else None)


def _attributes(value: object) -> list[Row]:
    return [Row(*row) for row in pydevd_values.attributes(value)]


def _unreadable(what: str, error: Exception) -> str:
    return f"<{what} that cannot be read: {describe_error(error)}>"

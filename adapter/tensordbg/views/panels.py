"""The state of the editor's panels, and the way from a request to the method that answers it."""

from collections.abc import Callable

from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError
from tensordbg.engine import snapshots
from tensordbg.engine.snapshots import Missing
from tensordbg.engine.triggers import describe_error
from tensordbg.engine.values import Values
from tensordbg.tensors.lazy import np
from tensordbg.tensors.view import Spec, TensorView, view_of_array
from tensordbg.views import CannotShow, Json
from tensordbg.views.graph import GraphView
from tensordbg.views.tensor import TensorViewer


class Viewers:
    def __init__(self) -> None:
        self._viewers: dict[int, TensorViewer] = {}
        self._stops = 0

    def leave(self) -> None:
        """Call when the script goes on, or the stop moves to another node."""
        self._stops += 1
        for viewer in list(self._viewers.values()):
            viewer.release()

    def close(self, panel: int) -> None:
        self._viewers.pop(panel, None)

    def show(
        self, panel: int, values: Values, subject: str, find: Callable[[], object], settings: Json
    ) -> Json:
        viewer = self._viewers.setdefault(panel, TensorViewer())
        viewer.release()
        return _answer(lambda: viewer.show(_view_of(find, values), subject, self._stops, **settings))

    def tensor(self, panel: int, action: str, arguments: Json) -> Json:
        return _answer(lambda: getattr(self._viewers.get(panel) or TensorViewer(), action)(**arguments))


class Panels(Viewers):
    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self._prompt = prompt
        self._graph: GraphView | None = None

    def leave(self) -> None:
        super().leave()
        self._graph = None

    def graph(self, action: str, hidden: list[str], arguments: Json) -> Json:
        if not (stop := self._prompt.session.stop):
            return {"problem": "This is a Python stop, and the graph is that of a run.", "needsRun": True}
        if not self._graph or self._graph.hidden != hidden:
            self._graph = GraphView(stop, self._prompt.graph, hidden)
        return _answer(lambda: getattr(self._graph, action)(**arguments))


def _answer(work: Callable[[], Json]) -> Json:
    try:
        return work()
    except (CannotShow, CommandError) as problem:
        return {"problem": str(problem)}


def _view_of(find: Callable[[], object], values: Values) -> TensorView:
    try:
        value = find()
        if isinstance(value, Missing):
            return TensorView(Spec("", None), note=value.why)
        if values.is_tensor_type(type(value)):
            return values.view(value)
        if isinstance(value, list | tuple | int | float | complex | np.generic):
            return view_of_array(np.asarray(snapshots.map_leaves(value, values.array)))
    except Exception as error:
        raise CannotShow(describe_error(error)) from None
    raise CannotShow(f"It is a {type(value).__name__}, not a tensor.")

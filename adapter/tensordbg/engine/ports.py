"""The engine's two sides: the front end that hosts it, and the frameworks that feed it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from tensordbg.graph.node import Symbol
from tensordbg.tensors.view import Spec, TensorView

if TYPE_CHECKING:
    from tensordbg.engine.breakpoints import Breakpoint


class Host(Protocol):
    def pause(self) -> None:
        """Block this thread until the user resumes: at its node stop, or else in Python."""

    def pause_at_next_line(self) -> None:
        """Let this thread run on to the next line of the user's code."""

    def say(self, text: str) -> None:
        """Tell the user something about the debugger."""

    def log(self, text: str) -> None:
        """Print what a logpoint asked for."""

    def breakpoint_changed(self, point: "Breakpoint") -> None: ...

    def line_is_graph_code(self) -> None:
        """The line that this thread is running has just added to a graph."""

    def run_is_starting(self) -> None: ...

    def code_was_generated(self, path: str) -> None:
        """A framework will run this file in place of some of the user's code."""

    def is_user_file(self, path: str) -> bool:
        """With `justMyCode` off, libraries count too."""

    def is_project_file(self, path: str) -> bool: ...

    def is_own_file(self, path: str) -> bool:
        """Whether the file belongs to the debugger itself."""

    def spawn(self, work: Callable[[], None]) -> None:
        """Start a thread that the user never sees, and that goes on during a stop."""


@dataclass(frozen=True, slots=True)
class Compound:
    """A symbolic sparse or ragged tensor: several symbols, and how their values go together."""

    name: str
    spec: Spec
    parts: tuple[Symbol, ...]
    assemble: Callable[[Sequence[object]], object]


class Framework(Protocol):
    """What a runtime tells the engine about the script's objects. No method may change them."""

    def is_tensor_type(self, kind: type) -> bool: ...

    def view(self, tensor: object) -> TensorView: ...

    def symbol(self, tensor: object) -> Symbol | Compound | None:
        """None if the tensor is not part of a graph."""

    def is_symbolic(self, value: object) -> bool:
        """Whether computing with the value here would add to a graph."""

    def is_building(self) -> bool:
        """Whether an op called on this thread would become a node that can be stopped at."""

    def makes_nodes(self, callee: object) -> bool:
        """Whether calling this here is known to add to a graph."""

    def runs_graphs(self, value: object) -> bool: ...

    def variable(self, value: object) -> object | None:
        """What `Execution.written` holds when this variable is written. None for other values."""

    def inspecting(self) -> AbstractContextManager[object]:
        """Within this, ops compute at once, and leave no trace in a graph or on a tape."""

    def explain(self, error: BaseException) -> str | None:
        """Advice on an uncaught error of a well-known kind."""

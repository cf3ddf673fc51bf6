"""The engine's two sides: the front end that hosts it, and the frameworks that feed it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tensordbg.engine.members import UNKNOWN
from tensordbg.graph.node import Symbol
from tensordbg.graph.run import Execution, Tensor
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.view import Spec, TensorView

if TYPE_CHECKING:
    from tensordbg.engine.breakpoints import Breakpoint
    from tensordbg.engine.failures import Failure

T = TypeVar("T")


class Host(Protocol):
    # Whether the user can hold a thread for as long as they like.
    has_stops: bool

    def rank_is(self, rank: int) -> None:
        """This process has joined a distributed job."""

    def pause(self) -> None:
        """Block this thread until the user resumes: at its node stop, or else in Python."""

    def pause_at_next_line(self) -> None:
        """Let this thread run on to the next line of the user's code."""

    def say(self, text: str) -> None:
        """Tell the user something about the debugger."""

    def log(self, text: str) -> None:
        """Print what a logpoint asked for."""

    def show_task(self, number: int, title: str | None) -> None:
        """Say that slow work is under way, and how to cancel it. With no title, it is over."""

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

    def untraced(self, work: Callable[..., T], *args: object) -> T:
        """Calls our own code faster, by keeping the front end from tracing it."""

    def spawn(self, work: Callable[[], None]) -> None:
        """Start a thread that the user never sees, and that goes on during a stop."""


@dataclass(frozen=True, slots=True)
class Compound:
    """A symbolic sparse or ragged tensor: several symbols, and how their values go together."""

    name: str
    spec: Spec
    parts: tuple[Symbol, ...]
    assemble: Callable[[Sequence[object]], object]


@dataclass(frozen=True, slots=True)
class Tree:
    """A framework's container, taken apart so that its symbols can be looked up later."""

    leaves: Sequence[object]
    rebuild: Callable[[Sequence[object]], object]


@dataclass(frozen=True, slots=True)
class Model:
    """A layer, or a container of parameters, as its author thinks of it."""

    title: str
    # Each by the text that leads to it from the model, such as `.linear` or `[0]`.
    parts: Mapping[str, object]


class NoPreview(Exception):
    """Reading would change what the script reads later, or has failed. The message says which."""


@dataclass(frozen=True, slots=True)
class Stage:
    """One step of an input pipeline."""

    title: str
    # The types and shapes of its elements, if those are known without reading one.
    spec: str = ""
    # The datasets that it reads from.
    inputs: Sequence[object] = ()


@dataclass(frozen=True, slots=True)
class Preview:
    elements: Sequence[object]
    # How they may differ from what the script will get.
    remark: str = ""
    # Why there are no more, unless that is the end.
    error: str = ""


@dataclass(frozen=True, slots=True)
class Kernels:
    """Where an op enters native code."""

    # A pattern for the mangled names of functions that the framework exports.
    symbols: str
    # If those only call the kernel: its place among the virtual functions of their first argument.
    virtual: int | None = None


class Framework(ABC):
    """What a runtime tells the engine about the script's objects. No method may change them."""

    # Whether expressions compute with its own tensors, rather than with NumPy arrays of their elements.
    is_own_operand = False
    # Those that a kept value would get wrong, because they are of the script's own object.
    live_attributes: frozenset[str] = frozenset()

    @abstractmethod
    def is_tensor_type(self, kind: type) -> bool: ...

    @abstractmethod
    def view(self, tensor: Any) -> TensorView: ...

    def unwrap(self, tensor: Any) -> object:
        """The value within a wrapper that makes sense only inside its transform."""
        return tensor

    def identity(self, tensor: Any) -> Hashable:
        """Equal for the objects that stand for one value at this moment."""
        return id(tensor)

    def keep(self, tensor: Any) -> Callable[[], object] | None:
        """Gives the present value later, or None by then. Needed where a weak reference would not do."""
        return None

    def member(self, owner: object, name: str) -> object:
        """An attribute that is stored elsewhere than in the object's dict, or else `UNKNOWN`."""
        return UNKNOWN

    def symbol(self, tensor: Any) -> Symbol | Compound | None:
        """None if the tensor is not part of a graph."""
        return None

    def tree(self, value: object) -> Tree | None:
        """For a container of the framework's that holds symbolic tensors."""
        return None

    def is_model_type(self, kind: type) -> bool:
        return False

    def model(self, value: Any) -> Model:
        raise NotImplementedError

    def is_dataset_type(self, kind: type) -> bool:
        """Also true of a loader, and of an iterator over either."""
        return False

    def stage(self, dataset: Any) -> Stage:
        raise NotImplementedError

    def preview(self, dataset: Any, count: int) -> Preview:
        """Its first elements, or an iterator's next. It waits in short spells, so as to be interrupted."""
        raise NotImplementedError

    def is_symbolic(self, value: object) -> bool:
        """Whether computing with the value here would add to a graph."""
        return False

    def is_building(self) -> bool:
        """Whether an op called on this thread would become a node that can be stopped at."""
        return False

    def makes_nodes(self, used: object) -> bool:
        """Whether calling this function here, or computing with this tensor, is known to add to a graph."""
        return False

    def runs_graphs(self, value: object) -> bool:
        return False

    def variable(self, value: Any) -> object | None:
        """What `Execution.written` holds when this variable is written. None for other values."""
        return None

    def kernels(self, op: str) -> Kernels | None:
        return None

    def inspecting(self) -> AbstractContextManager[object]:
        """Within this, ops compute at once, and leave no trace in a graph, on a tape or in a generator."""
        return nullcontext()

    def record(self, tensor: Any) -> object:
        """What still gives the present value at the end of this eager run."""
        return tensor

    def like(self, tensor: Any, elements: Array) -> object:
        """A new tensor of the same kind."""
        raise NotImplementedError

    def overwrite(self, record: Tensor, elements: Array) -> bool:
        """Writes to the memory of an eager op's output, if it can."""
        return False

    def is_variables_memory(self, execution: Execution) -> bool:
        """Whether the node's output may be a variable's own memory, though it takes only a handle."""
        return False

    def may_share_memory(self, tensor: Any, other: Any) -> bool:
        ours, theirs = (
            self.view(each).elements if self.is_tensor_type(type(each)) else each for each in (tensor, other)
        )
        return (
            isinstance(ours, np.ndarray)
            and isinstance(theirs, np.ndarray)
            and np.may_share_memory(ours, theirs)
        )

    def post_mortem(self, error: BaseException) -> "Failure | None":
        """For an error that no hook saw: the op that raised it, if one did."""
        return None

    def explain(self, error: BaseException) -> str | None:
        """Advice on an uncaught error of a well-known kind."""
        return None

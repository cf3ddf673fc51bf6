"""All that the commands know of the debugger."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from tensordbg.commands.output import Line
from tensordbg.engine.breakpoints import Breakpoint
from tensordbg.engine.expressions import Context
from tensordbg.engine.health.monitor import Health
from tensordbg.engine.orders import Order, Pattern, Upcoming
from tensordbg.engine.ports import Preview
from tensordbg.engine.stepping import Motion
from tensordbg.engine.stop import Stop
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Tensor
from tensordbg.graph.site import Span
from tensordbg.recordings.player import Player

Move = Motion | Literal["exit"]


class StackEntry(NamedTuple):
    title: str
    span: Span | None
    context: Context


class Session(Protocol):
    # Of a recording that has been opened.
    player: Player | None

    @property
    def state_folder(self) -> Path: ...

    @property
    def stop(self) -> Stop | None:
        """None where no run is at hand: before one, or in Python."""

    @property
    def upcoming(self) -> Upcoming | None: ...

    @property
    def next_run(self) -> int:
        """The number of the run that will be the next to end."""

    @property
    def filter_names(self) -> Collection[str]: ...

    @property
    def values(self) -> Values: ...

    @property
    def health(self) -> Health: ...

    def pin(self, text: str, context: Context) -> str:
        """Returns the name of its plot."""

    def preview(self, dataset: object, count: int) -> Preview: ...

    def stack(self) -> list[StackEntry]: ...

    def passing(
        self, name: str, exempt: Pattern, tensors: Sequence[tuple[Execution, Tensor]]
    ) -> list[tuple[Execution, Tensor]]: ...

    def node_names(self) -> Collection[str]:
        """Of all the nodes that are known so far."""

    def set_breakpoints(self, points: Sequence[Breakpoint]) -> None: ...

    def give(self, order: Order) -> None:
        """For when the script goes on."""

    def inject(self, tensor: Tensor, value: object) -> Tensor: ...

    def save(self, stop: Stop, folder: str) -> Path: ...


class Reply(NamedTuple):
    lines: list[Line]
    # What the front end is to do next.
    motion: Move | None = None
    has_failed: bool = False

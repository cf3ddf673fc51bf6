"""What lasts from one command to the next."""

from tensordbg.commands import settings
from tensordbg.commands.graph import RunGraph
from tensordbg.commands.layout import Printout
from tensordbg.commands.session import Move, Session, StackEntry
from tensordbg.commands.syntax import CommandError
from tensordbg.engine.breakpoints import Breakpoint
from tensordbg.engine.stop import Stop


class Prompt:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.width = 100
        # The index of the selected frame.
        self.level = 0
        self.printout: Printout | None = None
        self.breakpoints: dict[int, Breakpoint] = {}
        self.breakpoint_count = 0
        # Set by a command that moves on.
        self.motion: Move | None = None
        self._graph: RunGraph | None = None

    @property
    def settings(self) -> dict[str, int]:
        return settings.read(self.session.state_folder)

    @property
    def stop(self) -> Stop:
        if stop := self.session.stop:
            return stop
        raise CommandError(
            "No run is at hand. `run` executes one and keeps its tensors, and `step` stops at its next node."
        )

    @property
    def graph(self) -> RunGraph:
        if not self._graph or self._graph.cursor is not self.stop.cursor:
            self._graph = RunGraph(self.stop)
        return self._graph

    @property
    def frame(self) -> StackEntry:
        if stack := self.session.stack():
            return stack[min(self.level, len(stack) - 1)]
        raise CommandError("No code of yours is running here.")

    def leave(self) -> None:
        """Call when the script goes on, so that the run's tensors can go."""
        self._graph = self.printout = None
        self.level = 0
        self.session.health.refresh()

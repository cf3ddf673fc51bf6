"""The session of a script that is running, or of a recording that is played as one.

Its methods are for the stopped thread.
"""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from types import FrameType

from tensordbg.commands.session import StackEntry
from tensordbg.engine import datasets, injection
from tensordbg.engine.breakpoints import Breakpoint
from tensordbg.engine.engine import Engine
from tensordbg.engine.expressions import Context
from tensordbg.engine.health.monitor import Health
from tensordbg.engine.names import Names
from tensordbg.engine.orders import BUILT_IN_FILTER, Order, Pattern, Upcoming
from tensordbg.engine.ports import Preview
from tensordbg.engine.stop import Frame, Stop
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Tensor
from tensordbg.recordings.player import Player


class LiveSession:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # What the user has assigned in node frames.
        self.scratch: dict[str, object] = {}
        self.player: Player | None = None

    @property
    def state_folder(self) -> Path:
        return self._engine.state_folder

    @property
    def stop(self) -> Stop | None:
        return self._engine.thread.stop

    @property
    def upcoming(self) -> Upcoming | None:
        return self._engine.orders.thread.upcoming

    @property
    def next_run(self) -> int:
        stop = self.stop
        is_compiled = stop and not stop.order and stop.watch is not self._engine.thread.eager
        return self._engine.last_run + (not is_compiled)

    @property
    def filter_names(self) -> Collection[str]:
        return {BUILT_IN_FILTER, *self._engine.orders.filters}

    @property
    def values(self) -> Values:
        return Values(self._engine.frameworks, self.stop.viewpoint if self.stop else None)

    @property
    def health(self) -> Health:
        return self._engine.health

    def pin(self, text: str, context: Context) -> str:
        name = self.health.pins.add(text, context)
        if self.player:
            self.player.plot(name)
        return name

    def preview(self, dataset: object, count: int) -> Preview:
        return datasets.preview(self._engine, dataset, count)

    def python_frames(self) -> Sequence[FrameType]:
        return self.stop.live if self.stop else self._engine.user_frames()

    def context(self, frame: Frame | FrameType) -> Context:
        stop, frameworks = self.stop, self._engine.frameworks
        if stop is None:
            return Context(frameworks, Names(None, [frame] if isinstance(frame, FrameType) else []))
        if isinstance(frame, Frame):
            return dataclasses.replace(stop.context(frame), scratch=self.scratch)
        return Context(frameworks, Names(stop.viewpoint, [frame]), stop.viewpoint, stop.watch.nodes)

    def stack(self) -> list[StackEntry]:
        entries = [
            StackEntry(each.name, each.span, self.context(each))
            for each in (self.stop.frames() if self.stop else ())
        ]
        for frame in self.python_frames():
            place = self._engine.positions.of(frame).place
            entries.append(StackEntry(place.function, place.span, self.context(frame)))
        return entries

    def passing(
        self, name: str, exempt: Pattern, tensors: Sequence[tuple[Execution, Tensor]]
    ) -> list[tuple[Execution, Tensor]]:
        return list(self._engine.orders.passing(name, exempt, tensors))

    def node_names(self) -> Collection[str]:
        return self._engine.armed.node_names

    def set_breakpoints(self, points: Sequence[Breakpoint]) -> None:
        self._engine.armed.replace("commands", points)

    def give(self, order: Order) -> None:
        stop = self.stop
        self._engine.orders.give(
            order, (None if stop.order else stop.watch) if stop else self._engine.thread.eager
        )

    def inject(self, tensor: Tensor, value: object) -> Tensor:
        assert self.stop
        return injection.inject(self.stop, tensor, value)

    def save(self, stop: Stop, folder: str) -> Path:
        return self._engine.recorder.save(stop, folder)

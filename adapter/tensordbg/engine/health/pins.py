"""The tensors whose values the user wants plotted over the runs."""

import ast
import functools
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from tensordbg.engine import syntax
from tensordbg.engine.assignments import certain_source
from tensordbg.engine.breakpoints import Breakpoint, LineBreakpoint, NameBreakpoint
from tensordbg.engine.expressions import Context
from tensordbg.engine.health.figures import spread_of
from tensordbg.engine.health.history import Sample
from tensordbg.engine.names import Names
from tensordbg.engine.triggers import describe_error
from tensordbg.engine.values import NoValue, Values
from tensordbg.graph.run import Tensor
from tensordbg.tensors.device import Elements

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine
    from tensordbg.engine.health.monitor import Health

MOST_PINS = 20


class Pins:
    """A node's output is seen as a logpoint sees it. Any other expression is evaluated between runs."""

    def __init__(self, engine: "Engine", health: "Health") -> None:
        self._engine = engine
        self._health = health
        # By name. For an expression, the function in which it was pinned.
        self.all: dict[str, Breakpoint | CodeType] = {}
        # A recording has all its values already.
        self.are_live = True

    def add(self, text: str, context: Context) -> str:
        """Returns its name. Raises what evaluating it raises."""
        if len(self.all) >= MOST_PINS:
            raise NoValue(f"at most {MOST_PINS} tensors can be pinned")
        value, live = context.evaluate(text), context.names.live
        if node := _node_output(value, context):
            name = "{}:{}".format(*node)
            see = functools.partial(
                self._see, name, lambda hit: hit.subject and hit.subject.execution.outputs[node[1]]
            )
            pin: Breakpoint | CodeType = NameBreakpoint(
                id=0, pattern=name, log_message=name, sink=see, matched=True
            )
            if isinstance(value, Tensor) and value.is_kept and self.are_live:
                self._see(name, lambda _: value, context)
        elif syntax.parse(text).tensors or syntax.parse(text).words or context.names.moment or not live:
            raise NoValue(
                "in a node frame, only a node's output can be pinned. Select a Python frame for the rest"
            )
        else:
            spread_of(elements_of(value, context.values))
            name, pin = text, self._on_its_line(text, value, live[0]) or live[0].f_code
        self.all = self.all | {name: pin}
        self.arm()
        return name

    def remove(self, name: str) -> None:
        self.all = {each: pin for each, pin in self.all.items() if each != name}
        self._health.history.curves.pop(name, None)
        self.arm()

    def arm(self) -> None:
        points = [
            each
            for each in self.all.values()
            if isinstance(each, Breakpoint) and self._health.is_on and self.are_live
        ]
        self._engine.armed.replace("pins", points)

    def evaluate(self, run: int) -> None:
        expressions = [(text, code) for text, code in self.all.items() if isinstance(code, CodeType)]
        frames = self._engine.user_frames() if expressions and run else []
        for text, code in expressions if frames else ():
            frame = next((each for each in frames if each.f_code is code), None)
            if frame is None:
                self._health.cannot_measure(f"{text} has no value while {code.co_name} is not running.")
            else:
                context = Context(self._engine.frameworks, Names(None, [frame]))
                self._see(text, functools.partial(Context.evaluate, text=text), context, run)

    def _on_its_line(self, text: str, value: object, frame: FrameType) -> Breakpoint | None:
        """A function's own tensor is gone by the end of the run."""
        statement = self._engine.positions.of(frame).statement
        is_tensor = self._engine.frameworks.of_type(type(value)) is not None
        source = (
            certain_source(text, statement) if statement and statement.scope.parent and is_tensor else None
        )
        if not source or not isinstance(source.node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            return None
        see = functools.partial(self._see, text, functools.partial(Context.evaluate, text=text))
        span = source.span
        return LineBreakpoint(
            id=0, path=span.file, line=span.line, is_typed=True, log_message=text, sink=see, matched=True
        )

    def _see(self, name: str, find: Callable[[Context], object], context: Context, run: int = 0) -> None:
        def see() -> None:
            try:
                spread = spread_of(elements_of(find(context), context.values))
            except Exception as error:
                return self._health.cannot_measure(f"{name} could not be read: {describe_error(error)}")
            number = context.subject.run.number if context.subject else run
            return self._health.add(Sample(number, curves={name: spread}))

        self._health.measure(see)


def _node_output(value: object, context: Context) -> tuple[str, int] | None:
    """The node's name and the slot, if the value is a node's output."""
    if not isinstance(value, Tensor):
        return None
    maker = value.producer
    slot = (
        next((n for n, each in enumerate(maker.outputs) if each.name == value.name), None) if maker else None
    )
    if maker and slot is not None and maker.node.source != "argument":
        return maker.node.name, slot
    name, _, number = value.name.rpartition(":")
    return (
        (name, int(number)) if number.isdecimal() and any(n.name == name for n in context.nodes()) else None
    )


def elements_of(value: object, values: Values) -> "Elements":
    view = values.view_of_any(value)
    if view.elements is None:
        raise NoValue(f"it is {view.note}")
    return view.elements

"""What a runtime tells the engine while a graph is being built."""

import dataclasses
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING

from tensordbg.engine.stepping import mark_line_ends
from tensordbg.graph.node import Node, Origin, Program
from tensordbg.graph.site import NodeKey, Place, Role

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine


class Building:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def note_node(self, key: NodeKey, op: str) -> Origin:
        """Call when a node has been added to a graph."""
        engine = self._engine
        stack = tuple(engine.origins.capture().stack)
        engine.armed.note_node(key[1], op)
        self.note_graph_code(stack, [key])
        return Origin(
            key, op, stack, engine.thread.pass_, engine.thread.forward, replica=engine.thread.replica
        )

    def note_graph_code(self, stack: Sequence[Place], made: Sequence[NodeKey]) -> None:
        """The statements at these places have just added to a graph."""
        engine = self._engine
        for place in stack:
            if place.moment:
                if not place.moment.made:
                    engine.lines.learn(place.moment.statement, made_nodes=True)
                place.moment.made |= dict.fromkeys(made)
        if any(place.role is Role.USER for place in stack):
            engine.host.line_is_graph_code()

    def note_unobservable_node(
        self, name: str, op: str, where: str, stack: tuple[Place, ...] | None = None
    ) -> None:
        """For a node that will run where we cannot stop. By default it is being created now."""
        engine = self._engine
        if not engine.armed.all:
            return
        node = Node(Origin((-1, name), op, tuple(engine.origins.capture().stack) if stack is None else stack))
        on_lines = [point for point in engine.armed.by_line if point.place_in(node.origin.stack)]
        for point in [*on_lines, *(point for point in engine.armed.by_name if point.matches(node))]:
            engine.say_once(f"The breakpoint {point} cannot stop at nodes that run in {where}.")

    def note_declaration(self, frame: FrameType) -> Place:
        """Call when a line of the user's sets up a layer whose nodes will be made later."""
        engine = self._engine
        # A place of its own, by which each layer that a loop sets up is told from the next.
        place = dataclasses.replace(engine.positions.of(frame).place)
        engine.host.line_is_graph_code()
        for point in engine.armed.by_line:
            point.declares_layer |= point.was_passed_over and point.covers(place)
        engine.rearm()
        return place

    def program(self, name: str, bodies: Sequence[tuple[str, list[Node]]]) -> Program:
        """From each function's name and nodes."""
        engine = self._engine
        for title, nodes in bodies:
            engine.listings.add(title, nodes)
            mark_line_ends(nodes)
            for node in nodes:
                engine.armed.note_node(node.name, node.op)
        engine.armed.review_names()
        return Program(name, [nodes for _, nodes in bodies])

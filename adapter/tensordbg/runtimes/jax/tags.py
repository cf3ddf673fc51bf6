"""What we add to an equation's name stack, which JAX carries through every transformation.

A tag prints as nothing, so what JAX compiles is the same with it and without.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from jax._src import source_info_util

from tensordbg.graph.node import Origin, Pass
from tensordbg.graph.site import NodeKey, Place, Role


class Tag:
    name = ""

    def wrap(self, names: list[str]) -> None:
        """JAX asks each entry to add its text."""


@dataclass(eq=False)
class Call(Tag):
    """One primitive that the script or a library has called, and all that JAX makes of it."""

    primitive: Any
    op: str
    stack: tuple[Place, ...] = ()
    # The module path, or else the function.
    scope: str = ""
    pass_: Pass = "forward"
    # The calls that were under way, such as that of the `custom_vjp` whose function this is in.
    around: tuple["Call", ...] = ()
    # Its forward node, once there is one.
    origin: Origin | None = None
    # Of a jitted function that has not been transformed: how many results it has.
    result_count: int | None = None
    # Under `grad`: the variable of its result's tangent, and the gradients that were found for that.
    tangent: object = None
    gradients: list[object] = field(default_factory=list)

    @property
    def forward(self) -> tuple["Call", ...]:
        """In a custom derivative, the path to the call that it is the derivative of."""
        return self.around[-1].forward or self.around if self.around and self.pass_ == "backward" else ()


@dataclass(eq=False)
class Backward(Tag):
    """What follows is transposed."""

    # Of the call that asked for the gradient.
    stack: tuple[Place, ...] = ()


def calls_in(names: Any) -> tuple[Call, ...]:
    """Outermost first. There are several when one jaxpr has been inlined into another."""
    return tuple(dict.fromkeys(each for each in names.stack if type(each) is Call))


def stack_of(calls: tuple[Call, ...]) -> tuple[Place, ...]:
    return tuple(place for call in reversed(calls) for place in call.stack if place.role is not Role.OUTSIDE)


def without_hoisted(stack: tuple[Place, ...], is_elsewhere: Callable[[NodeKey], bool]) -> tuple[Place, ...]:
    """JAX moves what does not change out of a loop. A line stops where its result is, not at such a piece."""

    def checked(place: Place) -> Place:
        result = next(reversed(place.moment.made), None) if place.moment else None
        return replace(place, role=Role.OUTSIDE) if result and is_elsewhere(result) else place

    return tuple(map(checked, stack))


def backward_in(names: Any) -> Backward | None:
    return next((each for each in names.stack if type(each) is Backward), None)


def scopes_in(names: Any) -> list[str]:
    """From `jax.named_scope`, with which Flax's Linen names its modules."""
    scopes = (each.name for each in names.stack if type(each) is source_info_util.Scope)
    return [name for name in scopes if name != "rematted_computation"]


def has_transform(names: Any, name: str) -> bool:
    return any(type(each) is source_info_util.Transform and each.name == name for each in names.stack)


def tagged(tag: Tag) -> Any:
    """A context in which new equations have the tag. A call takes the place of the calls around it."""
    entries = source_info_util.current_name_stack().stack
    if type(tag) is Call:
        # The length has to stay: JAX cuts name stacks at lengths that it has noted.
        entries = tuple(Tag() if type(each) is Call else each for each in entries)
    return source_info_util.set_name_stack(source_info_util.NameStack((*entries, tag)))

"""Facts about primitives and equations."""

from collections.abc import Iterator
from typing import Any

from jax._src import core

from tensordbg.tensors.view import Spec

# Each has one jaxpr, which it calls with all of its inputs.
CALLS = frozenset(
    {"jit", "closed_call", "call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call"}
)
# They return nothing, so a run that is only shown can leave them out.
DEBUG_EFFECTS = frozenset({"debug_print", "debug_callback"})
WRITES = frozenset({"swap", "addupdate"})
_PREPARATIONS = frozenset({"convert_element_type", "broadcast_in_dim", "pvary"})


def spec_of(aval: Any) -> Spec:
    shape = getattr(aval, "shape", None)
    known = None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)
    return Spec(str(getattr(aval, "dtype", "token")), known)


def spec_of_value(value: Any) -> Spec:
    return spec_of(core.typeof(value))


def variable_of(value: object) -> object | None:
    """JAX's only variables are its references."""
    return ("jax", id(value._refs)) if type(value) is core.Ref else None  # type: ignore[attr-defined]


def inner_jaxprs(params: dict[str, Any]) -> list[Any]:
    """Closed or not, in the order of their parameters' names."""
    values = (each for _, v in sorted(params.items()) for each in (v if isinstance(v, tuple) else [v]))
    return [each for each in values if hasattr(each, "eqns")]


def all_equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation.params):
            yield from all_equations(inner)


def calls_back(equation: Any) -> bool:
    """A callback that promises to be pure may still print or count."""
    inner = (each for jaxpr in inner_jaxprs(equation.params) for each in all_equations(jaxpr))
    return any(each.primitive.name == "pure_callback" for each in (equation, *inner))


def is_repeatable(equation: Any) -> bool:
    return not (equation.effects or calls_back(equation) or any(equation.params.get("donated_invars", ())))


def bind(equation: Any, *values: Any) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def is_inlined(params: dict[str, Any]) -> bool:
    """While JAX traces. In later releases the parameter is one of several policies, all of which are true."""
    policy = params.get("inline")
    return policy is True or getattr(policy, "name", "") == "JAX_EARLY"


def op_name(primitive: Any, params: dict[str, Any]) -> str:
    """A function such as `jnp.where` is one node, and goes by its own name."""
    inner = inner_jaxprs(params) if primitive.name in CALLS else []
    if primitive.name in CALLS and "subfuns" in params:
        return str(params["subfuns"][0].debug_info.func_name).strip("_<>")
    if not inner:
        return str(primitive.name)
    *preparations, last = [each.primitive.name for each in inner[0].eqns] or [""]
    # As `jnp.multiply` is `mul` in compiled code, where it is inlined.
    if last and is_inlined(params) and _PREPARATIONS.issuperset(preparations):
        return str(last)
    return str(params.get("name") or getattr(inner[0], "jaxpr", inner[0]).debug_info.func_name).strip("_<>")


def attributes(params: dict[str, Any]) -> dict[str, object]:
    shown = {
        name: value for name, value in params.items() if not (callable(value) or inner_jaxprs({name: value}))
    }
    return {
        name: value if isinstance(value, int | float | None) else str(value) for name, value in shown.items()
    }

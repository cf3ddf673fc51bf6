"""The first node at which two recordings differ."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tensordbg.engine.breakpoints import NameBreakpoint
from tensordbg.graph.run import Execution, Tensor
from tensordbg.recordings.alignment import Alignment
from tensordbg.recordings.contents import Contents, Entry, Stored
from tensordbg.tensors.difference import Tolerance, difference
from tensordbg.tensors.lazy import np
from tensordbg.tensors.text import counted, element_text
from tensordbg.tensors.view import TensorView


@dataclass(frozen=True, slots=True)
class Divergence:
    # If only one graph has it, that one's.
    node: str
    runs: tuple[int, int]
    executions: tuple[Execution, Execution]
    tensor: str
    how: str
    # Those of its inputs that no node made, and that differ already.
    inputs: Sequence[str]


@dataclass(slots=True)
class Comparison:
    tensors: int = 0
    runs: set[int] = field(default_factory=set)
    # Pairs of which one or both have no value.
    without_value: int = 0
    first: Divergence | None = None
    # For each side, the nodes by name and the runs that the other lacks.
    lone_nodes: tuple[dict[str, Execution], ...] = field(default_factory=lambda: ({}, {}))
    lone_runs: tuple[set[int], ...] = field(default_factory=lambda: (set(), set()))


def compare(
    a: Contents,
    b: Contents,
    tolerance: Tolerance,
    ignored: Sequence[str],
    runs: tuple[int, int] | None,
    on_progress: Callable[[int, int], None],
) -> Comparison:
    """It ends with the first difference. Progress is in runs: those that are done, of all."""
    pairs, comparison = [(a.entry(runs[0]), b.entry(runs[1]))] if runs else _paired(a, b), Comparison()
    globs = [NameBreakpoint(id=0, pattern=each) for each in ignored]
    for side, contents in enumerate(() if runs else (a, b)):
        taken, other = {pair[side] for pair in pairs}, (b, a)[side]
        for entry in (each for each in _whole(contents) if each not in taken):
            comparison.lone_runs[side].add(entry.number)
            # Such as the ops that follow the last step. A run that both scripts made was only not chosen.
            if entry.number > max(other.health, default=math.inf):
                comparison.lone_nodes[side].update(_by_name(entry.load().run.executions))
    for done, (ours, theirs) in enumerate(pairs):
        on_progress(done, len(pairs))
        loaded = [each.load().run for each in (ours, theirs)]
        alignment = Alignment(*loaded)
        comparison.runs.add(ours.number)
        for known, run in zip(comparison.lone_nodes, loaded, strict=True):
            known |= _by_name(filter(alignment.lone.__contains__, run.executions))
        for first, second, x, y in alignment.tensors():
            if any(glob.matches(each.node) for glob in globs for each in (first, second)):
                continue
            how = _how(x, y, tolerance)
            comparison.tensors += how is not None
            comparison.without_value += how is None
            if how:
                given = (
                    zip(first.inputs, second.inputs, strict=False) if first.node.op == second.node.op else ()
                )
                inputs = [
                    i.name for i, j in given if not (i.producer or j.producer) and _how(i, j, tolerance)
                ]
                is_added = second in alignment.lone and first not in alignment.lone
                node, tensor = (second.node, y) if is_added else (first.node, x)
                numbers = (ours.number, theirs.number)
                comparison.first = Divergence(node.name, numbers, (first, second), tensor.name, how, inputs)
                return comparison
    return comparison


def _by_name(executions: Iterable[Execution]) -> dict[str, Execution]:
    return {each.node.name: each for each in executions}


def _whole(contents: Contents) -> list[Entry]:
    """The nodes on a finding's path have no repeat numbers, so they could be taken for others."""
    return [each for each in contents.with_values() if each.holds != "path"]


def _paired(a: Contents, b: Contents) -> list[tuple[Entry, Entry]]:
    def keyed(entries: list[Entry]) -> dict[tuple[object, ...], Entry]:
        seen, found = Counter[tuple[int, bool]](), {}
        # From the end, since eager ops that come before a compiled call have its number.
        for entry in reversed(entries):
            seen[kind := (entry.number, entry.holds == "logged")] += 1
            found[*kind, seen[kind]] = entry
        return dict(reversed(found.items()))

    ours, theirs = keyed(_whole(a)), keyed(_whole(b))
    pairs = [(entry, theirs[key]) for key, entry in ours.items() if key in theirs]
    is_one_each = len(ours) == len(theirs) == 1
    return pairs or list(zip(ours.values(), theirs.values(), strict=True) if is_one_each else ())


def _how(x: Tensor, y: Tensor, tolerance: Tolerance) -> str | None:
    """Empty if they agree, and None if one has no elements."""
    if not (isinstance(x.value, Stored) and isinstance(y.value, Stored)):
        return None
    a, b = x.value.read(), y.value.read()
    return None if a.elements is None or b.elements is None else _between(a, b, tolerance)


def _between(a: TensorView, b: TensorView, tolerance: Tolerance) -> str:
    if a.spec.shape != b.spec.shape or a.parts.keys() != b.parts.keys():
        return f"is {a.spec} {a.note}".rstrip() + f" against {b.spec} {b.note}".rstrip()
    for name, part in a.parts.items():
        if how := _how(Tensor(name, a.spec, part), Tensor(name, b.spec, b.parts[name]), tolerance):
            return f"{how}, in its {name}"
    x, y = np.asarray(a.elements), np.asarray(b.elements)
    if a.parts or not (found := difference(x, y, tolerance)):
        return ""
    size = f" by up to {found.largest:.3g}" if np.isfinite(found.largest) else ""
    where = f" at {list(found.index_)}" if x.ndim else ""
    values = " against ".join(element_text(each[found.index_]) for each in (x, y))
    hint = ". If that is rounding, pass --atol" if 0 < found.largest < 1e-6 else ""
    return f"differs in {found.count_:,} of {counted(x.size, 'element')}{size}: {values}{where}{hint}"

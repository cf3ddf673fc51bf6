"""Pairs the nodes of two runs whose graphs need not be the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from tensordbg.engine.sources import own_line
from tensordbg.engine.texts import line_of
from tensordbg.graph.run import Execution, Run, Tensor

# They only hand on a weight or a constant.
_STORED = frozenset({"Const", "ReadVariableOp", "VariableV2", "VarHandleOp", "Identity"})


class Alignment:
    def __init__(self, a: Run, b: Run) -> None:
        self._a, self._b = list(a.executions), list(b.executions)
        self._results = (
            list(zip(a.results, b.results, strict=True)) if len(a.results) == len(b.results) else []
        )
        # In both directions.
        self._partners: dict[Execution, Execution] = {}
        # Where one graph has been rewritten: the two tensors that the same node takes.
        self._seams: dict[Execution, tuple[Tensor, Tensor]] = {}
        self._folded: set[Execution] = set()
        # Those that the other graph lacks, though their values may have a counterpart.
        self.lone: set[Execution] = set()
        if Counter(map(_name, self._a)) == Counter(map(_name, self._b)):
            self._pair_by(_name)
            return
        self._pair_by(_text_and_types, lets_loops_differ=True)
        for key in (_stem_and_text, _stem, _op_and_text):
            self._pair_by(key)
        self.lone = {each for each in (*self._a, *self._b) if each not in self._partners}
        self._follow_edges()
        for executions in (self._a, self._b):
            self._find_folded(executions)

    def tensors(self) -> Iterator[tuple[Execution, Execution, Tensor, Tensor]]:
        """Those that should be equal, in the first run's order."""
        seen = set()
        for ours in self._a:
            theirs = self._partners.get(ours)
            if theirs and ours not in self._folded and theirs not in self._folded:
                for pair in [self._seams[ours]] if ours in self._seams else _outputs(ours, theirs):
                    seen.add(pair)
                    yield ours, theirs, *pair
        for a, b in self._results:
            if (a, b) not in seen and a.producer and b.producer:
                yield a.producer, b.producer, a, b

    def _pair_by(self, key: Callable[[Execution], Hashable], lets_loops_differ: bool = False) -> None:
        """Of forward nodes, the first go together. Those of the other passes come in no telling order."""
        groups: dict[Hashable, tuple[list[Execution], list[Execution]]] = defaultdict(lambda: ([], []))
        for side, executions in enumerate((self._a, self._b)):
            for execution in (each for each in executions if each not in self._partners):
                groups[key(execution)][side].append(execution)
        for name, (ours, theirs) in groups.items():
            may_differ = lets_loops_differ and all(each.node.origin.pass_ == "forward" for each in ours)
            if name is not None and (len(ours) == len(theirs) or may_differ):
                for a, b in zip(ours, theirs, strict=False):
                    self._partners |= {a: b, b: a}

    def _follow_edges(self) -> None:
        """What two paired nodes take stands for the same, whoever made it. So does what two runs end with."""
        ends = (self._a[-1], self._b[-1])
        is_inference = all(each.node.origin.pass_ == "forward" for each in (*self._a, *self._b))
        for a, b in self._results or (_outputs(*ends)[:1] if is_inference else ()):
            self._join(a, b)
        for ours in reversed(self._a):
            theirs = self._partners.get(ours)
            if theirs and ours.node.op == theirs.node.op and len(ours.inputs) == len(theirs.inputs):
                for a, b in zip(ours.inputs, theirs.inputs, strict=True):
                    self._join(a, b)

    def _join(self, a: Tensor, b: Tensor) -> None:
        ours, theirs, partners = a.producer, b.producer, self._partners
        if not (ours and theirs) or a.spec != b.spec or (ours in partners and theirs in partners):
            return
        for lone, taken in ((ours, theirs), (theirs, ours)):
            if taken in partners:
                if not self._is_reached(partners[taken], lone):
                    return
                self._seams.pop(partners[taken], None)
                del partners[partners[taken]]
        partners |= {ours: theirs, theirs: ours}
        self._seams[ours] = (a, b)
        if ours.node.op == theirs.node.op and {ours, theirs} <= self.lone:
            # Only its name has changed.
            self.lone -= {ours, theirs}

    def _is_reached(self, wanted: Execution, start: Execution) -> bool:
        """Backwards, through nodes that only this graph has."""
        waiting, seen = [start], {start}
        while waiting:
            makers = {each.producer for each in waiting.pop().inputs if each.producer} - seen
            if wanted in makers:
                return True
            waiting += [each for each in makers if each not in self._partners]
            seen |= makers
        return False

    def _find_folded(self, executions: Sequence[Execution]) -> None:
        """Weights that only a rewritten part uses may differ. If that matters, it shows at the part's end."""
        stored, users = set[Execution](), defaultdict[Execution, list[Execution]](list)
        for execution in executions:
            makers = [each.producer for each in execution.inputs if each.producer]
            if (execution.node.op in _STORED or execution.node.source) and stored.issuperset(makers):
                stored.add(execution)
            for maker in makers:
                users[maker].append(execution)
        for execution in filter(stored.__contains__, reversed(executions)):
            if users[execution] and all(
                u in self._folded or u not in self._partners for u in users[execution]
            ):
                self._folded.add(execution)


def _outputs(a: Execution, b: Execution) -> list[tuple[Tensor, Tensor]]:
    """A derivative leaves out the gradients that nobody needs, so then only their types tell them apart."""
    if len(a.outputs) == len(b.outputs):
        return list(zip(a.outputs, b.outputs, strict=True))
    ours, theirs = ([each.spec for each in execution.outputs] for execution in (a, b))
    unique = (each for each in a.outputs if ours.count(each.spec) == theirs.count(each.spec) == 1)
    return [(each, b.outputs[theirs.index(each.spec)]) for each in unique]


def _name(execution: Execution) -> Hashable:
    return execution.node.name, execution.node.op


def _text(execution: Execution) -> str:
    site = execution.node.site
    return line_of(site.span.file, own_line(site.span)).strip() if site else ""


def _stem(execution: Execution) -> Hashable:
    """A node that is added or taken away changes the repeat numbers of those after it."""
    return re.sub(r"_\d+(?=/|_grad|$)", "", execution.node.name), execution.node.op


def _stem_and_text(execution: Execution) -> Hashable:
    return (_stem(execution), text) if (text := _text(execution)) else _name(execution)


def _text_and_types(execution: Execution) -> Hashable:
    return _stem_and_text(execution), *(each.spec for each in execution.outputs)


def _op_and_text(execution: Execution) -> Hashable:
    return (execution.node.op, execution.node.origin.pass_, text) if (text := _text(execution)) else None

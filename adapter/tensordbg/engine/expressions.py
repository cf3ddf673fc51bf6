"""Evaluating the user's expressions over this run's values."""

import ast
import builtins
import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensordbg.engine import snapshots, syntax
from tensordbg.engine.armed import near_names
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.names import Names
from tensordbg.engine.values import NoValue, Values
from tensordbg.engine.words import node_word
from tensordbg.graph.node import Node, Symbol
from tensordbg.graph.run import Tensor
from tensordbg.tensors.lazy import np
from tensordbg.tensors.view import Spec


@dataclass(frozen=True, slots=True)
class Context:
    """Where an expression is evaluated."""

    frameworks: Frameworks
    names: Names
    # The node that the node words and backticks are seen from. None at a Python stop.
    subject: Viewpoint | None = None
    nodes: Callable[[], Sequence[Node]] = tuple
    # In function and data breakpoints, whose nodes may come from anywhere in the script.
    words_win: bool = False
    # What the user has assigned in the console.
    scratch: dict[str, object] = field(default_factory=dict)
    # As in tfdbg, a name in backticks is a NumPy array whatever the framework.
    names_are_arrays: bool = False

    @property
    def values(self) -> Values:
        return Values(self.frameworks, self.names.viewpoint)

    def evaluate(self, text: str) -> object:
        """A name alone gives a `Tensor`, which knows its producer; computing gives arrays."""
        code = syntax.parse(text)
        namespace = self._namespace(code)
        with self.frameworks.inspecting():
            return snapshots.map_leaves(eval(code.compiled, namespace), self.values.resolve)

    def compute(self, text: str) -> object:
        result = self.evaluate(text)
        with self.frameworks.inspecting():
            return snapshots.map_leaves(result, self.values.operand)

    def execute(self, text: str) -> dict[str, object]:
        """Runs statements, and returns the names that they assigned."""
        code = syntax.parse(text, "exec")
        namespace = self._namespace(code)
        for part in ast.walk(code.tree):
            # `x += 1` reads its target, which the rewriting leaves alone.
            if isinstance(part, ast.AugAssign) and (name := getattr(part.target, "id", "")) in namespace:
                namespace[name] = self.values.operand(namespace[name])
        before = dict(namespace)
        with self.frameworks.inspecting():
            exec(code.compiled, namespace)
        for deleted in before.keys() - namespace.keys():
            self.scratch.pop(deleted, None)
        return {k: v for k, v in namespace.items() if k not in before or before[k] is not v}

    def _namespace(self, code: syntax.Code) -> dict[str, Any]:
        values = self.values
        namespace: dict[str, Any] = {
            "__builtins__": builtins,
            syntax.VALUE: lambda value: snapshots.map_leaves(value, values.operand),
            syntax.OPERAND: values.operand,
            syntax.ARRAY: lambda value: snapshots.map_leaves(value, values.array),
            syntax.ATTRIBUTE: self._attribute,
            syntax.MEMBER: self._member,
        }
        for name in code.names:
            try:
                if name in code.tensors:
                    namespace[name] = self._tensor_named(code.tensors[name])
                elif name in code.words:
                    namespace[name] = self._word(code.words[name])
                else:
                    namespace[name] = self._lookup(name)
            except KeyError:
                continue
        return namespace

    def _lookup(self, name: str) -> object:
        is_word = name in syntax.NODE_WORDS and self.subject is not None
        if name in self.scratch:
            return self.scratch[name]
        try:
            return self._word(name) if is_word and self.words_win else self.names.lookup(name)
        except KeyError:
            if is_word:
                return self._word(name)
            if name == "np":
                return __import__("numpy")
            raise

    def _member(self, path: str, as_it_is_now: Callable[[], object]) -> object:
        with contextlib.suppress(KeyError):
            return self.names.member(path)
        return as_it_is_now()

    def _word(self, word: str) -> object:
        if self.subject is None:
            raise NoValue(f"${word} needs a node, and this is a Python stop")
        return node_word(word, self.subject.run, self.subject.execution)

    def _tensor_named(self, text: str) -> Tensor:
        if self.subject is None:
            raise NoValue(f"`{text}` has a value only at a node stop, and this is a Python stop")
        named = re.fullmatch(r"(.*):(\d+)", text)
        name, slot = (named[1], int(named[2])) if named else (text, 0)
        nodes = {node.key: node for node in self.nodes() if node.name == name}
        if not nodes:
            known = [node.name for node in self.nodes()]
            raise NameError(f"This run has no node named {name!r}.{near_names(name, known)}")
        # Each function has its own names; those of the functions that we are in come first.
        execution = self.subject.execution
        callers = (each.caller for each in execution.activation.chain() if each.caller)
        ours = [(each.key[0], name) for each in (execution.node, *callers)]
        found = [nodes[key] for key in ours if key in nodes][:1] or list(nodes.values())
        if len(found) > 1:
            raise NameError(f"{len(found)} functions have a node named {name!r}. Select a frame in one.")
        node = found[0]
        latest = next(self.subject.executions(node.key), None)
        count = len(latest.outputs if latest else node.outputs)
        if slot >= count:
            raise IndexError(f"{name} has {count} outputs, so there is no {name}:{slot}.")
        spec = node.outputs[slot] if slot < len(node.outputs) else Spec("?", None)
        tensor = self.subject.tensor(Symbol(node.key, slot, spec))
        array = self.values.dense(tensor) if self.names_are_arrays else None
        return tensor if array is None else dataclasses.replace(tensor, value=array)

    def _attribute(self, owner: object, name: str) -> object:
        """An array's attribute if it has that one, else the symbolic tensor's own."""
        values = self.values
        resolved = values.resolve(owner)
        if not isinstance(resolved, Tensor):
            is_variable = self.frameworks.of_type(type(owner)) and self.frameworks.is_symbolic(owner)
            if type(owner) is snapshots.Missing or (is_variable and not hasattr(type(owner), name)):
                return getattr(values.operand(owner), name)
            return getattr(resolved, name)
        if name == "numpy":
            return lambda: values.array(resolved)
        if name == "name":
            return resolved.name
        if name in ("shape", "dtype") and resolved.value is None:
            return getattr(resolved.spec, name)
        if (framework := self.frameworks.of_type(type(resolved.value))) and name in framework.live_attributes:
            raise NoValue(f"only the elements of this tensor were kept, and not its .{name}")
        is_its_own = hasattr(type(owner), name) and not hasattr(np.ndarray, name)
        if is_its_own and self.frameworks.of_type(type(owner)) and not values.has_own_operand(resolved):
            return getattr(owner, name)
        return getattr(values.operand(resolved), name)

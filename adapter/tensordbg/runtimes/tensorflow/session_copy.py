"""The copy of the part of a graph that one `Session.run` needs."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import c_api_util, errors

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.watch import Watch
from tensordbg.runtimes.tensorflow import hidden_nodes, ops, records
from tensordbg.runtimes.tensorflow.bodies import Ref, Step, closure, copy_of, is_handle, sources
from tensordbg.runtimes.tensorflow.taps import Taps

# Taken before `sessions` replaces it.
run_unseen: Callable[..., Any] = BaseSession._call_tf_sessionrun
# A tap may be holding the session's only thread.
INLINE = config_pb2.RunOptions(inter_op_thread_pool=-1).SerializeToString()
# The user may stay at a stop for longer than the session's own time limit.
_PATIENT = config_pb2.RunOptions(timeout_in_ms=30 * 24 * 3600 * 1000)


def fetch_unseen(session: Any, outputs: Sequence[Any], feeds: Mapping[Any, Any] | None = None) -> Any:
    """On the calling thread, so it works at a stop too."""
    with c_api_util.tf_buffer(INLINE) as options:
        return run_unseen(session, options, feeds or {}, outputs, [], None)


class SessionCopy:
    def __init__(
        self, engine: Engine, graph: Any, steps: Sequence[Step], fed: Collection[Ref], fetches: Sequence[Ref]
    ) -> None:
        self._graph, self._fed = graph, fed
        self._prefix = f"{hidden_nodes.PREFIX}{hidden_nodes.new_number()}/"
        self._steps = {step.name: step for step in steps}
        self._shared = {step.name for step in steps if self._is_shared(step)}
        self._functions: list[Any] = []
        self._session: Any = None
        # Inline is quicker, and shows Python fewer threads. But on our thread no breakpoint would stop.
        inside = (
            each for step in steps for callee in step.callees for body in callee.walk() for each in body.steps
        )
        calls_python = any("PyFunc" in step.op for step in (*steps, *inside))
        self._options = _PATIENT.SerializeToString() + (b"" if calls_python else INLINE)
        self.taps = Taps(engine, self._define)
        self._graph_number = records.graph_record(engine, graph).number
        nodes, last, texts = self._build(steps, fetches)
        refs = [(name, int(slot)) for name, _, slot in (text.rpartition(":") for text in texts)]
        names = list(dict.fromkeys(name for name, _ in refs if name.startswith(self._prefix)))
        *found, self._last = hidden_nodes.add(graph, nodes, self._functions, [*names, last])
        ours = dict(zip(names, found, strict=True))
        self._fetches = [
            c_api_util.tf_output(ours[name], slot) if name in ours else self._original((name, slot))
            for name, slot in refs
        ]

    def run(
        self, session: Any, watch: Watch, feeds: Any, options: Any, metadata: Any, may_stop: bool = True
    ) -> Any:
        given = c_api.TF_GetBuffer(options) if options else b""
        with self._running(session), c_api_util.tf_buffer(given + self._options) as patient:
            call = functools.partial(
                run_unseen, session, patient, feeds, self._fetches, [self._last], metadata
            )
            return self.taps.run(watch, call, may_stop=may_stop)

    def _build(self, steps: Sequence[Step], fetches: Sequence[Ref]) -> tuple[list[Any], str, list[str]]:
        """The copy's nodes, the name of the last to run, and the tensors to fetch."""
        nodes, last = self.taps.tap_graph(self._graph_number, steps, self)
        tapped = self.taps.root.tapped if self.taps.root else {}
        return nodes, last, [tapped.get(text, text) for text in map(self.tensor, fetches)]

    @contextlib.contextmanager
    def _running(self, session: Any) -> Iterator[None]:
        self._session = session
        try:
            session._extend_graph()
            yield
        except errors.OpError as error:
            error._message = error.message.replace(self._prefix, "")
            raise
        finally:
            self._session = None

    def tensor(self, ref: Ref) -> str:
        return f"{self._prefix if self._is_copied(ref) else ''}{ref[0]}:{ref[1]}"

    def node(self, name: str) -> str:
        return name if name in self._shared else self._prefix + name

    def output(self, name: str, argument: str, slot: int = 0) -> str:
        return f"{name}:{slot}"

    def is_available(self, ref: Ref) -> bool:
        return ref in self._fed or not self._steps[ref[0]].is_fed

    def copy(self, step: Step) -> Any:
        if step.name in self._shared:
            return None
        inputs = [*map(self.tensor, step.inputs), *(f"^{self.node(name)}" for name in step.controls)]
        if step.is_seeded:
            return self._delegate(step, inputs)
        copy = copy_of(step.definition)
        copy.name, copy.input[:] = self.node(step.name), inputs
        copy.attr.pop("_class", None)
        if step.op in ops.ENTERS:
            copy.attr["frame_name"].s = self._prefix.encode() + copy.attr["frame_name"].s
        return copy

    def _is_copied(self, ref: Ref) -> bool:
        return ref not in self._fed and ref[0] not in self._shared

    def _is_shared(self, step: Step) -> bool:
        """Whether the node holds something that a copy would not, and can run where it is."""
        if not step.inputs and not step.controls:
            holds_state = any(map(is_handle, step.dtypes))
            return step.is_fed or holds_state or step.op in ("Const", *ops.PLACEHOLDERS)
        # A dataset's kernel keeps the state of its shuffling.
        if not _is_dataset(step):
            return False
        before = closure([step], lambda s: (self._steps[name] for name in sources(s)))
        return all(_is_dataset(s) or not (s.has_effects or s.op in ops.ROUTING) for s in before)

    def _delegate(self, step: Step, inputs: list[str]) -> Any:
        """A session has one kernel for each node name, so the original has to make the draw."""
        originals = [self._graph.get_tensor_by_name(f"{name}:{slot}") for name, slot in step.inputs]
        types = [tensor.dtype for tensor in originals]
        if step.controls or any(map(ops.is_opaque, [*types, *step.dtypes])):
            raise Unobservable(f"that would change the numbers that the seeded node {step.name} draws")
        outputs = [self._original((step.name, slot)) for slot in range(len(step.dtypes))]

        def draw(*values: Any) -> Any:
            given = dict(zip(step.inputs, values, strict=True))
            feeds = {self._original(ref): np.asarray(value) for ref, value in given.items()}
            return fetch_unseen(self._session, outputs, feeds)

        return self.taps.callback(self.node(step.name), inputs, types, step.dtypes, draw)

    def _original(self, ref: Ref) -> Any:
        return self._graph.get_tensor_by_name(f"{ref[0]}:{ref[1]}")._as_tf_output()

    def _define(self, definition: Any) -> str:
        definition.signature.name = f"{hidden_nodes.PREFIX}{hidden_nodes.new_number()}"
        self._functions.append(definition)
        return str(definition.signature.name)


def _is_dataset(step: Step) -> bool:
    return "Dataset" in step.op and len(step.dtypes) == 1 and step.dtypes[0].name == "variant"

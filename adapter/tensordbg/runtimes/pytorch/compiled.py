"""`torch.compile`: a function runs compiled, unless a breakpoint or a step needs its nodes.

Then its Python runs instead. Which lines that has is known from what Dynamo has traced for it.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import torch
from torch._C._dynamo import eval_frame as frame_hook
from torch._dynamo import eval_frame, exc, symbolic_convert, types

from tensordbg.checks.harm import Harm
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import Mark
from tensordbg.graph.node import Node
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import compile_errors, mode, runs, tensors, traces
from tensordbg.runtimes.pytorch.checking.graphs import CheckedGraph
from tensordbg.runtimes.pytorch.checking.records import recorder_of
from tensordbg.runtimes.pytorch.memory import Region, Variable
from tensordbg.runtimes.pytorch.mode import state
from tensordbg.store.files import canonical

# These compile what they are given to find what it closes over, without which its gradient would be wrong.
_ALWAYS_COMPILING = ("torch._higher_order_ops", "torch.nn.attention")
_RESULT = Harm("result", "what the compiled function returns")


class _NodesWanted(BaseException):
    """Ends a trace. Dynamo would take an `Exception` for a fault of its own."""


@dataclass(eq=False)
class _Function:
    """What is known of all the compiled forms of one function, or of one class of module."""

    lines: set[tuple[str, int]] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    has_optimizer: bool = False
    # A NaN or Inf of its could not be reproduced, so from then on its Python runs.
    is_watched_closely: bool = False
    # Data breakpoints' variables that it has written.
    written: list[object] = field(default_factory=list)
    # One for each trace.
    graphs: list[list[Node]] = field(default_factory=list)

    def add(self, code: CodeType) -> None:
        path = canonical(code.co_filename)
        self.lines.update((path, line) for _, _, line in code.co_lines() if line)
        self.names.add(code.co_name)
        self.has_optimizer |= code.co_name == "step"

    def may_write(self, variable: object) -> bool:
        if not isinstance(variable, Variable):
            return False
        return self.has_optimizer or not variable.tensor.requires_grad or variable in self.written


class _Current(threading.local):
    function: _Function | None = None

    def __init__(self) -> None:
        self.graph = contextlib.ExitStack()


class _Calls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.guard = engine.guard("stepping through torch.compile")
        self.current = _Current()
        self._functions: dict[object, _Function] = {}

    def wrap(self, compiled: Any, backend: Any) -> Callable[..., Any]:
        original = compiled._torchdynamo_orig_callable
        while hasattr(backend, "_torchdynamo_orig_backend"):
            backend = backend._torchdynamo_orig_backend
        function = self._functions.setdefault(_key(original), _Function())

        @functools.wraps(compiled)
        def call_as_run(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or state.is_compiled or self._engine.thread.is_looking:
                return compiled(*args, **kwargs)
            if sys._getframe(1).f_globals.get("__name__", "").startswith(_ALWAYS_COMPILING):
                return self._call_for_pytorch(compiled, args, kwargs)
            if state.is_in_graph:
                return original(*args, **kwargs)
            state.draws_like_inductor = isinstance(backend, torch._TorchCompileInductorWrapper)
            return self.call(function, compiled, original, args, kwargs)

        vars(call_as_run)["_torchdynamo_wrapper_id"] = id(call_as_run)
        runs.never_compile(call_as_run)
        return call_as_run

    def call(self, function: _Function, compiled: Any, original: Any, args: Any, kwargs: Any) -> Any:
        engine, thread = self._engine, self._engine.thread
        if runs.progress.has_compiled_call:
            runs.end_run(engine)
        if engine.orders.pending:
            engine.before_run()
        runs.progress.has_compiled_call, self.current.function = True, function
        is_mid_run, thread.is_mid_run = thread.is_mid_run, True
        indexed = 0 if engine.observer.is_new_graph("torch.compile", function) else len(function.graphs)
        versions = [
            (p.variable, p.variable.version) for p in engine.armed.by_data if isinstance(p.variable, Variable)
        ]
        try:
            if function.is_watched_closely or (
                engine.is_armed and self.guard.call(self.needs_nodes, function)
            ):
                self.enter_graph()
                engine.note_arguments(original, args, kwargs)
                result = original(*args, **kwargs)
            else:
                engine.drop_eager_run()
                result = self._call_unseen(compiled, args, kwargs)
            was_stepped = state.is_in_graph
        finally:
            self.current.function = None
            thread.is_mid_run = is_mid_run or (runs.progress.has_optimizer and torch.is_grad_enabled())
            self._leave_graph()
            for nodes in function.graphs[indexed:]:
                engine.observer.guard.call(engine.observer.add_graph, nodes)
        written = [each for each, old in versions if each.version != old]
        function.written += written
        if written and not was_stepped:
            self.guard.call(self._report_writes, written)
        if (recorder := recorder_of(engine)).ledger.entries and engine.checks.is_on:
            for value in torch.utils._pytree.tree_leaves(result):
                engine.checks.guard.call(recorder.trail.reaches, value, _RESULT)
        if runs.is_inference() and not runs.progress.is_in_module:
            runs.end_run(engine)
        return result

    def needs_nodes(self, function: _Function) -> bool:
        engine = self._engine
        if (
            engine.wants_every_node(engine.last_run + 1)
            or engine.checks.by_node.is_on
            or engine.board.shows_nodes
            or engine.gears.may_stop_on(function.lines)
        ):
            return True
        for name in filter(engine.gears.is_awake, engine.armed.by_name):
            # The names of its nodes are known only by running them.
            is_elsewhere = name.wanted.startswith("optimizer/") and not function.has_optimizer
            if name.pattern in function.names if name.names_python_function else not is_elsewhere:
                return True
        return any(function.may_write(point.variable) for point in engine.armed.by_data)

    def note_graph(self, nodes: list[Node]) -> None:
        if self.current.function:
            self.current.function.graphs.append(nodes)

    def checked(self, module: Any, places: Any, compiled: Any) -> Any:
        function = self.current.function
        # A lazy graph module is called in another way.
        if function is None or isinstance(getattr(compiled, "__self__", compiled), torch.fx.GraphModule):
            return None
        graph = CheckedGraph(self._engine, recorder_of(self._engine), module, places)
        return graph.around(compiled, functools.partial(setattr, function, "is_watched_closely", True))

    def enter_graph(self) -> None:
        state.is_compiled, state.is_in_graph = False, True
        self.current.graph.enter_context(self._engine.in_graph())

    def _leave_graph(self) -> None:
        if state.is_in_graph:
            engine, watch, step = self._engine, self._engine.thread.eager, self._engine.thread.step
            state.is_in_graph = False
            if watch and step and step.motion == "out":
                engine.end_step(watch)
            self.current.graph.close()

    def _call_for_pytorch(self, compiled: Any, args: Any, kwargs: Any) -> Any:
        if self._engine.needs_eager_nodes:
            self._engine.say_once("Cannot stop at the nodes inside torch.cond, flex_attention and the like.")
        function, self.current.function = self.current.function, None
        try:
            return self._call_unseen(compiled, args, kwargs)
        finally:
            self.current.function = function

    def _call_unseen(self, compiled: Any, args: Any, kwargs: Any) -> Any:
        state.is_compiled = True
        mode.sync()
        try:
            return compiled(*args, **kwargs)
        except exc.TorchRuntimeError as error:
            compile_errors.explain(error)
            raise
        finally:
            state.is_compiled = False
            mode.mend_keys()
            mode.sync()

    def _report_writes(self, written: list[Variable]) -> None:
        """The first call that writes a variable has run compiled, and counts as one node."""
        watch = self._engine.eager_run()
        with tensors.unseen():
            outputs = [
                Tensor("", tensors.spec_of(each.tensor), each.tensor.detach().clone()) for each in written
            ]
            regions = [Region.of(each.tensor) for each in written]
        watch.finish(watch.begin("compiled"), (), outputs, regions)


def install(engine: Engine) -> None:
    calls = _Calls(engine)
    decorate = eval_frame._TorchDynamoContext.__call__
    engine.origins.mark(_Calls.call.__code__, lambda frame: Mark(is_graph=True))

    @replaces(eval_frame._TorchDynamoContext, "__call__")
    def decorate_and_wrap(self: Any, fn: Any) -> Any:
        compiled = decorate(self, fn)
        if (
            not isinstance(self, eval_frame.OptimizeContext)
            or self.export
            or type(compiled) is not FunctionType
        ):
            return compiled
        return calls.guard.call(calls.wrap, compiled, self.callback) or compiled

    _follow_traces(engine, calls)
    compile_errors.install(engine)
    traces.install(engine, calls.note_graph, calls.checked)


def _follow_traces(engine: Engine, calls: _Calls) -> None:
    start_trace, choose_callback = (
        symbolic_convert.InstructionTranslatorBase.__init__,
        eval_frame._callback_from_stance,
    )
    skip = frame_hook._FrameExecStrategy(frame_hook._FrameAction.SKIP, frame_hook._FrameAction.SKIP)

    @replaces(symbolic_convert.InstructionTranslatorBase, "__init__")
    def start_and_note(self: Any, *args: Any, **kwargs: Any) -> None:
        start_trace(self, *args, **kwargs)
        if function := calls.current.function:
            calls.guard.call(function.add, self.f_code)
            if engine.is_armed and calls.guard.call(calls.needs_nodes, function):
                raise _NodesWanted

    @replaces(eval_frame, "_callback_from_stance")
    def choose_abandonable_callback(callback: Any) -> Any:
        chosen = choose_callback(callback)
        if not chosen or not engine.is_armed or not calls.current.function:
            return chosen

        def compile_or_abandon(*args: Any, **kwargs: Any) -> Any:
            try:
                if not state.is_in_graph:
                    return chosen(*args, **kwargs)
            except _NodesWanted:
                calls.enter_graph()
                # Or else `fullgraph=True` would complain that nothing was compiled, where it counts that.
                set_count = getattr(frame_hook, "set_fullgraph_compiled_frame_count", None)
                if set_count and set_count(-1) >= 0:
                    set_count(1)
            return types.ConvertFrameReturn(skip, apply_to_code=False)

        # By this, Dynamo finds what it has compiled before.
        vars(compile_or_abandon)["_torchdynamo_orig_backend"] = chosen
        return compile_or_abandon


def _key(original: Any) -> object:
    """Dynamo keeps what it has compiled with the code, so a second wrapper of it traces nothing."""
    cells = getattr(original, "__closure__", None) or ()
    owner = getattr(original, "__self__", None)
    if owner is None and original.__code__.co_name == "inner" and cells:
        owner = cells[0].cell_contents
    return original.__code__, getattr(owner, "__code__", type(owner))

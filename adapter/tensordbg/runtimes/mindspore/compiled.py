"""`GRAPH_MODE` and `jit`: code runs compiled, unless a breakpoint or a step needs its nodes.

Then its Python runs instead. Which lines are compiled is known from what MindSpore has parsed.
"""

import contextlib
import functools
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mindspore import context, log
from mindspore.graph import api
from mindspore.graph._parse import parser

from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import Mark
from tensordbg.runtimes.mindspore import compile_errors, tensors
from tensordbg.runtimes.mindspore.checking import replays
from tensordbg.runtimes.mindspore.checking.eager import Inspector
from tensordbg.runtimes.mindspore.graphs import Graph
from tensordbg.runtimes.mindspore.links import links
from tensordbg.runtimes.mindspore.runs import Runs
from tensordbg.runtimes.mindspore.state import is_seen, state
from tensordbg.runtimes.mindspore.uncompiled import as_python
from tensordbg.runtimes.patching import replaces
from tensordbg.store.files import canonical

Python = Callable[..., Any]


class _NodesWanted(BaseException):
    """Comes between compiling and running. MindSpore would take an `Exception` for a failure to compile."""


@dataclass(eq=False)
class _Function:
    # By MindSpore's name for each compiled form.
    graphs: dict[str, Graph] = field(default_factory=dict)
    # Its Python runs from now on: for a NaN that could not be reproduced, or to record what it prints.
    is_watched_closely: bool = False


@dataclass(eq=False)
class _Call:
    function: _Function
    title: str
    run: contextlib.ExitStack
    graph: Graph | None = None
    # The parameters' elements before it.
    before: list[Any] = field(default_factory=list)


class _Thread(threading.local):
    call: _Call | None = None


class Compiled:
    def __init__(self, engine: Engine, runs: Runs, inspector: Inspector) -> None:
        self._engine, self._runs, self._inspector = engine, runs, inspector
        self.guard = engine.guard("stepping through MindSpore's graphs")
        self._thread = _Thread()
        self._functions: weakref.WeakKeyDictionary[Any, _Function] = weakref.WeakKeyDictionary()
        self._lines: set[tuple[str, int]] = set()
        self._names: set[str] = set()

    def call(self, owner: Any, title: str, native: Python, python: Python, args: Any, kwargs: Any) -> Any:
        engine = self._engine
        is_only_compiled = title in replays.ONLY_COMPILED
        if state.is_in_graph and not is_only_compiled:
            return python(*args, **kwargs)
        if engine.orders.pending:
            engine.before_run()
        function = self._functions.get(owner) or self._functions.setdefault(owner, _Function())
        is_wanted = self.guard.call(self._needs_nodes, function)
        if is_only_compiled and is_wanted:
            engine.say_once(f"Cannot stop inside {replays.ONLY_COMPILED[title]}, which runs only compiled.")
        if is_only_compiled or not is_wanted:
            with contextlib.suppress(_NodesWanted):
                return self._call_natively(
                    function, title, native, functools.partial(python, *args, **kwargs), args, kwargs
                )
        return self.call_for_nodes(title, python, args, kwargs)

    def call_for_nodes(self, title: str, python: Python, args: Any, kwargs: Any) -> Any:
        engine = self._engine
        if engine.needs_eager_nodes and not state.is_in_optimizer:
            engine.observer.begin_step(title, "node by node")
        with engine.in_graph(), as_python():
            result = python(*args, **kwargs)
            if (watch := engine.thread.eager) and (step := engine.thread.step) and step.motion == "out":
                engine.end_step(watch)
        if engine.checks.is_on and _gives_results() and not is_gradient(title):
            engine.checks.guard.call(self._inspector.after_results, title, result)
        return result

    def note_parsed(self, function: Any) -> None:
        if code := getattr(function, "__code__", None):
            self._lines.update((canonical(code.co_filename), line) for line in _lines_of(code))
            self._names.add(code.co_name)

    def before_graph(self, executor: Any, phase: str) -> None:
        """Call between compiling and running."""
        if call := self._thread.call:
            self._thread.call = None
            if self.guard.call(self._prepare, call, executor, phase):
                raise _NodesWanted

    def _prepare(self, call: _Call, executor: Any, phase: str) -> bool:
        """Whether its nodes turn out to be needed."""
        engine, function = self._engine, call.function
        if phase not in function.graphs:
            function.graphs[phase] = Graph.read(executor, phase)
            function.is_watched_closely |= function.graphs[phase].prints and engine.recorder.is_on
            if call.title not in replays.ONLY_COMPILED and self._needs_nodes(function):
                return True
        graph = call.graph = function.graphs[phase]
        if graph.may_write and not state.is_in_optimizer:
            if engine.checks.is_on:
                call.before = [tensors.elements(each).copy() for each in graph.inputs]
            if graph.has_optimizer and engine.health.is_on:
                call.run.enter_context(self._runs.steps.around_graph(graph.weights))
        return False

    def _call_natively(
        self,
        function: _Function,
        title: str,
        native: Python,
        python: Callable[[], Any],
        args: Any,
        kwargs: Any,
    ) -> Any:
        engine = self._engine
        if engine.thread.eager and not state.is_in_optimizer:
            engine.drop_eager_run()
        with contextlib.ExitStack() as stack, tensors.unseen(), as_python(False):
            call = self._thread.call = _Call(function, title, stack)
            try:
                result = native(*args, **kwargs)
            except Exception as error:
                compile_errors.offer(error, python if self._thread.call else None)
                raise
            finally:
                self._thread.call = None
            outputs = tensors.tensors_in(result)
            if (
                outputs
                and not state.is_in_optimizer
                and (is_gradient(title) or (call.graph and call.graph.may_write))
            ):
                self._runs.steps.note_loss(outputs[0])
        if call.graph and not state.is_in_optimizer:
            watch_closely = functools.partial(setattr, function, "is_watched_closely", True)
            replay = replays.Replay(
                self._inspector, title, function, call.graph, call.before, python, watch_closely
            )
            with tensors.unseen():
                if note := self.guard.call(links.note, engine, title, args, outputs, None):
                    note.replay = replay
                if engine.checks.is_on:
                    engine.host.untraced(
                        engine.checks.guard.call, replay.check, outputs, is_gradient(title), _gives_results()
                    )
        return result

    def _needs_nodes(self, function: _Function) -> bool:
        engine = self._engine
        if function.is_watched_closely or not engine.is_armed:
            return function.is_watched_closely
        if (
            engine.wants_every_node(engine.last_run + 1)
            or engine.checks.by_node.is_on
            or engine.armed.by_data
        ):
            return True
        for name in filter(engine.gears.is_awake, engine.armed.by_name):
            # The names of its nodes are known only by running them.
            if not name.names_python_function or name.pattern in self._names:
                return True
        return (
            engine.gears.may_stop_on(() if state.is_in_optimizer else self._lines) or engine.board.shows_nodes
        )


def is_gradient(title: str) -> bool:
    """In `GRAPH_MODE`, `grad` gives a compiled function of this name."""
    return title == "after_grad"


def _gives_results() -> bool:
    """Not within a gradient, a step or a cell, nor for one of MindSpore's own helpers."""
    return state.depth == 1 and not state.is_in_optimizer


def _lines_of(code: Any) -> Iterator[int]:
    yield from (
        line
        for _, _, line in code.co_lines()
        if line and (line != code.co_firstlineno or code.co_name == "<lambda>")
    )
    for inner in code.co_consts:
        yield from _lines_of(inner) if hasattr(inner, "co_lines") else ()


@contextlib.contextmanager
def _within_run() -> Iterator[None]:
    """For such as the unscaling of gradients, which is no run of its own."""
    state.depth += 2
    try:
        yield
    finally:
        state.depth -= 2


def install(engine: Engine, runs: Runs, compiled: Compiled) -> None:
    call_jit, compile_jit = api._JitExecutor.__call__, api._JitExecutor.compile
    run_cell, start_parsing, get_mode = (
        api._CellGraphExecutor._exec_pip,
        parser.Parser.__init__,
        context._get_mode,
    )
    engine.origins.mark(Compiled.call_for_nodes.__code__, lambda frame: Mark(is_graph=True))

    @replaces(api._JitExecutor, "__call__")
    def call_in_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_seen(engine.thread):
            return call_jit(self, *args, **kwargs)
        title, owner = self.fn.__name__, self.fn if self.obj is None else self.obj
        is_helper = self.fn.__module__.startswith("mindspore.") and not is_gradient(title)
        with _within_run() if is_helper else runs.call(title, None, args, is_gradient(title)):
            if engine.needs_eager_nodes and not (state.is_in_optimizer or state.is_in_graph):
                with tensors.unseen():
                    engine.note_arguments(self.fn, args, kwargs)
            return compiled.call(owner, title, functools.partial(call_jit, self), self.fn, args, kwargs)

    @replaces(api._JitExecutor, "compile")
    def compile_and_prepare(self: Any, *args: Any, **kwargs: Any) -> Any:
        phase = compile_jit(self, *args, **kwargs)
        compiled.before_graph(self._graph_executor, phase)
        return phase

    @replaces(api._CellGraphExecutor, "_exec_pip")
    def prepare_and_run(self: Any, *args: Any, phase: str = "") -> Any:
        compiled.before_graph(self._graph_executor, phase)
        return run_cell(self, *args, phase=phase)

    @replaces(parser.Parser, "__init__")
    def note_and_parse(self: Any, *args: Any, **kwargs: Any) -> None:
        start_parsing(self, *args, **kwargs)
        compiled.guard.call(compiled.note_parsed, self.fn)

    @replaces(context, "_get_mode")
    def get_this_threads_mode() -> Any:
        return context.PYNATIVE_MODE if state.is_in_graph else get_mode()

    def is_wanted(record: logging.LogRecord) -> bool:
        """MindSpore's own Python uses what it has deprecated, which its compiler does not remark on."""
        return not (state.is_in_graph and "deprecated" in str(record.msg))

    log._get_logger().addFilter(is_wanted)

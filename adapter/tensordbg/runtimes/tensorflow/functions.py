"""Each outermost call of a `tf.function` is a run: compiled as ever, or node by node."""

import functools
import os
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework import dtypes, errors

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Program
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import kernels, ops, records, replay
from tensordbg.runtimes.tensorflow.bodies import Reader, Step
from tensordbg.runtimes.tensorflow.checking.effects import Log, Stash
from tensordbg.runtimes.tensorflow.checking.functions import Inspector, latest
from tensordbg.runtimes.tensorflow.health.objectives import Objective, objectives_among
from tensordbg.runtimes.tensorflow.health.replays import GraphStep, read_in_function
from tensordbg.runtimes.tensorflow.interpreter import Interpreter, can_interpret
from tensordbg.runtimes.tensorflow.streams import Streams
from tensordbg.runtimes.tensorflow.taps import Taps

_OUR_SUFFIX = re.compile(rf"{kernels.MARK}\d+")
# Called by tf.function itself, to give new variables their first values.
_INITIALIZER = b"__inference_initialize_variables_"


class Stepped(NamedTuple):
    run: Callable[[], Any]
    # Filled as it runs.
    log: Log
    watch: Watch


class _Function:
    """What has been worked out about one outermost function."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self.body = Reader(engine, context.context().get_function_def).body(name)
        self.is_interpretable = can_interpret(self.body)
        self._kernels: dict[Step, kernels.Kernel] = {}

    @functools.cached_property
    def program(self) -> Program:
        bodies = [(_title(body.name), body.nodes()) for body in self.body.walk()]
        bodies[0][1][:0] = [n for n in self.body.arguments.values() if n.outputs[0].dtype != "resource"]
        program = self._engine.building.program(_title(self.body.name), bodies)
        program.outermost, program.has_dead_nodes = self.outermost, not self.is_interpretable
        return program

    @functools.cached_property
    def inspector(self) -> Inspector:
        return Inspector(self._engine, self.body, _title(self.body.name), lambda: self.program)

    @property
    def outermost(self) -> list[Node]:
        return [*self.body.as_callee.arguments, *self.body.as_callee.nodes]

    def needs_nodes(self, inputs: Sequence[Any]) -> bool:
        def may_write(variable: object) -> bool:
            return self._writes_variables and any(value._id == variable for value in inputs)

        return self._engine.needs_nodes(self.program, may_write)

    def watch(self, number: int, inputs: Sequence[Any]) -> Watch:
        return self._engine.watch(number, self.program, self.details(inputs))

    def details(self, inputs: Sequence[Any]) -> dict[str, object]:
        named = zip(self.body.arguments.values(), inputs, strict=True)
        return {"arguments": {node.name: value for node, value in named if value.dtype != dtypes.resource}}

    def stepped(self, number: int, inputs: Sequence[Any], streams: Streams) -> Stepped:
        """Prepares a run that goes node by node. Raises `Unobservable`, and then nothing has run."""
        watch, log = self.watch(number, inputs), Log()
        if self.is_interpretable:
            streams.take_over()
            interpreter = Interpreter(watch, streams, self._kernels)
            log = interpreter.log

            def run() -> list[Any]:
                return [held.value for held in interpreter.run(self.body, inputs)]
        else:
            taps, name = self._tapped
            call = functools.partial(kernels.execute, name, inputs, len(self.body.returns))
            named = zip(self.body.arguments.values(), inputs, strict=True)
            run = functools.partial(taps.run, watch, call, {node.key: value._id for node, value in named})

        return Stepped(run, log, watch)

    @functools.cached_property
    def objectives(self) -> list[Objective]:
        return objectives_among(step.node for body in self.body.walk() for step in body.steps)

    @functools.cached_property
    def _writes_variables(self) -> bool:
        return any(ops.writes_variable(step.op) for body in self.body.walk() for step in body.steps)

    @functools.cached_property
    def _tapped(self) -> tuple[Taps, str]:
        taps = Taps(self._engine, functools.partial(kernels.define, owner=self.body))
        return taps, taps.tap_function(self.body)


class _Calls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By function and device, since TensorFlow compiles a function again for each device.
        self.streams: dict[tuple[bytes, str], Streams] = {}

    def choose(self, key: tuple[bytes, str], number: int, inputs: Sequence[Any]) -> bytes | Stepped:
        """The compiled function to call, or the way to go node by node."""
        name, engine = key[0], self._engine
        if key not in self.streams:
            record = records.functions.get(name)
            self.streams[key] = self._new_streams(name, bool(record and record.has_seeded_ops), number)
            if record:
                weakref.finalize(record, self.streams.pop, key, None)
        streams = self.streams[key]
        is_close = streams.inspector and streams.inspector.is_watched_closely
        if number and (is_close or (engine.is_armed and self._function(name).needs_nodes(inputs))):
            function = self._function(name)
            try:
                return function.stepped(number, inputs, streams)
            except Unobservable as reason:
                engine.say_once(f"Cannot stop inside {function.program.name}: {reason}.")
        return streams.compiled_function() or self._function(name).stepped(number, inputs, streams)

    def inspector_of(self, key: tuple[bytes, str]) -> Inspector:
        inspector = self._function(key[0]).inspector
        if streams := self.streams.get(key):
            streams.inspector = inspector
        return inspector

    def log_of(self, key: tuple[bytes, str], chosen: object) -> Log:
        stash = self.streams[key].stash if key in self.streams else None
        return chosen.log if isinstance(chosen, Stepped) else stash.read() if stash else {}

    def begin_step(
        self, key: tuple[bytes, str], number: int, inputs: Sequence[Any], old: list[Any] | None
    ) -> Callable[[object], None] | None:
        """For training health. Gives what to call after the run, with the way in which it ran."""
        function = self._function(key[0])
        if not function.objectives:
            return None
        step = GraphStep(self._engine, function.objectives, read_in_function)
        old = function.inspector.before(inputs) if old is None else old

        def repeat(chosen: object) -> Watch:
            if isinstance(chosen, Stepped):
                return chosen.watch
            return function.inspector.repeat(number, inputs, old, self.log_of(key, chosen))

        return lambda chosen: step.finish(_title(key[0]), number, functools.partial(repeat, chosen))

    def _new_streams(self, name: bytes, is_seeded: bool, number: int) -> Streams:
        is_checked = (self._engine.checks.is_on or self._engine.health.is_on) and number
        if not (is_seeded or is_checked) or not (function := self._function(name)).is_interpretable:
            return Streams(name, None)
        return Streams(name, function.body, Stash(function.body) if is_checked else None)

    def describe(self, name: bytes, inputs: Sequence[Any]) -> tuple[str, dict[str, object]]:
        return _title(name), self._function(name).details(inputs)

    def observe(self, name: bytes) -> None:
        self._engine.observer.add_graph(self._function(name).outermost)

    def explain(self, error: Any, name: bytes, number: int, inputs: Sequence[Any]) -> None:
        error._message = _OUR_SUFFIX.sub("", error.message)
        if not number or isinstance(error, replay.NOT_REPLAYED):
            return
        function = self._function(name)
        if function.is_interpretable:
            with self._engine.looking():
                failure = replay.replay(lambda: function.watch(number, inputs), function.body, inputs, error)
            if failure:
                failure.attach(error)

    def _function(self, name: bytes) -> _Function:
        record = records.functions.get(name)
        function: _Function = (record and record.analysis) or _Function(self._engine, name.decode())
        if record:
            record.analysis = function
        return function


@functools.lru_cache(maxsize=1024)
def _title(name: str | bytes) -> str:
    return re.sub(r"^__(inference|forward)_|(_\d+)+$", "", os.fsdecode(name))


def install(engine: Engine) -> None:
    call_function, clear_caches = context.Context.call_function, pywrap_tfe.TFE_ContextClearCaches
    guard, thread, calls = engine.guard("stepping through tf.function"), engine.thread, _Calls(engine)
    observer, checks, health = engine.observer, engine.checks, engine.health

    @replaces(context.Context, "call_function")
    def call_as_run(ctx: Any, name: bytes, tensor_inputs: Any, num_outputs: int) -> Any:
        describe = functools.partial(calls.describe, name, tensor_inputs)
        number = (
            0 if thread.is_looking or name.startswith(_INITIALIZER) else engine.start_run(False, describe)
        )
        if number and observer.is_new_graph(_title(name), name):
            engine.host.untraced(observer.guard.call, calls.observe, name)
        key = (name, ctx._thread_local_data.device_name)
        streams = calls.streams.get(key)
        # With nothing armed, make as few Python calls as possible: pydevd traces each one.
        inspector: Inspector | None = streams.inspector if streams else None
        if (
            streams
            and streams.settled
            and not (engine.is_armed or (inspector and inspector.is_watched_closely))
        ):
            streams.compiled_calls += 1
            chosen: Any = streams.settled
        else:
            chosen = guard.call(calls.choose, key, number, tensor_inputs)
        is_checked = checks.is_on and number
        inspector = (inspector or checks.guard.call(calls.inspector_of, key)) if is_checked else None
        old = checks.guard.call(inspector.before, tensor_inputs) if inspector else None
        if not inspector:
            latest.take()
        is_measured = health.is_on and number and health.is_due()
        finish_step = (
            health.measure(calls.begin_step, key, number, tensor_inputs, old) if is_measured else None
        )
        if type(chosen) is Stepped:
            outputs = chosen.run() or None
        else:
            try:
                outputs = call_function(ctx, chosen or name, tensor_inputs, num_outputs)
            except errors.OpError as error:
                guard.call(calls.explain, error, name, number, tensor_inputs)
                raise
        if finish_step:
            health.measure(finish_step, chosen)
        if type(chosen) is Stepped:
            engine.end_run(chosen.watch)
        if inspector:
            log = functools.partial(calls.log_of, key, chosen)
            checks.guard.call(inspector.after, number, tensor_inputs, old, outputs or (), log)
        if engine.needs_eager_nodes and number:
            given, returned = ([(ops.spec_of(v), v) for v in each] for each in (tensor_inputs, outputs or ()))
            guard.call(engine.report_call, number, "PartitionedCall", _title(name), given, returned)
        return outputs

    @replaces(pywrap_tfe, "TFE_ContextClearCaches")
    def clear_and_note(*args: Any) -> None:
        # `tf.random.set_seed` starts every stream again in this way.
        calls.streams.clear()
        clear_caches(*args)

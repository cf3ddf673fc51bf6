"""Each outermost call of a `tf.function` is a run: compiled as ever, or node by node."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework import dtypes, errors

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import kernels, ops, records, replay
from tensordbg.runtimes.tensorflow.bodies import Reader, Step
from tensordbg.runtimes.tensorflow.interpreter import Interpreter, can_interpret
from tensordbg.runtimes.tensorflow.streams import Streams
from tensordbg.runtimes.tensorflow.taps import Taps

_OUR_SUFFIX = re.compile(rf"{kernels.MARK}\d+")
# Called by tf.function itself, to give new variables their first values.
_INITIALIZER = b"__inference_initialize_variables_"


class _Function:
    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self.body = Reader(engine, context.context().get_function_def).body(name)
        self._streams: dict[str, Streams] = {}
        self._epoch = -1
        self._kernels: dict[Step, kernels.Kernel] = {}

    @functools.cached_property
    def program(self) -> Program:
        bodies = [(title(body.name), body.nodes()) for body in self.body.walk()]
        bodies[0][1][:0] = [n for n in self.body.arguments.values() if n.outputs[0].dtype != "resource"]
        return self._engine.program(title(self.body.name), bodies)

    @functools.cached_property
    def writes_variables(self) -> bool:
        return any(ops.writes_variable(step.op) for body in self.body.walk() for step in body.steps)

    @functools.cached_property
    def is_interpretable(self) -> bool:
        return can_interpret(self.body)

    @functools.cached_property
    def tapped(self) -> tuple[Taps, str]:
        taps = Taps(self._engine, lambda definition: kernels.define(definition, self))
        return taps, taps.tap_function(self.body)

    def streams(self, epoch: int) -> Streams:
        if epoch != self._epoch:
            self._streams, self._epoch = {}, epoch
        # TensorFlow compiles a function again for each device that it is called on.
        device = context.context().device_name
        if device not in self._streams:
            self._streams[device] = Streams(self.body)
        return self._streams[device]

    def interpret(self, watch: Watch, streams: Streams, inputs: Sequence[Any]) -> list[Any]:
        return Interpreter(watch, streams, self._kernels).run(self.body, inputs)


def title(name: str) -> str:
    return re.sub(r"^__(inference|forward)_|_\d+$", "", name)


def install(engine: Engine) -> None:
    call_function, clear_caches = context.Context.call_function, pywrap_tfe.TFE_ContextClearCaches
    guard, thread, known = engine.guard("stepping through tf.function"), engine.thread, records.functions
    epoch = 0

    def function_of(name: bytes) -> _Function:
        record = known.get(name)
        if record is None:
            return _Function(engine, name.decode())
        record.compiled = record.compiled or _Function(engine, name.decode())
        return record.compiled  # type: ignore[no-any-return]

    def watch_of(function: _Function, number: int, inputs: Sequence[Any]) -> Watch:
        named = zip(function.body.arguments.values(), inputs, strict=True)
        arguments = {node.name: value for node, value in named if value.dtype != dtypes.resource}
        return engine.watch(number, function.program, {"arguments": arguments})

    def plan(name: bytes, number: int, inputs: Sequence[Any]) -> bytes | Callable[[], Any]:
        """The compiled function to call, or the way to go node by node."""
        function = function_of(name)
        streams = function.streams(epoch)

        def may_write(variable: object) -> bool:
            return function.writes_variables and any(value._id == variable for value in inputs)

        if number and engine.is_armed and engine.needs_nodes(function.program, may_write):
            try:
                return stepped(function, streams, watch_of(function, number, inputs), inputs)
            except Unobservable as reason:
                engine.say_once(f"Cannot stop inside {function.program.name}: {reason}.")
        compiled = streams.compiled_function() if function.is_interpretable else function.body.name
        if compiled is None:
            return stepped(function, streams, watch_of(function, number, inputs), inputs)
        return compiled.encode()

    def stepped(
        function: _Function, streams: Streams, watch: Watch, inputs: Sequence[Any]
    ) -> Callable[[], Any]:
        if function.is_interpretable:
            streams.take_over()
            run = functools.partial(function.interpret, watch, streams, inputs)
        else:
            taps, name = function.tapped
            call = functools.partial(kernels.execute, name, inputs, len(function.body.returns))
            handles = {
                node.key: value._id
                for node, value in zip(function.body.arguments.values(), inputs, strict=True)
            }
            run = functools.partial(taps.run, watch, call, handles)

        def run_to_end() -> Any:
            outputs = run()
            engine.end_run(watch)
            return outputs or None

        return run_to_end

    def explain(error: Any, name: bytes, number: int, inputs: Sequence[Any]) -> None:
        error._message = _OUR_SUFFIX.sub("", error.message)
        if not number or isinstance(error, replay.NOT_REPLAYED):
            return
        function = function_of(name)
        if function.is_interpretable:
            new_watch = functools.partial(watch_of, function, number, inputs)
            with engine.looking():
                if failure := replay.replay(new_watch, function.body, inputs, error):
                    failure.attach(error)

    @replaces(context.Context, "call_function")
    def call_as_run(ctx: Any, name: bytes, tensor_inputs: Any, num_outputs: int) -> Any:
        number = 0 if thread.is_looking or name.startswith(_INITIALIZER) else engine.start_run()
        record, chosen = known.get(name), None
        if engine.is_armed or (record and record.has_seeded_ops):
            chosen = guard.call(plan, name, number, tensor_inputs)
            if callable(chosen):
                return chosen()
        try:
            return call_function(ctx, chosen or name, tensor_inputs, num_outputs)
        except errors.OpError as error:
            guard.call(explain, error, name, number, tensor_inputs)
            raise

    @replaces(pywrap_tfe, "TFE_ContextClearCaches")
    def clear_and_note(*args: Any) -> None:
        # `tf.random.set_seed` starts every stream again in this way.
        nonlocal epoch
        epoch += 1
        clear_caches(*args)

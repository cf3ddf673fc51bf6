"""The engine: the state that every runtime and the front end share."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType

from tensordbg.engine import arguments
from tensordbg.engine.armed import Armed, Target
from tensordbg.engine.board import OWN, Board
from tensordbg.engine.building import Building
from tensordbg.engine.checking.checker import Checker
from tensordbg.engine.eager import MOST_NODES, EagerWatch
from tensordbg.engine.faults import Guard
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.gears import Gears
from tensordbg.engine.health.monitor import Health
from tensordbg.engine.indexing.observer import Observer
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.lines import Lines
from tensordbg.engine.listing import Listings
from tensordbg.engine.orders import Order, Orders
from tensordbg.engine.origins import Origins, running_frames
from tensordbg.engine.patience import Patience
from tensordbg.engine.ports import Host
from tensordbg.engine.positions import Owner, Positions
from tensordbg.engine.recording.recorder import Recorder
from tensordbg.engine.stepping import Motion, Step
from tensordbg.engine.stop import Stop
from tensordbg.engine.tasks import Tasks
from tensordbg.engine.thread_state import ThreadState
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Origin, Pass, Program
from tensordbg.graph.run import Execution, Run, Tensor
from tensordbg.tensors.view import Spec

# Gives a run's title and details before it begins.
Describe = Callable[[], tuple[str, Mapping[str, object]]]
Specified = Iterable[tuple[Spec, object]]


class Engine:
    def __init__(self, host: Host, state_folder: Path, launch: Launch | None) -> None:
        self.host = host
        self.state_folder = state_folder
        self.thread = ThreadState()
        self.board = Board()
        self.orders = Orders(self)
        self.frameworks = Frameworks(Patience(self))
        self.recorder = Recorder(self)
        self.health = Health(self)
        self.tasks = Tasks(host)
        self.positions = Positions(host)
        self.origins = Origins(self.positions, self.frameworks, {})
        self.lines = Lines(self.frameworks, self.positions)
        self.listings = Listings(state_folder)
        self.armed = Armed(host, self.rearm)
        self.gears = Gears(self)
        self.building = Building(self)
        self.stop_guard = self.guard("stopping at nodes")
        self.build_guard = self.guard("noting where nodes come from")
        self.post_mortem_guard = self.guard("finding the op that raised an error")
        # Whether any run at all may need its nodes. Hooks check this first.
        self.is_armed = False
        self.needs_eager_nodes = False
        self.checks = Checker(self)
        self.observer = Observer(self, launch)
        # For a stop, or else only for the source index.
        self.sees_eager_ops = self.observer.is_awake
        self.on_rearm: list[Callable[[], None]] = []
        # Called on a thread of the script's when it goes on from a stop, or passes a breakpoint.
        self.on_thread: list[Callable[[], object]] = []
        self.new_graph_number = itertools.count().__next__
        self._run_numbers = itertools.count(1)
        self.last_run = 0
        # Other processes are watched too, so what is missing here may be there.
        self.has_children = False
        self._was_compiled = False
        self._stepping_threads: set[int] = set()
        # An entry for each, since any thread can append and pop safely.
        self._graphs_running: list[None] = []
        self._said: set[str] = set()

    def guard(self, job: str) -> Guard:
        return Guard(job, self.host.say, self.board)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.host.say(text)

    def finish(self) -> None:
        """Call at the script's end."""
        if self.orders.pending and self.thread.eager:
            self.end_eager_run()
        if not self.has_children:
            self.stop_guard.call(self.armed.report_unmatched)
        self.checks.finish()
        self.close_files()

    def close_files(self) -> None:
        self.health.finish()
        self.observer.close()
        self.recorder.close()

    def disarm(self) -> None:
        """From any thread, when the user has left."""
        self.orders.pending = None
        self._stepping_threads = set()
        self.tasks.cancel()
        self.armed.clear()

    def start_anew(self, name: str) -> None:
        """For a forked child that is watched too. It lacks our threads, and must not write our files."""
        self.tasks, self.has_children, self.thread.step = Tasks(self.host), False, None
        self.observer.index.start_anew(name)
        self.recorder.forget()
        self.checks.forget()

    def switch_off(self) -> None:
        """For a forked helper, which has our hooks but no debugger."""
        self.stop_guard.broken = self.build_guard.broken = self.observer.guard.broken = True
        self.board.is_on = False
        self.checks.switch_off()
        self.recorder.switch_off()
        self.health.switch_off()
        self.rearm()

    @contextlib.contextmanager
    def looking(self) -> Iterator[None]:
        before, self.thread.is_looking = self.thread.is_looking, True
        try:
            with self.board.posting(OWN):
                yield
        finally:
            self.thread.is_looking = before

    @contextlib.contextmanager
    def in_pass(self, pass_: Pass, forward: Origin | None) -> Iterator[None]:
        thread = self.thread
        outer, (thread.pass_, thread.forward) = (thread.pass_, thread.forward), (pass_, forward)
        try:
            yield
        finally:
            thread.pass_, thread.forward = outer

    def user_frames(self, frames: Iterable[FrameType] | None = None) -> list[FrameType]:
        """Among those given, or else among this thread's."""
        frames = frames or running_frames(sys._getframe())
        return [f for f in frames if self.positions.owner(f.f_code.co_filename) is Owner.USER]

    # Running.

    def start_run(self, runs_built_graph: bool = False, describe: Describe | None = None) -> int:
        """Call at the start of every compiled run, whatever is armed. Returns its number."""
        thread = self.thread
        if self.is_armed:
            self.host.run_is_starting()
        if thread.eager:
            self.stop_guard.call(thread.eager.interrupt)
            if not thread.is_mid_run and thread.pass_ == "forward":
                if self.orders.pending and self.orders.pending.filter:
                    # These ops take no number of their own, but a tensor of theirs may pass.
                    self.stop_guard.call(self.orders.after_run, self.last_run + 1, thread.eager)
                self.drop_eager_run()
        if self.origins.moments.holds_frames and not thread.eager:
            self.build_guard.call(self.origins.settle, runs_built_graph)
        if self.health.is_on and self._was_compiled:
            self.health.end_run(self.last_run)
        if self.orders.pending:
            self.before_run(describe)
        self.last_run = number = next(self._run_numbers)
        self._was_compiled = True
        if self.recorder.is_on:
            self.recorder.count_run(number, is_over=False)
        if self.orders.pending or self.recorder.chooses_runs:
            self.rearm()
        if self.armed.all:
            self.stop_guard.call(self.gears.after_run, False)
        return number

    def before_run(self, describe: Describe | None = None) -> None:
        self.stop_guard.call(self.orders.before_run, self.last_run + 1, describe)

    def note_arguments(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        """Call with the first call of an eager run that is watched, such as a model's."""
        run = self.eager_run().run
        if self.needs_eager_nodes and not run.details:
            run.details = {
                "arguments": self.stop_guard.call(arguments.recorded, self.frameworks, function, args, kwargs)
                or {}
            }

    def wants_every_node(self, run: int) -> bool:
        step = self.thread.step
        return (
            (step is not None and step.motion != "out") or self.orders.keeps(run) or self.recorder.wants(run)
        )

    def needs_nodes(
        self, program: Program, may_write: Callable[[object], bool], is_shadow: bool = False
    ) -> bool:
        """The choice of gear: whether this run has to go node by node. A shadow runs each kernel twice."""
        return (
            self.wants_every_node(self.last_run)
            or (self.board.shows_nodes and not is_shadow)
            or self.checks.by_node.needs(program)
            or any(may_write(point.variable) for point in self.armed.by_data)
            or self.gears.may_stop(program, self.last_run)
        )

    def watch(self, number: int, program: Program, details: Mapping[str, object]) -> Watch:
        self.gears.watch_after_all(number)
        watch = Watch(self, Run(number, program.name, details), program)
        watch.call = self.observer.thread.compiled
        return watch

    def end_run(self, watch: Watch) -> None:
        """Call when a watched run has succeeded."""
        if not self.show_run(watch):
            self.end_step(watch)
        watch.retention.release()

    def show_run(self, watch: Watch) -> bool:
        """To all that waits for a watched run's end. Whether that has stopped."""
        self.checks.by_node.after_run(watch)
        self.recorder.take_run(watch)
        return bool(self.stop_guard.call(self.orders.after_run, watch.run.number, watch))

    def end_step(self, watch: Watch) -> None:
        """A step that has run off the end of its nodes returns to Python."""
        step = self.thread.step
        if step and step.start and watch.run.latest.get(step.start.node.key):
            self.set_step(None)
            self.stop_guard.call(self.host.pause)

    def report_call(self, number: int, op: str, function: str, inputs: Specified, outputs: Specified) -> None:
        """To a breakpoint on the eager line that calls it, a compiled function is one node."""
        if not any(point.is_node_only for point in self.armed.by_line):
            return
        watch = self.eager_run()
        attempt = watch.begin(op)
        if watch.has_line_breakpoint(attempt):
            if not watch.run.executions:
                watch.run.number = number
            attempt.node.attributes = lambda: {"f": function}
            operands = [watch.tensor(f"input {n}", *each) for n, each in enumerate(inputs)]
            watch.finish(attempt, operands, [Tensor("", *each) for each in outputs])

    @contextlib.contextmanager
    def in_graph(self) -> Iterator[None]:
        """Around graph code that runs op by op, whose ops are to be seen whatever is armed."""
        self._graphs_running.append(None)
        self.set_step(self.thread.step)
        try:
            yield
        finally:
            if self.thread.eager:
                self.stop_guard.call(self.thread.eager.settle)
            self._graphs_running.pop()
            self.set_step(self.thread.step)

    def eager_run(self) -> EagerWatch:
        """If nothing waits for its nodes, it is only a sketch."""
        thread = self.thread
        # After a compiled run, an op outside a step is most likely on the way to the next one.
        if self.orders.pending and (self.observer.thread.step or not self._was_compiled):
            self.before_run()
        if not self.needs_eager_nodes:
            return self.observer.sketch(self.last_run + 1)
        if thread.eager and thread.eager.run.count >= MOST_NODES:
            self.end_eager_run()
        if thread.eager and thread.eager.has_gaps and not self.gears.wants_op:
            self.drop_eager_run()
        if thread.eager is None:
            thread.eager = EagerWatch(self, self.last_run + 1)
        return thread.eager

    def unwatched_eager_run(self) -> EagerWatch:
        """For a node that has failed while nothing was armed."""
        watch = EagerWatch(self, self.last_run + 1)
        watch.is_trail = True
        return watch

    def end_eager_run(self) -> None:
        """Call after an optimizer step, or an outermost module call without gradients."""
        self.last_run, self._was_compiled = next(self._run_numbers), False
        self.thread.is_mid_run = self.thread.has_written_weights = False
        if self.health.is_on:
            self.health.end_run(self.last_run)
        if watch := self.thread.eager:
            self.stop_guard.call(watch.close)
            self.stop_guard.call(self.orders.after_run, self.last_run, watch)
            self.drop_eager_run()
        self.observer.end_run()
        if self.recorder.is_on:
            self.recorder.count_run(self.last_run, is_over=True)
        if self.orders.pending or self.recorder.chooses_runs:
            self.set_step(self.thread.step)
        if self.armed.all:
            self.stop_guard.call(self.gears.after_run, True)
        if watch:
            self.end_step(watch)

    def drop_eager_run(self) -> None:
        """Call when nodes are about to run unseen: what follows them is not the rest of this history."""
        if watch := self.thread.eager:
            self.stop_guard.call(watch.close)
            self.stop_guard.call(self.armed.review_names)
            self.observer.guard.call(self.observer.take_run, watch)
            self.recorder.take_run(watch)
            self.thread.eager = None
            watch.release()
            self.build_guard.call(self.origins.forget)

    # Stopping.

    def stop_at(
        self, watch: Watch, execution: Execution, hits: Sequence[Target], order: Order | None = None
    ) -> None:
        self.pause(
            Stop(watch, execution, execution, self.user_frames(), hits, order=order, finding=watch.finding)
        )

    def pause(self, stop: Stop) -> None:
        self.thread.stop = stop
        self.thread.step = self.orders.pending = None
        try:
            self.host.pause()
        finally:
            self.thread.stop = None
            self.set_step(self.thread.step)

    def resume(self, motion: Motion) -> bool:
        """At a node stop. True if the stop has only moved, and the thread is to stay paused."""
        thread, stop = self.thread, self.thread.stop
        assert stop
        if motion == "run" or (motion == "continue" and stop.is_over):
            return False
        if stop.move(motion):
            return True
        is_endless = stop.watch is thread.eager and not thread.is_mid_run and thread.pass_ == "forward"
        if stop.order:
            thread.step = Step(motion) if motion in ("into", "over") else None
        elif stop.is_over or (motion == "out" and is_endless):
            self.host.pause_at_next_line()
        elif motion != "continue" and not stop.error:
            thread.step = Step(motion, stop.cursor)
        return False

    def step_into(self, frame: FrameType) -> None:
        """At a Python stop: if the line runs nodes, the step is to end at the first."""
        if not self.lines.calls_user_function(frame):
            self.set_step(Step("into"))

    def set_step(self, step: Step | None) -> None:
        self.thread.step = step
        # A thread may have ended in the middle of a step.
        others = (self._stepping_threads & sys._current_frames().keys()) - {threading.get_ident()}
        self._stepping_threads = others | {threading.get_ident()} if step else others
        self.rearm()
        self.visit_thread()

    def visit_thread(self) -> None:
        """Brings this thread up to date with what is armed."""
        if not self.needs_eager_nodes and self.thread.eager:
            self.drop_eager_run()
        for listener in self.on_thread:
            listener()

    def observing_changed(self) -> None:
        self.rearm()
        self.visit_thread()

    def rearm(self) -> None:
        is_on, is_stepping = (
            not self.stop_guard.broken,
            bool(
                self._stepping_threads
                or self._graphs_running
                or self.checks.by_node.is_on
                or self.board.shows_nodes
            ),
        )
        is_recorded, is_next_recorded = map(self.recorder.wants, (self.last_run, self.last_run + 1))
        is_awaited = bool(self.armed.all or self.orders.pending) or is_recorded or is_next_recorded
        self.is_armed = is_on and (is_stepping or is_awaited)
        wants_all = is_stepping or is_next_recorded or self.orders.is_due(self.last_run + 1)
        self.needs_eager_nodes = is_on and (
            self.gears.review(wants_all or self.observer.is_awake) or wants_all
        )
        self.sees_eager_ops = self.needs_eager_nodes or self.observer.is_awake
        for listener in self.on_rearm:
            listener()

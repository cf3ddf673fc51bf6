"""Messages, stops and breakpoints in pydevd, debugpy's core. Only `pydevd_*.py` has its private names."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal, TypeVar

import pydevd
from _pydevd_bundle import pydevd_comm_constants as codes
from _pydevd_bundle import pydevd_constants
from _pydevd_bundle._debug_adapter.pydevd_base_schema import BaseSchema
from _pydevd_bundle.pydevd_additional_thread_info import set_additional_thread_info
from _pydevd_bundle.pydevd_api import PyDevdAPI
from _pydevd_bundle.pydevd_breakpoints import FunctionBreakpoint, LineBreakpoint
from _pydevd_bundle.pydevd_io import redirect_stream_to_pydb_io_messages_context
from _pydevd_bundle.pydevd_net_command import NetCommand
from _pydevd_bundle.pydevd_process_net_command_json import PyDevJsonCommandProcessor
from _pydevd_bundle.pydevd_save_locals import update_globals_and_locals
from _pydevd_bundle.pydevd_suspended_frames import _ObjectVariable
from _pydevd_bundle.pydevd_thread_lifecycle import resume_threads
from _pydevd_bundle.pydevd_utils import ScopeRequest, convert_dap_log_message_to_expression

from tensordbg.agent.pydevd_life import Editors

T = TypeVar("T")
Json = dict[str, Any]
StepState = tuple[int, int, FrameType | None]
Cause = Literal["step", "breakpoint", "raised", "uncaught", "other thread"]

_RUNNING = {"error": "The thread is not stopped."}
_HAS_CONDITION = (LineBreakpoint.has_condition, FunctionBreakpoint.has_condition)
_STEPS_INTO = (codes.CMD_STEP_INTO, codes.CMD_STEP_INTO_MY_CODE, codes.CMD_STEP_INTO_COROUTINE)
_STEPS_OVER = (codes.CMD_STEP_OVER, codes.CMD_STEP_OVER_MY_CODE)
_STEPS_OUT = (codes.CMD_STEP_RETURN, codes.CMD_STEP_RETURN_MY_CODE)
_CAUSES: dict[int, Cause] = {
    **dict.fromkeys((*_STEPS_INTO, *_STEPS_OVER, *_STEPS_OUT), "step"),
    codes.CMD_STEP_CAUGHT_EXCEPTION: "raised",
    codes.CMD_ADD_EXCEPTION_BREAK: "uncaught",
    codes.CMD_THREAD_SUSPEND: "other thread",
}
_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_enter_tracing, _leave_tracing = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{name}Tracing", ctypes.pythonapi))
    for name in ("Enter", "Leave")
)


@dataclass(frozen=True, slots=True)
class PythonBreakpoint:
    """One of pydevd's, which has just been reached."""

    line: int | None
    function: str | None
    # Applies its condition and hit count as debugpy does, and prints it if it is a logpoint.
    should_stop: Callable[[], bool]


class Pydevd:
    def __init__(self, own_folder: str, has_editor: bool) -> None:
        self._db = db = pydevd.get_global_debugger()
        self._suspend = db.do_wait_suspend
        self.editors = Editors(has_editor)
        is_untraced = db.dont_trace_external_files
        db.dont_trace_external_files = lambda path: path.startswith(own_folder) or is_untraced(path)
        db.clear_dont_trace_start_end_patterns_caches()
        find_inbox = db.get_internal_queue_and_event
        db.get_internal_queue_and_event = lambda thread: ((found := find_inbox(thread))[0], _Bell(*found))

    def leave_forked_child(self) -> None:
        """After `debugpy.listen`, pydevd starts anew there, and must find its classes as they were."""
        self.editors.leave_to_parent()
        LineBreakpoint.has_condition, FunctionBreakpoint.has_condition = _HAS_CONDITION

    # Messages.

    def send_event(self, event: str, body: Json) -> None:
        self._send({"type": "event", "event": event, "body": body})

    def serve(self, key: str, handle: Callable[[Json], object]) -> None:
        """Answers each `evaluate` that has `key`: the one request for which debugpy does not block.

        A call with a `thread`, a `frame` or a `reference` runs on the stopped thread that it is of.
        """
        evaluate = PyDevJsonCommandProcessor.on_evaluate_request

        def answer(_db: object, seq: int, call: Json) -> None:
            try:
                body = {"value": handle(call)}
            except KeyboardInterrupt:
                body = {"error": "Interrupted."}
            except (Exception, SystemExit) as error:
                body = {"error": f"{type(error).__name__}: {error}"}
            self._reply(seq, body)

        def answer_at_stop(db: object, seq: int, call: Json) -> None:
            if self._stopped_thread(call):
                answer(db, seq, call)
            else:
                self._reply(seq, _RUNNING)

        def on_evaluate(processor: object, db: Any, request: Any) -> object:
            call = request.arguments.kwargs.get(key)
            if call is None:
                return evaluate(processor, db, request)
            if not call.keys() & {"thread", "frame", "reference"}:
                answer(db, request.seq, call)
            elif thread := self._stopped_thread(call):
                db.post_method_as_internal_command(thread, answer_at_stop, request.seq, call)
            else:
                self._reply(request.seq, _RUNNING)
            return None

        PyDevJsonCommandProcessor.on_evaluate_request = on_evaluate

    def _reply(self, seq: int, body: Json) -> None:
        reply = {"type": "response", "command": "evaluate", "request_seq": seq, "success": True}
        self._send(reply | {"body": body})

    def _send(self, message: Json) -> None:
        if self.editors.is_connected and (writer := self._db.writer):
            writer.add_command(NetCommand(codes.CMD_RETURN, 0, message, is_json=True))

    def _stopped_thread(self, call: Json) -> str | None:
        frames = self._db.suspended_frames_manager
        with contextlib.suppress(KeyError):
            if "thread" in call:
                thread = BaseSchema._translate_id_from_dap(call["thread"])
                return thread if frames.get_frame_tracker(thread) else None
            reference = _reference(call.get("frame") or call["reference"])[0]
            return frames.get_thread_id_for_variable_reference(reference)  # type: ignore[no-any-return]
        return None

    # Files.

    def library_folders(self) -> list[str]:
        """Those that `justMyCode` leaves out."""
        return (
            list(self._db._files_filtering._get_library_roots())
            if self._db.get_use_libraries_filter()
            else []
        )

    def is_own_file(self, path: str) -> bool:
        return bool(self._db.get_file_type(PyDevdAPI._DummyFrame(path)) == self._db.PYDEV_FILE)

    def is_project_file(self, path: str) -> bool:
        return not self.is_own_file(path) and self._db.in_project_roots_filename_uncached(path)

    def is_filtered_out(self, path: str) -> bool:
        """By `justMyCode` or `rules`."""
        frame = PyDevdAPI._DummyFrame(path)
        return bool(self._db.is_files_filter_enabled and self._db.apply_files_filter(frame, path, False))

    # Threads and stops.

    def thread_id(self) -> int:
        return int(BaseSchema._translate_id_to_dap(_current_thread_id()))

    def untraced(self, work: Callable[..., T], *args: object) -> T:
        state = _thread_state()
        _enter_tracing(state)
        try:
            return work(*args)
        finally:
            _leave_tracing(state)

    def pause(self, frame: FrameType) -> None:
        """Stops here and now; `debugpy.breakpoint()` would wait for the next line of user code."""
        thread = threading.current_thread()

        def wait() -> None:
            set_additional_thread_info(thread)
            self._db.notify_thread_created(_current_thread_id(), thread)
            self._db.set_suspend(thread, codes.CMD_SET_BREAK)
            # Only now: an editor that leaves from here on resumes this thread.
            if self.editors.is_ready():
                self._wait(thread, frame, "line", None)
            else:
                self._run_free(thread)

        # pydevd expects to wait inside a trace callback, and deadlocks otherwise from Python 3.12.
        self.untraced(wait)

    def _wait(self, thread: Any, *args: Any, **kwargs: Any) -> None:
        try:
            self._suspend(thread, *args, **kwargs)
        except KeyboardInterrupt:
            # pydevd would take the thread for stopped, and stop it again wherever it next traces it.
            self._run_free(thread)
            raise
        finally:
            self._answer_latecomers()

    def _run_free(self, thread: Any) -> None:
        """Goes on with no step pending."""
        self.set_step_state()
        _go_on(thread)

    def _answer_latecomers(self) -> None:
        """A request that came as the thread was leaving its stop would wait for the next, if there is one."""
        # Requests are taken under this lock, so none is on its way into the inbox.
        with self._db._main_lock:
            inbox, _ = self._db.get_internal_queue_and_event(_current_thread_id())
        for _ in range(inbox.qsize()):
            with contextlib.suppress(Exception):
                inbox.get_nowait().do_it(self._db)

    def stop_at_uncaught(self, error: BaseException) -> None:
        """If the editor has asked for that."""
        thread, raised = threading.current_thread(), (type(error), error, error.__traceback__)
        self._db.notify_thread_created(_current_thread_id(), thread)
        self.untraced(
            self._db.stop_on_unhandled_exception, self._db, thread, set_additional_thread_info(thread), raised
        )

    def intercept_stops(
        self,
        around: Callable[[FrameType, Cause, BaseException | None, Callable[[], None]], bool],
        is_in_our_work: Callable[[], bool],
    ) -> None:
        """`around` gets each stop of pydevd's own, and either waits or returns False to go on."""

        def wait(thread: Any, frame: FrameType, event: str, arg: Any, *args: Any, **kwargs: Any) -> None:
            error = arg[1] if event == "exception" and arg else None
            cause = _CAUSES.get(thread.stop_reason, "breakpoint")
            if is_in_our_work():
                # It may hold our locks. A pause stays due, and comes at the next line that is traced.
                if cause != "other thread":
                    _go_on(thread)
            elif not self.editors.wait():
                self._run_free(thread)
            elif not around(
                frame, cause, error, lambda: self._wait(thread, frame, event, arg, *args, **kwargs)
            ):
                _go_on(thread)

        self._db.do_wait_suspend = wait

    def mute_skipped_frames(self, is_muted: Callable[[], bool]) -> None:
        """pydevd says that a Step Into has skipped a library, which is beside the point for a node."""
        notify = self._db.notify_skipped_step_in_because_of_filters
        self._db.notify_skipped_step_in_because_of_filters = lambda frame: is_muted() or notify(frame)

    def step_state(self) -> StepState:
        info = set_additional_thread_info(threading.current_thread())
        return info.pydev_step_cmd, info.pydev_original_step_cmd, info.pydev_step_stop

    def set_step_state(self, state: StepState = (-1, -1, None)) -> None:
        info = set_additional_thread_info(threading.current_thread())
        info.pydev_step_cmd, info.pydev_original_step_cmd, info.pydev_step_stop = state
        info.update_stepping_info()

    def step_ends_in(self, frame: FrameType) -> bool:
        command, _, stop = self.step_state()
        return command in _STEPS_INTO or (command in _STEPS_OVER and stop is frame)

    def step_over(self, frame: FrameType) -> None:
        command = codes.CMD_STEP_OVER_MY_CODE if self._db.get_use_libraries_filter() else codes.CMD_STEP_OVER
        self.set_step_state((command, command, frame))
        self._db.set_trace_for_frame_and_parents(threading.get_ident(), frame)
        if pydevd_constants.PYDEVD_USE_SYS_MONITORING:
            pydevd.pydevd_sys_monitoring.restart_events()

    # Breakpoints.

    def intercept_breakpoints(self, decide: Callable[[FrameType, PythonBreakpoint], bool]) -> None:
        db = self._db
        check, compose = db.handle_breakpoint_condition, db.handle_breakpoint_expression

        def should_stop(info: Any, point: Any, frame: FrameType) -> bool:
            if (point.condition or point.hit_condition) and not check(info, point, frame):
                return False
            if point.is_logpoint:
                compose(point, info, frame)
                self.send_event("output", {"category": "stdout", "output": f"{info.pydev_message}\n"})
            return not point.is_logpoint

        def on_condition(info: Any, point: Any, frame: FrameType) -> object:
            if not isinstance(point, LineBreakpoint | FunctionBreakpoint):
                return check(info, point, frame)
            line = getattr(point, "line", None)
            reached = PythonBreakpoint(
                line, None if line else point.func_name, lambda: should_stop(info, point, frame)
            )
            return decide(frame, reached)

        def on_expression(point: Any, info: Any, frame: FrameType) -> None:
            # pydevd composes a logpoint's text first, which in graph code could add nodes.
            if not isinstance(point, LineBreakpoint):
                compose(point, info, frame)

        LineBreakpoint.has_condition = FunctionBreakpoint.has_condition = True
        db.handle_breakpoint_condition, db.handle_breakpoint_expression = on_condition, on_expression

    def set_line_breakpoints(self, path: str, by_line: Mapping[int, tuple[int, str, str, str]]) -> None:
        """Each has an id, a condition, a hit count and a log message."""
        api = PyDevdAPI()
        api.remove_all_breakpoints(self._db, path)
        for line, (number, condition, hit_count, message) in by_line.items():
            hits = PyDevJsonCommandProcessor._get_hit_condition_expression(None, hit_count)
            text = convert_dap_log_message_to_expression(message) if message else None
            api.add_breakpoint(
                self._db,
                path,
                "python-line",
                number,
                line,
                condition,
                "None",
                text,
                "ALL",
                hits,
                bool(message),
            )

    # Variables. These run on the stopped thread.

    def frame(self, frame_id: int) -> FrameType:
        return self._db.find_frame(_current_thread_id(), _reference(frame_id)[0])  # type: ignore[no-any-return]

    def top_frame(self) -> FrameType:
        return next(iter(self._db.suspended_frames_manager.get_frames_list(_current_thread_id())))  # type: ignore[no-any-return]

    def assign(self, frame: FrameType, names: Mapping[str, object]) -> None:
        before = {**frame.f_globals, **frame.f_locals}
        update_globals_and_locals(before | dict(names), before, frame)

    def publish(self, expression: str, value: object, context: str = "", style: Json | None = None) -> Json:
        """Describes a value in DAP's terms. From then on, debugpy serves its children."""
        tracker = self._db.suspended_frames_manager.get_frame_tracker(_current_thread_id())
        variable = _ObjectVariable(
            self._db, expression, value, tracker._register_variable, evaluate_name=expression
        )
        limits = ("maxstring_outer", "maxstring_inner", "maxother_outer", "maxother_inner")
        data: Json = variable.get_var_data(
            style, context, **dict.fromkeys(limits if context == "clipboard" else (), 2**64)
        )
        if data["variablesReference"]:
            data["variablesReference"] = BaseSchema._translate_id_to_dap(data["variablesReference"])
        return data

    def value(self, reference: int) -> object:
        return self._db.suspended_frames_manager.get_variable(_reference(reference)[0]).value

    def child(self, reference: int, name: str) -> object:
        identity, scope = _reference(reference)
        parent = self._db.suspended_frames_manager.get_variable(identity)
        found = parent.get_child_variable_named(name, scope=scope)
        return found and found.value

    def printing_to_console(self) -> contextlib.AbstractContextManager[object]:
        if self._db.is_output_redirected:
            return contextlib.nullcontext()
        return redirect_stream_to_pydb_io_messages_context()  # type: ignore[no-any-return]

    def later(self, work: Callable[[], None]) -> None:
        """On this thread, after the requests that are waiting."""
        self._db.post_method_as_internal_command(_current_thread_id(), lambda db: work())


class _Bell:
    """A stopped thread takes one request for each ring, so of two that come together one would wait 0.2 s."""

    def __init__(self, requests: Any, rung: threading.Event) -> None:
        self._requests, self._rung, self.set, self.clear = requests, rung, rung.set, rung.clear

    def wait(self, seconds: float) -> None:
        if self._requests.empty():
            self._rung.wait(seconds)


def _go_on(thread: Any) -> None:
    resume_threads("*", except_thread=thread)
    thread.additional_info.pydev_state = pydevd_constants.STATE_RUN
    thread.additional_info.update_stepping_info()


def _current_thread_id() -> str:
    return str(pydevd_constants.get_current_thread_id(threading.current_thread()))


def _reference(dap_id: int) -> tuple[int, Any]:
    found = BaseSchema._translate_id_from_dap(dap_id)
    return (found.variable_reference, found) if isinstance(found, ScopeRequest) else (found, None)

"""What the editor has been shown of a native stop: threads, frames and variables, by their ids."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.dap.wire import Json
from tensordbg.native.stack import Frame, NativeFrame
from tensordbg.native.stop import Stop
from tensordbg.native.target import Thread
from tensordbg.native.values import Variable
from tensordbg.views.panels import Viewers

# Added to the system's id of a thread, since debugpy counts its own from 1.
THREADS = 1 << 30


@dataclass(frozen=True, slots=True)
class Parent:
    variable: Variable
    frame: Frame
    # For a change to one of its children, if that is not an assignment.
    change: Callable[[str, str], Awaitable[str]] | None = None


class Shown:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.viewers = Viewers()
        self.threads: list[Json] = []
        self.sources: dict[int, str] = {}
        self._frames: dict[int, Frame] = {}
        self._parents: dict[int, Parent] = {}

    def announce(self, stop: Stop) -> None:
        self.viewers.leave()
        self._frames.clear()
        self._parents.clear()
        self.threads = [{"id": THREADS + each.id, "name": _title(each)} for each in stop.threads.values()]
        body = {"threadId": THREADS + stop.thread.id, "allThreadsStopped": True, "reason": stop.reason}
        extras = {"description": stop.description, "hitBreakpointIds": stop.hits}
        self._session.editor.event("stopped", body | {key: value for key, value in extras.items() if value})

    def say_continued(self) -> None:
        self._session.editor.event(
            "continued", {"threadId": self.threads[0]["id"], "allThreadsContinued": True}
        )

    def withdraw(self) -> None:
        """The editor is to list debugpy's threads again, and a Python stop that has lasted."""
        session = self._session
        self.viewers.leave()
        self._parents.clear()
        for thread in self.threads if session.has_agent else ():
            session.editor.event("thread", {"reason": "exited", "threadId": thread["id"]})
        for number in session.threads:
            session.editor.event("thread", {"reason": "started", "threadId": number})
        if session.python_stop:
            session.editor.event("stopped", session.python_stop)

    def thread(self, stop: Stop, number: int) -> Thread:
        return stop.threads.get(number - THREADS, stop.thread)

    def frame(self, number: int) -> Frame:
        if number not in self._frames:
            raise Refusal("That frame is from an earlier stop.")
        return self._frames[number]

    def parent(self, reference: int) -> Parent:
        if reference not in self._parents:
            raise Refusal("That variable is from an earlier stop.")
        return self._parents[reference]

    def add_frame(self, frame: Frame) -> Json:
        number = next((n for n, each in self._frames.items() if each is frame), 0) or self._session.new_id()
        self._frames[number] = frame
        described = {"id": number, "name": frame.name, "line": 0, "column": 0}
        if isinstance(frame, NativeFrame):
            # VS Code folds a row of subtle frames into one, if each has a source.
            hint = "normal" if frame.is_users or not frame.level else "subtle"
            source = _file(frame.path) if frame.path else self._no_source(frame)
            return described | {
                "source": source,
                "line": frame.line if frame.path else 1,
                "column": 1,
                "presentationHint": hint,
            }
        if frame.position is None:
            return described | {"presentationHint": "label"}
        position = dict(frame.position)
        return described | ({"source": _file(position.pop("path"))} | position if position else {})

    def add_variable(self, parent: Parent) -> Json:
        variable, reference = parent.variable, 0
        if variable.children:
            reference = self._session.new_id()
            self._parents[reference] = parent
        extras = {"type": variable.kind, "evaluateName": variable.expression}
        return {"name": variable.name, "value": variable.text, "variablesReference": reference} | {
            k: v for k, v in extras.items() if v
        }

    def _no_source(self, frame: NativeFrame) -> Json:
        library = frame.library or "generated code"
        why = f"It is in {library}, which has no debug information."
        if frame.missing:
            why = (
                f'It was built from {frame.missing}.\nSay where that is with "sourceFileMap" in launch.json.'
            )
        advice = "For its instructions, type -exec disassemble in the Debug Console."
        text = f"There is no source for {frame.name}.\n{why}\n\n{advice}\n"
        reference = next((n for n, each in self.sources.items() if each == text), 0) or self._session.new_id()
        self.sources[reference] = text
        return {"name": library, "sourceReference": reference, "origin": "no source"}


def _file(path: str) -> Json:
    return {"name": os.path.basename(path), "path": path}


def _title(thread: Thread) -> str:
    return "GPU block {} thread {}".format(*thread.place) if thread.place else thread.name

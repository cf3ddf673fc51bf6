"""Routes messages between the editor and debugpy, and sees to it that nothing outlives the session."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Coroutine
from typing import IO, TYPE_CHECKING

from tensordbg.dap import agents, annotations, attach, breakpoints, evaluation, launch, motion, stack, views
from tensordbg.dap.native import kinds
from tensordbg.dap.peer import Peer, Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json, Malformed
from tensordbg.jobs.hub import Hub

if TYPE_CHECKING:
    from tensordbg.dap.native.routing import Routes

_FAMILIES = (launch, attach, breakpoints, stack, evaluation, motion, annotations, views)
_HANDLERS: dict[str, Handler] = {
    command: handler for family in _FAMILIES for command, handler in family.HANDLERS.items()
}
# debugpy never answers a request that it does not know, and then answers no other either.
_FORWARDED = {"disconnect", "threads", "variables", "modules"}
_FORWARDED |= {"gotoTargets", "setDebuggerProperty", "setPydevdSourceMap"}
_SECONDS_TO_EXIT = 3
# It would open a port for further editors, with no token, on which any user of the machine could attach.
# It would also read every installed package's metadata, for a log that is off.
_DEBUGPYS_ADAPTER = """
import runpy
from debugpy.adapter import clients
from debugpy.common import log
clients.listener, clients.serve = None, lambda host, port: (host, port)
log.describe_environment = lambda header: None
runpy.run_module("debugpy.adapter", run_name="__main__")
"""


def serve() -> None:
    """On standard input and output, until the editor disconnects."""
    # Our own handle on the input: Python aborts at exit if a thread is still reading sys.stdin.
    asyncio.run(_serve(open(sys.stdin.fileno(), "rb", closefd=False), sys.stdout.buffer))  # noqa: SIM115


async def _serve(reader: IO[bytes], writer: IO[bytes]) -> None:
    adapter = subprocess.Popen(
        [sys.executable, "-P", "-c", _DEBUGPYS_ADAPTER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert adapter.stdin and adapter.stdout
    session = Session(Peer("The editor", reader, writer), Peer("debugpy", adapter.stdout, adapter.stdin))
    try:
        await _Router(session).run()
    finally:
        # debugpy takes the end of its input as an order to end the script.
        with contextlib.suppress(OSError):
            adapter.stdin.close()
        if session.hub:
            session.hub.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            adapter.wait(_SECONDS_TO_EXIT)
        if adapter.returncode != 0 and session.process_id and not session.is_attached:
            with contextlib.suppress(OSError):
                os.kill(session.process_id, getattr(signal, "SIGKILL", signal.SIGTERM))
        adapter.kill()


class _Router:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_over = asyncio.Event()
        self._has_terminated = False
        self._native: Routes | None = None

    async def run(self) -> None:
        session = self._session
        session.editor.listen(self._from_editor)
        session.editor.translate = lambda message: session.paths.for_editor(message)
        session.use = self._use
        self._use(session.debugpy)
        self._start(self._end_with_editor())
        self._start(self._release_from_gdb())
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(number, self._is_over.set)
        await self._is_over.wait()
        if self._native:
            await self._native.link.close()

    def _use(self, debugpy: Peer) -> None:
        self._session.debugpy = debugpy
        debugpy.listen(self._from_debugpy)
        self._start(self._end_with_debugpy(debugpy))

    async def _end_with_editor(self) -> None:
        await self._session.editor.closed.wait()
        self._is_over.set()

    async def _release_from_gdb(self) -> None:
        """At a stop, gdb would not notice that the script has been killed, and would keep its corpse."""
        await self._session.has_died.wait()
        if self._native and self._native.link.frozen.is_set():
            await self._native.link.close()

    async def _end_with_debugpy(self, debugpy: Peer) -> None:
        await debugpy.closed.wait()
        session = self._session
        if not self._has_terminated and debugpy is session.debugpy:
            self._has_terminated = True
            if not session.is_attached:
                session.say("debugpy has exited, which ends the session.")
            session.editor.event("terminated")

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _from_editor(self, message: Json | Malformed) -> None:
        if isinstance(message, Malformed):
            self._session.say(f"Ignored a malformed DAP message: {message.why}.")
        elif message["type"] == "request":
            self._start(self._answer(message))

    async def _answer(self, request: Json) -> None:
        session, command = self._session, request["command"]
        outcome: Json | Refusal
        try:
            outcome = await self._handle(command, session.paths.from_editor(request.get("arguments") or {}))
        except Refusal as refusal:
            outcome = refusal
        except KeyError as missing:
            outcome = Refusal(f"The {command} request has no {missing}.")
        except Exception as error:
            outcome = Refusal(f"The {command} request could not be handled: {error!r}")
        session.editor.respond(request, outcome)
        while session.follow_ups:
            session.editor.event(*session.follow_ups.pop(0))
        if command == "disconnect":
            self._is_over.set()

    async def _handle(self, command: str, arguments: object) -> Json:
        if not isinstance(arguments, dict):
            raise Refusal(f'The "arguments" of the {command} request are not an object.')
        program = kinds.executable(arguments) if command == "launch" else None
        if not self._native and (program or kinds.is_native(command, arguments, self._session.launch)):
            from tensordbg.dap.native.routing import Routes

            self._native = Routes(self._session, self._handle_for_python)
        if self._native:
            return await (
                self._native.launch_program(program, arguments)
                if program
                else self._native.handle(command, arguments)
            )
        return await self._handle_for_python(command, arguments)

    async def _handle_for_python(self, command: str, arguments: Json) -> Json:
        if command in _HANDLERS:
            return await _HANDLERS[command](self._session, arguments)
        if command not in _FORWARDED:
            raise Refusal(f"tensordbg has no request named {command!r}.")
        if command != "disconnect":
            return await self._session.debugpy.request(command, arguments)
        # After `terminated`, debugpy is already shutting down and may fail an assertion over this.
        if not self._has_terminated:
            self._has_terminated = True
            if self._session.hub:
                await asyncio.to_thread(self._session.hub.close)
            with contextlib.suppress(Refusal, TimeoutError):
                await asyncio.wait_for(self._session.debugpy.request(command, arguments), _SECONDS_TO_EXIT)
        return {}

    def _from_debugpy(self, message: Json | Malformed) -> None:
        if isinstance(message, Malformed):
            self._session.say(f"Ignored a malformed message from debugpy: {message.why}.")
        elif message["type"] == "request":
            self._start(self._ask_editor(message))
        else:
            self._on_event(message["event"], message.get("body") or {})

    async def _ask_editor(self, request: Json) -> None:
        session, arguments = self._session, request.get("arguments") or {}
        if session.is_attached and request["command"] != "startDebugging":
            return session.debugpy.respond(request, Refusal("An attached script may not ask for that."))
        if session.is_attached:
            arguments = attach.for_child(session, arguments.get("configuration") or {})
        try:
            return session.debugpy.respond(
                request, await session.editor.request(request["command"], arguments)
            )
        except Refusal as refusal:
            return session.debugpy.respond(request, refusal)

    def _on_event(self, event: str, body: Json) -> None:
        session = self._session
        if event in ("stopped", "continued") and self._native and self._native.link.frozen.is_set():
            return self._native.link.held_events.append(lambda: self._on_event(event, body))
        match event:
            case "initialized":
                return self._start(self._initialize())
            case "tensordbgNotice":
                return session.say(body["text"])
            case "tensordbgStop":
                session.stops[body["threadId"]] = body["details"]
                return None
            case "progressStart" | "progressEnd":
                session.tasks ^= {body["progressId"]}
                if not session.shows_progress:
                    return None
            case "stopped":
                body, taker, session.at_next_stop = (
                    motion.stopped_event(session, body),
                    session.at_next_stop,
                    None,
                )
                return self._start(taker(body)) if taker else session.announce_stop(body)
            case "breakpoint":
                number = body["breakpoint"].get("id")
                body["breakpoint"]["id"] = session.aliases.get(number, number)
            case "thread":
                (session.threads.add if body["reason"] == "started" else session.threads.discard)(
                    body["threadId"]
                )
            case "process":
                session.process_id = body.get("systemProcessId")
            # Only we may ask for a session.
            case "tensordbgChild":
                return None
            # debugpy sends these before `initialize` is answered, which the protocol forbids.
            case "output" if body.get("category") == "telemetry":
                return None
            case "debugpySockets" if not session.launch:
                return None
            case "exited":
                session.process_id = None
            case "terminated":
                self._has_terminated = True
                if session.hub and session.hub.processes:
                    return self._start(self._end_after_children(session.hub))
        return session.editor.event(event, body)

    async def _end_after_children(self, hub: Hub) -> None:
        await asyncio.to_thread(hub.wait_for_the_rest, None)
        self._session.editor.event("terminated")

    async def _initialize(self) -> None:
        await agents.load(self._session)
        # A script that is running keeps its checks until the editor has chosen.
        if self._session.has_agent and not self._session.is_attached:
            await breakpoints.set_exception_breakpoints(self._session, {"filters": []})
        self._session.editor.event("initialized")

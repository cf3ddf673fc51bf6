"""Hosts the engine for `tensordbg run`, without debugpy. At a stop it serves the terminal's commands."""

import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Client
from pathlib import Path
from types import FrameType
from typing import NoReturn

from tensordbg.agent import link
from tensordbg.agent.plain_host import PlainHost
from tensordbg.commands.completion import complete
from tensordbg.commands.interpreter import Interpreter
from tensordbg.commands.live import LiveSession
from tensordbg.commands.session import Reply
from tensordbg.engine.engine import Engine
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.stepping import Motion, Step


class TerminalHost(PlainHost):
    def __init__(self, address: str, state_folder: Path, launch: Launch | None) -> None:
        self._connection = Client(address)
        self._requests: queue.SimpleQueue[link.Message] = queue.SimpleQueue()
        self._sending = threading.RLock()
        # One thread has the prompt at a time.
        self._prompting = threading.RLock()
        self._is_paused = self._is_interrupted = False
        self._executing: int | None = None
        self._process = os.getpid()
        self.has_paused = False
        self.engine = Engine(self, state_folder, launch)
        self.session = LiveSession(self.engine)
        self._interpreter = Interpreter(self.session)
        self.spawn(self._read)
        signal.signal(signal.SIGINT, self._on_interrupt)

    @property
    def is_in_first_process(self) -> bool:
        return os.getpid() == self._process

    def pause(self) -> None:
        with self._prompting, self.engine.looking(), self.engine.observer.at_stop():
            self._is_paused, self._is_interrupted, self.has_paused = True, False, True
            try:
                while self._stays(self._serve()):
                    pass
            finally:
                self._is_paused = False

    def say(self, text: str) -> None:
        self._send(
            lines=[
                [(f"tensordbg: {each}" if not n else each, "mark")] for n, each in enumerate(text.split("\n"))
            ]
        )

    def log(self, text: str) -> None:
        self._send(lines=[[(text, "")]])

    def show_task(self, number: int, title: str | None) -> None:
        if title:
            self._send(lines=[[(f"{title}… Ctrl-C cancels.", "dim")]])

    def _serve(self) -> Motion:
        interpreter = self._interpreter
        reply, request = self._interruptibly(interpreter.arrival), link.Message()
        while reply.motion is None:
            self._send(
                lines=reply.lines,
                prompts=True,
                mayPage=bool(request),
                usesMouse=interpreter.prompt.settings["mouse_mode"],
            )
            while "typed" in (request := self._requests.get()):
                self._send(completions=complete(interpreter.prompt, request["typed"]))
            interpreter.prompt.width = request["width"]
            reply = self._interruptibly(lambda: interpreter.execute(request["command"]))
        self._send(lines=reply.lines)
        return self._exit() if reply.motion == "exit" else reply.motion

    def _interruptibly(self, work: Callable[[], Reply]) -> Reply:
        self._executing = threading.get_ident()
        try:
            with self.engine.observer.index.answering(), self.engine.tasks.running("Working"):
                return work()
        finally:
            self._executing = None

    def _stays(self, motion: Motion) -> bool:
        engine = self.engine
        if engine.thread.stop:
            return engine.resume(motion)
        # Without a node to go on from, either step ends at the next one that suits it.
        engine.set_step(Step(motion) if motion in ("into", "over") else None)
        return False

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._executing == threading.get_ident():
            raise KeyboardInterrupt
        if not self.is_in_first_process or self.engine.tasks.cancel() or self._is_paused:
            return
        self.engine.orders.pending = None
        if self._is_interrupted:
            return self.pause()
        self._is_interrupted = True
        self.say("Stopping at the next node. Ctrl-C again stops in Python at once.")
        return self.engine.set_step(Step("into"))

    def _send(self, **message: object) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with self._sending, contextlib.suppress(OSError):
            link.send(self._connection, **message)

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._requests.put(link.receive(self._connection))
        self._exit()

    def _exit(self) -> NoReturn:
        """From within a framework's hook, an exception might be caught, or leave its threads waiting."""
        self.engine.observer.flush()
        self.engine.health.finish()
        self.engine.recorder.close()
        if player := self.session.player:
            player.contents.scratch.cleanup()
        self._send(lines=[])
        os._exit(0)

"""Starts the script, and passes commands and their output between it and the user."""

import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from tensordbg.agent import link
from tensordbg.terminal.screen import Screen
from tensordbg.terminal.starting import Script

_SECONDS_BETWEEN_LOOKS = 0.1


def debug_script(script: Script) -> int:
    script = script.checked()
    given = (script.is_module, script.ticket().fields)
    return debug(lambda address: script.command("tensordbg.agent.terminal_start", address, *given))


def debug(command_for: Callable[[str], list[str]]) -> int:
    """The command is to report to the address that it is given. Returns its exit code."""
    with Listener() as listener:
        command = command_for(listener.address)
        # Piped input is the commands, and not the script's.
        stdin = None if sys.stdin.isatty() else subprocess.DEVNULL
        script = subprocess.Popen(command, stdin=stdin)
        # Ctrl-C reaches the script's process too, which knows what to do with it.
        signal.signal(signal.SIGINT, lambda *_: None)
        threading.Thread(target=_knock_at_exit, args=[script, listener.address], daemon=True).start()
        connection = listener.accept()
    with connection, contextlib.suppress(EOFError, OSError):
        _converse(connection, script)
    code_or_signal = script.wait()
    return code_or_signal if code_or_signal >= 0 else 128 - code_or_signal


def _knock_at_exit(script: "subprocess.Popen[bytes]", address: str) -> None:
    """So that we do not wait for a process that died before it could connect."""
    script.wait()
    with contextlib.suppress(OSError):
        Client(address).close()


def _converse(connection: "Connection[Any, Any]", script: "subprocess.Popen[bytes]") -> None:
    def complete(typed: str) -> tuple[int, list[str]]:
        link.send(connection, typed=typed)
        while "completions" not in (message := link.receive(connection)):
            screen.show(message["lines"], may_page=False)
        length, words = message["completions"]
        return length, words

    screen = Screen(complete)
    # A child of the script's may keep the connection open.
    while (
        (is_waiting := connection.poll(_SECONDS_BETWEEN_LOOKS))
        or script.returncode is None
        or connection.poll()
    ):
        if is_waiting:
            message = link.receive(connection)
            screen.show(message["lines"], may_page=message.get("mayPage", False))
            if message.get("prompts"):
                link.send(connection, command=screen.ask(message["usesMouse"]), width=screen.width)

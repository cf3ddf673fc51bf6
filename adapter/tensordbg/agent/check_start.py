"""The main program of the script's process under `tensordbg check`."""

import _thread
import atexit
import json
import os
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

from tensordbg.agent import scripts
from tensordbg.agent.plain_host import PlainHost
from tensordbg.engine.engine import Engine
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.recording.choice import Request
from tensordbg.engine.values import Values
from tensordbg.store.files import STATE_FOLDER, replacing
from tensordbg.tensors.text import summary

# For a script that catches the request to end, or takes long over it.
_SECONDS_TO_END = 20
_MOST_TENSORS = 8


class CheckHost(PlainHost):
    def __init__(self, outcome: Path, launch: Launch | None) -> None:
        self._outcome = outcome
        self._process = os.getpid()
        self._is_ending = threading.Lock()
        self.engine = Engine(self, Path(STATE_FOLDER).absolute(), launch)

    def pause(self) -> None:
        """Ends the script, and lets it close its files."""
        self.conclude()
        self.spawn(_exit_later)
        if threading.current_thread() is not threading.main_thread():
            _thread.interrupt_main()
        raise SystemExit(1)

    def say(self, text: str) -> None:
        print(f"tensordbg: {text}", file=sys.__stderr__, flush=True)

    log = say

    def show_task(self, number: int, title: str | None) -> None:
        if title:
            self.engine.say_once(f"{title}…")

    def conclude(self) -> None:
        if os.getpid() != self._process or not self._is_ending.acquire(blocking=False):
            return
        engine, checks = self.engine, self.engine.checks
        if not any(engine.frameworks):
            checks.cannot_watch("The script imported no supported framework, so nothing was checked.")
        outcome = {
            "findings": [asdict(each) for each in checks.records[:1]],
            "values": engine.post_mortem_guard.call(self._values) or [],
            "blind_spots": checks.blind_spots,
        }
        with replacing(self._outcome) as file:
            file.write(json.dumps(outcome).encode())
        if engine.recorder.is_on:
            engine.close_files()
        if not checks.records:
            checks.finish()
        checks.switch_off()

    def _values(self) -> list[tuple[str, str, str]]:
        stop, values = self.engine.thread.stop, Values(self.engine.frameworks, None)
        if stop is None:
            return []
        groups = {"input": stop.cursor.inputs, "output": stop.cursor.outputs}
        if forward := stop.viewpoint.forward():
            groups = {"forward input": forward.inputs, "forward output": forward.outputs} | groups
        with self.engine.frameworks.inspecting():
            return [
                (role, tensor.name, summary(values.view(tensor)))
                for role, tensors in groups.items()
                for tensor in tensors[:_MOST_TENSORS]
            ]


def start(outcome: str, is_module: bool, checks: list[list[str]], record: Request | None) -> None:
    launch = scripts.take_launch(is_module)
    # A recording gets its graphs from those that the index observes.
    host = CheckHost(Path(outcome), launch if record else None)
    # After the script's other threads have ended.
    atexit.register(host.conclude)
    if not scripts.run(host.engine, launch.script, is_module, checks, record):
        host.conclude()
        sys.exit(1)


def _exit_later() -> None:
    time.sleep(_SECONDS_TO_END)
    os._exit(1)

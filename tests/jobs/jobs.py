"""Jobs as a terminal starts them, and the processes that they leave."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time

import psutil
import pytest

from dap_client import PATIENCE, is_alive

TORCHRUN = ["--standalone", "--nproc-per-node", "2"]


def eventually(holds, what=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline, what()
        time.sleep(0.02)
    return found


def family_of(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def assert_all_end(family):
    try:
        eventually(
            lambda: not any(map(is_alive, family)), lambda: [p.cmdline() for p in family if is_alive(p)]
        )
    finally:
        for each in filter(is_alive, family):
            each.kill()


class Job:
    """A command in a terminal of its own, whose two outputs are read as they come."""

    def __init__(self, folder, *command, **environment):
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.output += line

    def expect(self, pattern):
        def look():
            has_ended = not self._reader.is_alive()
            found = re.search(pattern, self.output)
            assert found or not has_ended, self.output
            return found

        return eventually(look, lambda: self.output)

    @property
    def attach_file(self):
        return self.expect(r"attach configuration is in (.*)")[1]

    @property
    def configuration(self):
        with open(self.attach_file) as file:
            return json.load(file) | {"pathMappings": []}

    def end(self, code=0):
        assert self.process.wait(PATIENCE) == code, self.output
        self._reader.join(PATIENCE)
        assert "A fault in tensordbg" not in self.output, self.output
        return self.output


@pytest.fixture
def start_job(folder):
    started = []

    def start(*command, where=folder, **environment):
        started.append(Job(where, *command, **environment))
        return started[-1]

    yield start
    for each in started:
        for process in family_of(each.process) if each.process.poll() is None else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def tensordbg(start_job, python):
    """Starts `run` or `check`."""
    return lambda verb, *words, **options: start_job(
        sys.executable, "-m", "tensordbg", verb, "--python", python, *words, **options
    )


@pytest.fixture
def children_of(new_debugger):
    """Attaches to so many children of a session, as an editor does. Gives their sessions by name."""

    def attach(parent, count, *lines, **options):
        configurations = (parent.child_configuration() for _ in range(count))
        return {
            c["name"]: new_debugger().attach(parent.script, *lines, **options, **c) for c in configurations
        }

    return attach

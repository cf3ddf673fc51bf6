"""A process that runs `serve.py`, and times steps when asked."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from dap_client import Debugger, Script

SERVER = Path(__file__).parent / "serve.py"
# Otherwise glibc returns pages between steps in some processes and not in others.
ENVIRONMENT = os.environ | {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
# The idle threads of conda's OpenMP would spin through the next side's turn.
ENVIRONMENT |= {"KMP_BLOCKTIME": "1"}
# So that several can share a GPU.
ENVIRONMENT |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
DEBUGPY, TENSORDBG = ["debugpy.adapter"], ["tensordbg", "dap"]


def command(python, runner=""):
    return [sys.executable, "-m", "tensordbg", runner, "--python", python] if runner else [python]


def debugger(python, adapter=TENSORDBG):
    return Debugger(python, command=[sys.executable, "-m", *adapter])


def at_terminal(python, runner=""):
    return lambda arguments: subprocess.Popen(
        [*command(python, runner), SERVER, *arguments], env=ENVIRONMENT, stdout=2
    )


def under_debugger(python, adapter, filters=("uncaught", "nonfinite")):
    options = {"env": ENVIRONMENT, "subProcess": False, "filters": filters}
    return lambda arguments: debugger(python, adapter).launch(Script(SERVER), args=arguments, **options)


class Side:
    def __init__(self, start, framework, has_own_checker=False):
        """`start` takes the server's arguments, and returns a process or a debugger."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
            self.debugger = start([port, f"models.{framework}_models", *["own_checker"] * has_own_checker])
            with server.accept()[0] as link:
                self._link = link.makefile("rw")
        self._process = psutil.Process(int(self._link.readline()))
        # Its idle threads would spin through the other sides' turns.
        self._spins = framework == "mindspore"

    def time(self, case, seconds):
        self._process.resume()
        print(seconds, *case, sep=";", file=self._link, flush=True)
        taken = float(self._link.readline())
        if self._spins:
            self._process.suspend()
        return taken

    def close(self):
        self._process.resume()
        self._link.close()
        if isinstance(self.debugger, Debugger):
            self.debugger.finish()
            self.debugger.close()
        else:
            assert self.debugger.wait() == 0, "The script failed."

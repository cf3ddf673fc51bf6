"""A process that runs `serve.py`, and times steps when asked."""

import os
import socket
import sys
from pathlib import Path

from dap_client import Debugger, Script

SERVER = Path(__file__).parent / "serve.py"
# Otherwise glibc returns pages between steps in some processes and not in others.
ENVIRONMENT = os.environ | {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
DEBUGPY, TENSORDBG = ["debugpy.adapter"], ["tensordbg", "dap"]


def under_debugger(python, adapter, filters=("uncaught", "nonfinite")):
    def start(arguments):
        debugger = Debugger(python, command=[sys.executable, "-m", *adapter])
        debugger.launch(Script(SERVER), args=arguments, env=ENVIRONMENT, subProcess=False, filters=filters)
        return lambda: (debugger.finish(), debugger.close())

    return start


class Side:
    def __init__(self, start, words):
        """`start` takes the server's arguments, and returns what waits for its end."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            self._finish = start([str(server.getsockname()[1]), *words])
            with server.accept()[0] as link:
                self._link = link.makefile("rw")

    def time(self, case, seconds):
        print(seconds, *case, sep=";", file=self._link, flush=True)
        return float(self._link.readline())

    def close(self):
        self._link.close()
        self._finish()

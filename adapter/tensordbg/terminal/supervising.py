"""Runs a job to its end, for the commands that have no prompt."""

import contextlib
import signal
import subprocess
from collections.abc import Mapping

from tensordbg.jobs.hub import Hub

# For the children of a script that has failed, which may be closing their files.
_SECONDS_AFTER_FAILURE = 5


def supervise(command: list[str], environment: Mapping[str, str], hub: Hub) -> int:
    """Returns the script's exit code, or minus the signal that ended it."""
    with contextlib.closing(hub), subprocess.Popen(command, env=environment) as process:
        # A terminal sends Ctrl-C to the script as well. A cluster's scheduler may signal only us.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        code = process.wait()
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            hub.wait_for_the_rest(None if code == 0 else _SECONDS_AFTER_FAILURE * (code > 0))
    return code

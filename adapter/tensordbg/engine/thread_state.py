"""What each of the script's threads is in the middle of."""

import threading

from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.replicas import Team
from tensordbg.engine.stepping import Step
from tensordbg.engine.stop import Stop
from tensordbg.graph.node import Origin, Pass


class ThreadState(threading.local):
    stop: Stop | None = None
    step: Step | None = None
    eager: EagerWatch | None = None
    # The debugger is running code here, which hooks must let through unseen.
    is_looking = False
    # Set by runtimes, for the nodes that are being made.
    pass_: Pass = "forward"
    forward: Origin | None = None
    # A tape or a module call has begun, so this eager run is bound to end.
    is_mid_run = False
    has_written_weights = False
    # While a function runs on several replicas, and which of them this thread is.
    team: Team | None = None
    replica: int | None = None

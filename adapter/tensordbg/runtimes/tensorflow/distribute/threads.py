"""`strategy.run` gives each replica a thread, both eagerly and while a function is traced."""

import functools
import threading
from typing import Any

from tensorflow.python.distribute import mirrored_run

from tensordbg.engine.engine import Engine
from tensordbg.engine.replicas import Team
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import gradients


def install(engine: Engine) -> None:
    call_replicas, thread = mirrored_run._call_for_each_replica, engine.thread
    merge_call = mirrored_run._MirroredReplicaContext._merge_call

    @replaces(mirrored_run, "_call_for_each_replica")
    def call_as_team(distribution: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        if thread.is_looking:
            return call_replicas(distribution, functools.partial(_unseen, engine, fn), args, kwargs)
        team = Team(engine)

        def replica(*args: Any, **kwargs: Any) -> Any:
            number = vars(threading.current_thread())["replica_id"]
            return team.run_replica(number, functools.partial(fn, *args, **kwargs))

        if thread.has_written_weights:
            gradients.end_step(engine)
        result = team.call(functools.partial(call_replicas, distribution, replica, args, kwargs))
        if team.ends_run:
            gradients.end_step(engine)
        return result

    @replaces(mirrored_run._MirroredReplicaContext, "_merge_call")
    def merge_in_team(self: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        if thread.team is None:
            return merge_call(self, fn, args, kwargs)
        return thread.team.wait_for_merge(lambda merge: merge_call(self, merge, args, kwargs), fn)


def _unseen(engine: Engine, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    with engine.looking():
        return fn(*args, **kwargs)

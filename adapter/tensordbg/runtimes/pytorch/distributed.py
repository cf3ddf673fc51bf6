"""`torch.distributed`: which rank this is, and keeping the others patient while one is stopped."""

import datetime
import inspect
from collections.abc import Callable
from typing import Any

import torch.distributed
from torch.distributed import distributed_c10d as c10d

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch.checking import collectives

# In milliseconds, it has to fit 32 bits.
_PATIENCE = datetime.timedelta(days=7)


def install(engine: Engine) -> None:
    def note_rank() -> None:
        if c10d.get_world_size() > 1:
            engine.checks.rank = c10d.get_rank()
            engine.host.rank_is(engine.checks.rank)

    collectives.install(engine)
    is_patient = engine.host.has_stops
    _wrap("init_process_group", is_patient, engine.guard("noting the rank").wrap(note_rank))
    for name in ("_new_process_group_helper", "monitored_barrier") if is_patient else ():
        _wrap(name, True, lambda: None)
    if c10d.is_initialized():
        note_rank()
        for group in list(c10d._world.pg_map) if is_patient else ():
            c10d._set_pg_timeout(_PATIENCE, group)


def _wrap(name: str, is_patient: bool, after: Callable[[], None]) -> None:
    original = getattr(c10d, name)
    signature = inspect.signature(original)

    @replaces(c10d, name)
    def call_patiently(*args: Any, **kwargs: Any) -> Any:
        if is_patient:
            given = signature.bind(*args, **kwargs)
            given.arguments["timeout"] = _PATIENCE
            args, kwargs = given.args, given.kwargs
        result = original(*args, **kwargs)
        after()
        return result

    if hasattr(torch.distributed, name):
        setattr(torch.distributed, name, call_patiently)

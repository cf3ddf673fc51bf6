"""Reading a value waits for the GPU, which a script can forbid, and which would spoil a CUDA graph."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import _C

_NOTHING = contextlib.nullcontext()
# Not 0 after `set_sync_debug_mode`, which makes a wait warn or raise.
_sync_debug_mode: Callable[[], int] = getattr(_C, "_cuda_get_sync_debug_mode", int)


def is_capturing() -> bool:
    """Ops are then noted in a CUDA graph and not run, and a wait would spoil the graph."""
    try:
        return bool(torch.cuda.is_initialized() and _C._cuda_isCurrentStreamCapturing())
    except torch.AcceleratorError:
        return False


def waits_allowed() -> contextlib.AbstractContextManager[None]:
    return _without_sync_debug_mode() if _sync_debug_mode() else _NOTHING


@contextlib.contextmanager
def _without_sync_debug_mode() -> Iterator[None]:
    mode = _sync_debug_mode()
    _C._cuda_set_sync_debug_mode(0)
    try:
        yield
    finally:
        _C._cuda_set_sync_debug_mode(mode)


def generators() -> list[int]:
    """The devices whose random state can be saved now."""
    if torch.cuda.is_initialized():
        with contextlib.suppress(torch.AcceleratorError):
            return [] if _C._cuda_isCurrentStreamCapturing() else [torch.cuda.current_device()]
    return []

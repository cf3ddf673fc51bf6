"""Tells the children that do the model's work from helpers, and names them."""

import contextlib
import functools
import inspect
import os
import re
import shlex
import sysconfig
from collections.abc import Mapping
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tensordbg.jobs.loading import RANK_VARIABLES

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed")
_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")


def is_pools(process: Any) -> bool:
    return getattr(process._target, "__module__", "") in _POOLS


def is_spawned_rank(process: Any) -> bool:
    """Its arguments are then the function, the rank, and the function's other arguments."""
    return getattr(process._target, "__module__", "") == "torch.multiprocessing.spawn"


def name_of(process: Any) -> str | None:
    """Of a `multiprocessing.Process` that has not started. None for a helper."""
    if is_spawned_rank(process):
        return f"rank {process._args[1]}"
    function = process._target if type(process).run is BaseProcess.run else process.run
    if not _is_users_function(function):
        return None
    rank = vars(process).get("rank")
    with contextlib.suppress(TypeError, ValueError):
        rank = inspect.signature(function).bind(*process._args, **process._kwargs).arguments.get("rank", rank)
    return f"rank {rank}" if type(rank) is int else str(process.name)


def rank_name(environment: Mapping[str, str]) -> str | None:
    return next((f"rank {environment[name]}" for name in RANK_VARIABLES if name in environment), None)


def words_of(command: Any) -> list[str]:
    """Of what `subprocess.Popen` takes."""
    if not isinstance(command, str | bytes | os.PathLike):
        return [os.fsdecode(each) for each in command] if isinstance(command, list | tuple) else []
    with contextlib.suppress(ValueError):
        return shlex.split(os.fsdecode(command), posix=os.name == "posix")
    return []


def is_python(words: list[str]) -> bool:
    return any(_PYTHON.fullmatch(os.path.basename(each)) for each in words[:1])


def is_launcher(words: list[str]) -> bool:
    return any(_LAUNCHER.fullmatch(os.path.basename(each)) for each in words[:4])


def users_script(words: list[str]) -> str | None:
    script = next((each for each in words[1:] if each in ("-m", "-c") or not each.startswith("-")), "")
    return script if is_python(words) and script.endswith(".py") and _is_users_file(script) else None


def _is_users_function(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function if inspect.isroutine(function) else getattr(function, "__call__", len))  # noqa: B004
    return hasattr(function, "__code__") and _is_users_file(function.__code__.co_filename)


def _is_users_file(path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return not (is_installed or Path(path).is_relative_to(sysconfig.get_path("stdlib")))

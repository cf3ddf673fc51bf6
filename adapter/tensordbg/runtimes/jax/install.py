"""Hooks JAX. Each part names the private functions that it replaces."""

import os

import jax
import jaxlib
import opt_einsum
from jax._src import source_info_util, traceback_util

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.jax import aliases, calls, cotangents, dispatch, eager, errors, health
from tensordbg.runtimes.jax.checking import harms
from tensordbg.runtimes.jax.framework import Jax


def install(engine: Engine) -> None:
    for package in (jax, jaxlib, opt_einsum):
        engine.positions.hide(os.path.dirname(package.__file__))
    # Or else JAX would take our hooks for the user's code, in its errors and in what it compiles.
    own_folder = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "")
    source_info_util.register_exclusion(own_folder)
    traceback_util.register_exclusion(own_folder)
    # A jitted function is C++, which calls this and does not return what this returns.
    engine.positions.hooks_under_c.add(traceback_util.api_boundary(install).__code__)
    engine.frameworks.add(Jax(engine))
    for part in (calls, aliases, cotangents, dispatch, eager, errors, harms, health):
        part.install(engine)

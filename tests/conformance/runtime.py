"""The `runtime` fixture: each framework, eager and compiled, on each interpreter that has it."""

import os
from dataclasses import dataclass

import pytest

from dap_client import NEWER_PYTHON, OLDER_PYTHON
from dialects import DIALECTS, JAX, TENSORFLOW, Dialect
from shared_session import SharedSession


@dataclass
class Runtime:
    dialect: Dialect
    is_compiled: bool
    python: str
    d: SharedSession

    def script(self, *parts):
        return self.d.write_script(self.dialect.header(self.is_compiled), *parts)

    def result(self, marker, condition=""):
        """A breakpoint at a line's result. In eager code that takes a node word."""
        condition = condition if self.is_compiled else f"$run and ({condition or True})"
        return {"line": marker, "condition": condition}

    def op(self, name):
        return self.dialect.ops[name]


def _variants():
    for dialect in DIALECTS:
        pythons = {"": dialect.python}
        pythons |= {"-older": str(OLDER_PYTHON)} if dialect is TENSORFLOW else {}
        pythons |= {"-newer": str(NEWER_PYTHON)} if dialect is JAX else {}
        for suffix, python in pythons.items():
            for mode in ("eager", "compiled"):
                group = [
                    pytest.mark.xdist_group(dialect.name + suffix),
                    *[pytest.mark.long] * (suffix == "-older"),
                ]
                yield pytest.param(
                    (dialect, mode == "compiled", python), id=f"{dialect.name}-{mode}{suffix}", marks=group
                )


@pytest.fixture(scope="module", params=list(_variants()))
def variant(request):
    return request.param


@pytest.fixture
def runtime(variant, shared_sessions, pytestconfig):
    dialect, is_compiled, python = variant
    python = os.path.abspath(pytestconfig.getoption("--model-python") or python)
    return Runtime(dialect, is_compiled, python, shared_sessions(dialect.name, python))

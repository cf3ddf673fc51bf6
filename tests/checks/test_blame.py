"""Each fault stops once, on its line, and the script then prints what it prints with no debugger."""

import re

import pytest

import jax_faults
import pytorch_faults
import tensorflow_faults
from checking import ALL_BUT_ANY, assert_stopped_as_marked, finding_of, marks_of, session_for

FRAMEWORKS = {"pytorch": pytorch_faults, "jax": jax_faults, "tensorflow": tensorflow_faults}


def listed(table):
    return [
        pytest.param(
            name,
            getattr(module, table)[title],
            id=f"{name}: {title}",
            marks=pytest.mark.xdist_group(f"checks in {name}"),
        )
        for name, module in FRAMEWORKS.items()
        for title in getattr(module, table)
    ]


@pytest.mark.parametrize(("framework", "text"), listed("FAULTS"))
def test_fault(shared_sessions, python, framework, text):
    check = re.search(r"# expect: (\S+)", text)[1]
    d = session_for(shared_sessions, python, framework, ["nonfinite", check])
    script = d.write_script(FRAMEWORKS[framework].PRELUDE, text)
    d.start(script, on_thread=check == "overwrite").stop()
    assert_stopped_as_marked(d, script)
    marks = marks_of(script)
    assert marks["says"] in finding_of(d)[1]
    assert marks.get("top", "") in d.frames[0]["name"]
    assert "step" not in marks or d.text("count") == marks["step"]
    d.finish()
    assert check == "overwrite" or d.printed == d.run_plain(script)


@pytest.mark.parametrize(("framework", "text"), listed("HEALTHY"))
def test_healthy(shared_sessions, python, framework, text):
    d = session_for(shared_sessions, python, framework, ALL_BUT_ANY)
    d.start(d.write_script(FRAMEWORKS[framework].PRELUDE, text)).finish()
    d = session_for(shared_sessions, python, framework, ["nonfinite"])
    script = d.write_script(FRAMEWORKS[framework].PRELUDE, text)
    assert "tensordbg:" not in d.start(script).finish()
    assert d.printed == d.run_plain(script)

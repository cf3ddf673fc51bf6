import json
import re
import subprocess
import sys
from typing import NamedTuple

ALL_BUT_ANY = ["nonfinite", "broadcast", "index", "cut-gradient"]


def session_for(shared_sessions, python, framework, checks):
    d = shared_sessions(f"checks in {framework}", python)
    d.request(
        "setExceptionBreakpoints", filters=["uncaught", *(each for each in checks if each != "overwrite")]
    )
    return d


def marks_of(script):
    return dict(re.findall(r"# (expect|says|top|step): (.*)", "\n".join(script.lines)))


def finding_of(d):
    """The check and the explanation, as the exception widget shows them."""
    info = d.request("exceptionInfo", threadId=d.stopped["threadId"])
    return d.stopped["description"].partition(" at ")[0], info["description"]


def assert_stopped_as_marked(d, script):
    check, message = finding_of(d)
    where = (d.frames[0]["source"]["path"], d.frames[0]["line"])
    assert d.stopped["reason"] == "exception"
    assert (where, f"{check} {d.scope('Node')['pass']}") == (
        (str(script.path), script.line("# expect:")),
        marks_of(script)["expect"],
    ), message


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str
    findings: list


def check(python, script, *options, arguments=()):
    """A real `tensordbg check`, with no terminal."""
    report = script.path.with_suffix(".json")
    command = [
        sys.executable,
        "-m",
        "tensordbg",
        "check",
        "--python",
        python,
        "--json",
        report.name,
        *options,
    ]
    done = subprocess.run(
        [*command, script.path.name, *arguments],
        cwd=script.path.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "A fault in tensordbg" not in done.stderr, done.stderr
    findings = json.loads(report.read_text())["findings"] if report.exists() else None
    return Outcome(done.returncode, done.stdout, done.stderr, findings)

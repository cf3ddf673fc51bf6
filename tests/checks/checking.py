import re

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

"""Native code that Python loads through ctypes, under real gdb."""

import os
import shutil
import subprocess
import textwrap

import psutil
import pytest

from dap_client import Refused
from natives import at, compile_in, gdbs, place, shown, source

HEADER = """
import ctypes, threading, time

def load(path={path!r}, kind=ctypes.CDLL):
    library = kind(path)
    library.sum_squares.restype = library.in_pool.restype = ctypes.c_float
    return library

values = (ctypes.c_float * 8)(*range(8))
"""
TWICE = """
def total(count):
    found = load().sum_squares(values, count)  # @call
    return found  # @return

print(total(8))  # @first
print(total(2))  # @second
"""


@pytest.fixture
def calling(write, built):
    return lambda text, path=built / "libsums.so": write(
        HEADER.format(path=str(path)) + textwrap.dedent(text)
    )


def latest(d, status):
    changes = [each["breakpoint"] for each in d.events("breakpoint")]
    return [each for each in (status, *changes) if each["id"] == status["id"]][-1]


def test_a_pending_breakpoint_stops_with_one_stack_and_real_values(debug, calling, sums):
    script = calling(TWICE)
    d = debug(script, native={sums: [{"line": "add", "condition": "i == 3"}]})
    [status] = d.statuses
    assert (status["verified"], status["message"][:8]) == (False, "Pending:")
    d.stop()
    assert latest(d, status) == {"id": status["id"], "verified": True, "line": sums.line("add")}
    assert (d.stopped["reason"], d.stopped["hitBreakpointIds"]) == ("breakpoint", [status["id"]])
    assert shown(d) == [
        place(sums, "add", "sum_squares"),
        place(script, "call", "total"),
        place(script, "first", "<module>"),
    ]
    assert [each["name"] for each in d.request("threads")["threads"]] == ["MainThread"]
    names = d.scope("Locals")
    assert list(names)[:2] == ["values", "count"]
    assert [names[each] for each in ("i", "count", "total", "later")] == ["3", "8", "5", "not set yet"]
    layer = d.values(d.evaluate("layer", "hover"))
    assert layer == {
        "name": '"第一 layer"',
        "weights": "f32[2,2] [[1.0, 2.0], [3.0, 4.0]]",
        "history": "f64[2] [0.5, 1.5]",
    }
    assert d.text("*values@i") == "f32[3] [0.0, 1.0, 2.0]"
    matrix = d.evaluate("values, count / 4, 4")
    assert (
        matrix["result"].startswith("f32[2,4] ∈[0, 7] μ=3.5")
        and d.values(matrix)["[1]"] == "f32[4] [4.0, 5.0, 6.0, 7.0]"
    )
    view = {"panel": 1, "frameId": d.frames[0]["id"]}
    opened = d.request("tensorView", action="show", subject={"expression": "values,2,4"}, **view)
    assert (opened["rows"], opened["columns"], opened["summary"]) == (2, 4, matrix["result"])
    assert d.text("values,1L<<40").endswith("too large to copy: the limit is 2 GiB")
    assert d.text("(float*) 8,2") == "f32[2] in memory that cannot be read from here"
    for expression, why in {
        "nothing": 'No symbol "nothing"',
        "square(2)": "may-call-functions",
        "&layer,2": "numbers",
    }.items():
        with pytest.raises(Refused, match=why):
            d.text(expression)

    python = len(d.frames) - 2
    assert d.scope("Locals", python)["count"] == d.text("count", "hover", python) == "8"
    with pytest.raises(Refused, match="No Python can run"):
        d.text("count + 1", frame=python)
    assert d.text("-exec print count * 2", "repl") == "$1 = 16"
    d.request(
        "setVariable",
        variablesReference=d.scopes()["Locals"]["variablesReference"],
        name="total",
        value="105",
    )
    assert d.finish().endswith("240.0\n1.0\n")


@pytest.mark.both_pythons
@pytest.mark.parametrize("kind", ["CDLL", "PyDLL"])
def test_steps_end_in_python_and_breakpoints_that_are_set_meanwhile_hold(debug, calling, sums, kind):
    script = calling(TWICE.replace("load()", f"load(kind=ctypes.{kind})"))
    d = debug(
        script,
        native={sums: [{"line": "add", "hitCondition": "8"}, {"line": "square", "logMessage": "x={x}"}]},
    )
    d.stop()
    lines = [
        (d.go(step)["name"], d.frames[0]["line"])
        for step in ("stepIn", "stepOut", "stepIn", "next", "stepOut")
    ]
    assert lines == [
        ("square", sums.line("square")),
        ("sum_squares", sums.line("add")),
        ("sum_squares", sums.line("loop")),
        ("sum_squares", sums.line("after")),
        ("total", script.line("call")),
    ]
    assert (d.text("count + 1"), d.go("next")["line"], d.text("found")) == (
        "9",
        script.line("return"),
        "140.0",
    )
    # What is evaluated at a stop hits no breakpoint.
    assert d.text("load().sum_squares(values, 3)", "repl") == "5.0"

    at(d, sums, "add", {"line": "square", "logMessage": "x={x}"})
    d.go()
    assert (d.go("next")["line"], d.text("i")) == (sums.line("loop"), "0")
    at(d, sums)
    [status] = d.break_on_lines("return")
    assert (d.go()["line"], latest(d, status)["verified"]) == (script.line("return"), True)
    assert [line for line in d.stdout.split() if "x=" in line] == [f"x={n}" for n in (*range(8), 0)]
    d.request("threads")
    assert psutil.wait_procs(gdbs(d), 10)[1] == []
    assert d.finish().endswith("1.0\n")


def test_a_breakpoint_that_is_added_while_threads_run(debug, calling, sums):
    script = calling("""
        def work():
            library = load()
            print("working", flush=True)
            while library.in_pool(values, 2) == 1:  # @work
                time.sleep(0.01)
            print("done")  # @done

        threading.Thread(target=work, name="worker").start()
    """)
    d = debug(script)
    while "working" not in d.stdout:
        d.event("output")
    assert gdbs(d) == []
    assert d.break_on_nodes("native:square")[0]["verified"]
    assert (d.stop()["name"], d.stopped["reason"]) == ("square", "function breakpoint")
    assert [name for name, *_ in shown(d)][-2:] == ["meanwhile, on worker", "work"]
    threads = {each["name"]: each["id"] for each in d.request("threads")["threads"]}
    waiting = d.request("stackTrace", threadId=threads["worker"])["stackFrames"]
    assert [each["name"] for each in waiting if each.get("presentationHint") != "subtle"][-2:] == [
        "in_pool",
        "work",
    ]
    d.text("-exec set variable x = 3", "repl")
    d.break_on_nodes()
    d.break_on_lines("done")
    assert d.go()["line"] == script.line("done")
    d.finish()


def test_each_breakpoint_that_cannot_stop_says_why(debug, calling, sums, folder):
    bare, moved = (
        source(folder, shutil.copy(sums.path, folder / name).name) for name in ("bare.cc", "moved.cc")
    )
    compile_in(folder, "-shared", "bare.cc", "-o", "libbare.so")
    compile_in(
        folder, "-g", f"-fdebug-prefix-map={folder}=/elsewhere", "-shared", "moved.cc", "-o", "libmoved.so"
    )
    script = calling("""
        load(), load("./libbare.so"), load("./libmoved.so").sum_squares(values, 1)
        done = True  # @done
    """)
    lines = [
        "comment",
        "end",
        {"line": "add", "condition": "nothing"},
        {"line": "loop", "hitCondition": "often"},
    ]
    d = debug(script, "done", native={sums: lines, bare: ["add"], moved: ["add"]})
    assert d.stop()["line"] == script.line("done")
    assert [(each["verified"], each["message"]) for each in (latest(d, each) for each in d.statuses[1:])] == [
        (
            True,
            f"Line {sums.line('comment')} has no code, so this stops at line {sums.line('first')}, in sum_squares.",
        ),
        (False, f"There is no code at line {sums.line('end')} or after it."),
        (False, "The condition 'nothing' is not valid there."),
        (False, "The hit count 'often' is not of the form 5, >5, >=5, <5 or %5."),
        (False, "libbare.so has no debug information. Build it with -g."),
        (
            False,
            'The code was built from /elsewhere/moved.cc. If that is this file, use "sourceFileMap".',
        ),
    ]
    d.finish()

    d = debug(script, native={moved: ["add"]}, sourceFileMap={"/elsewhere": str(folder)})
    assert d.stop()["source"]["path"] == str(moved.path)
    d.finish()


def test_python_debugging_goes_on_without_gdb(debug, calling, sums):
    script = calling(TWICE)
    d = debug(script, "first", native={sums: ["add"]}, gdb="no-such-gdb")
    assert d.statuses[1]["message"] == 'There is no program no-such-gdb ("gdb").'
    assert d.stop()["line"] == script.line("first")
    d.finish()

    d = debug(script, "first")
    d.stop()
    # Only one debugger may attach, whatever the user's rights.
    process = str(d.events("process")[0]["systemProcessId"])
    with subprocess.Popen(
        ["gdb", "-q", "-nx", "-p", process, "-ex", "continue &"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as other:
        while b"Continuing" not in other.stdout.readline():
            pass
        message = at(d, sums, "add")[0]["message"]
        assert message.startswith("gdb may not attach") and "Operation not permitted" in message
        assert d.finish().endswith("140.0\n1.0\n")


@pytest.mark.parametrize("is_stopped", [True, False])
def test_the_script_outlives_gdb(debug, calling, sums, folder, is_stopped):
    script = calling("""
        import os
        print(load().sum_squares(values, 2), flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
        import sqlite3
        print(load().sum_squares(values, 3))  # @again
    """)
    d = debug(script, native={sums: ["first"]})
    d.stop()
    if not is_stopped:
        d.request("continue", threadId=d.stopped["threadId"])
    os.kill(gdbs(d)[0].pid, 9)
    while "gdb has exited. The script goes on" not in d.output:
        d.event("output")
    d.break_on_lines("again")
    (folder / "go").touch()
    assert d.stop()["line"] == script.line("again") and not latest(d, d.statuses[0])["verified"]
    assert d.finish().endswith("5.0\n")


@pytest.mark.parametrize(
    ("given", "marker", "signal"), [("None", "fault", "SIGSEGV"), ("values", "abort", "SIGABRT")]
)
def test_a_crash_stops_in_the_kernel(debug, calling, sums, given, marker, signal):
    script = calling(f"load().crash({given})  # @call")
    d = debug(script, nativeCrashes=True)
    d.stop()
    assert shown(d)[-2:] == [place(sums, marker, "crash"), place(script, "call", "<module>")]
    assert d.request("exceptionInfo", threadId=d.stopped["threadId"])["exceptionId"] == signal
    d.request("continue", threadId=d.stopped["threadId"])
    assert d.event("exited")["body"]["exitCode"] != 0


def test_the_session_ends_at_a_native_stop_and_ctrl_c_stays_the_scripts(debug, calling, sums):
    script = calling("""
        import os, signal
        signal.signal(2, signal.default_int_handler)
        try:
            os.kill(os.getpid(), 2)
            time.sleep(60)
        except KeyboardInterrupt:
            load().sum_squares(values, 2)
            time.sleep(600)
    """)
    d = debug(script, native={sums: ["add"]})
    d.stop()
    family = psutil.Process(d.process.pid).children(recursive=True)
    d.request("disconnect")
    assert psutil.wait_procs(family, 10)[1] == []


def test_step_into_target_enters_the_users_code(debug, calling, sums):
    script = calling("""
        library = load()
        count = 1  # @plain
        print(library.sum_squares(values, count + 1))  # @call
        done = True
    """)
    d = debug(script, "plain")
    d.stop()
    assert d.enter("Your native code")["line"] == script.line("call") and "ran no native code" in d.output
    d.enter("Your native code")
    assert shown(d) == [place(sums, "first", "sum_squares"), place(script, "call", "<module>")]
    assert d.finish().endswith("1.0\n")


def test_a_throw_an_optional_and_commands_that_would_get_in_the_way(debug, calling, sums):
    d = debug(calling("print(load().catching(2), load().catching(2))"), native={sums: ["throw"]})
    d.stop()
    assert d.scope("Locals") == {"count": "2", "some": "f32[2] [1.0, 2.0]", "none": "nullopt"}
    assert d.go("next")["line"] == sums.line("catch")
    with pytest.raises(Refused, match="reads further lines"):
        d.text("-exec python", "repl")
    assert d.text("-exec shell cat; echo done", "repl") == "done"
    d.text("-exec delete", "repl")
    assert not latest(d, d.statuses[0])["verified"]
    assert at(d, sums, "throw")[0]["verified"] and d.go()["line"] == sums.line("throw")
    assert d.finish().endswith("1 1\n")


def test_a_native_executable(new_debugger, built, sums):
    compile_in(built, "-g", "trainer.cc", "-o", "train er", "-L.", "-lsums", "-Wl,-rpath,$ORIGIN")
    trainer, d = source(built, "trainer.cc"), new_debugger()
    options = {"program": str(built / "train er"), "args": ["一 two", "$HOME;*"], "env": {"RATE": "1 e-3"}}
    d.launch(trainer, "main", nodes=["square"], **options)
    assert d.stop()["line"] == trainer.line("main")
    assert (d.go()["name"], d.text("batch", frame=2)) == ("square", "f32[3] [1.0, 2.0, 3.0]")
    assert d.stdout == "一 two|$HOME;*|1 e-3\n"
    d.break_on_nodes()
    assert [d.go("stepOut")["name"] for _ in range(2)] == ["sum_squares", "main"]
    d.text("-exec set variable waits = true", "repl")
    d.request("continue", threadId=d.stopped["threadId"])
    d.request("pause", threadId=d.stopped["threadId"])
    d.stop()
    assert d.stopped["reason"] == "pause"
    d.text("-exec set variable waits = 0", "repl")
    assert d.finish(9).endswith("14\n")


def test_a_library_is_no_program(new_debugger, built, sums):
    with pytest.raises(Refused, match=r'libsums.so \("program"\) is a shared library.* that loads it'):
        new_debugger().launch(sums, program=str(built / "libsums.so"))

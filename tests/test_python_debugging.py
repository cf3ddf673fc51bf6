"""Everything that debugpy does still works. No framework is imported here."""

import psutil
import pytest

pytestmark = pytest.mark.both_pythons


def test_breakpoints_stepping_and_the_console(debug, write):
    script = write("""
        import os, sys

        def double(n):
            result = n * 2  # @body
            return result

        print(__name__, sys.argv[1:], os.environ["COLOUR"], "numpy" in sys.modules)
        for out in range(5):
            total = double(out)  # @call
            print("total", total)  # @print
    """)
    d = debug(
        script,
        {"line": "call", "condition": "out == 2"},
        args=["a b", "中"],
        env={"COLOUR": "red"},
        stopOnEntry=True,
    )
    assert (d.stop()["line"], d.stopped["reason"]) == (1, "entry")
    d.go()
    assert d.scope("Locals")["out"] == "2"
    assert d.go("stepIn")["line"] == script.line("body")
    page = d.request("stackTrace", threadId=d.stopped["threadId"], startFrame=1, levels=1)
    assert ([frame["name"] for frame in page["stackFrames"]], page["totalFrames"]) == (["<module>"], 2)
    d.text("n = 50", "repl")
    d.go("next")
    assert d.text("result") == "100"
    d.request(
        "setVariable", variablesReference=d.scopes()["Locals"]["variablesReference"], name="result", value="7"
    )
    completions = d.request("completions", frameId=d.frames[0]["id"], text="resu", column=5)
    assert "result" in [target["label"] for target in completions["targets"]]
    assert d.go("stepOut")["name"] == "<module>"
    d.break_on_lines({"line": "print", "logMessage": "logged {total}"})
    d.break_on_nodes({"name": "double", "hitCondition": "2"})
    d.go()
    assert (d.stopped["reason"], d.text("n")) == ("function breakpoint", "4")
    output = d.finish()
    assert "__main__ ['a b', '中'] red False\n" in output
    assert "logged 7\n" in output
    assert "logged 8\n" in output
    assert "tensordbg:" not in output


def test_a_module_in_the_integrated_terminal(debug, write):
    script = write("import sys\nprint('to the terminal', sys.argv[1])  # @print\n", "tool.py")
    d = debug(script, "print", module="tool", args=["x"], console="integratedTerminal")
    assert d.stop()["line"] == 2
    d.finish()
    assert d.spawned[0].stdout.readline() == b"to the terminal x\n"


def test_without_debugging_there_is_no_hook(new_debugger, write):
    script = write(
        "import sys\nprint('hooks', [m for m in sys.modules if m.startswith(('tensordbg', 'pydevd'))])\n"
    )
    d = new_debugger().launch(script, noDebug=True)
    assert "hooks []" in d.finish()


def test_child_processes_run_undisturbed(debug, write):
    script = write("""
        import multiprocessing, subprocess, sys

        def work(n):
            return n * n  # @work

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(method, pool.map(work, [2, 3]))
            print(subprocess.check_output([sys.executable, "-c", "print('child')"], text=True))
            work(1)
    """)
    d = debug(script, "work")
    d.stop()
    assert d.text("n") == "1"
    assert "fork [4, 9]\nspawn [4, 9]\nchild\n" in d.finish()


def test_exceptions_and_pause(debug, write):
    script = write("""
        import time
        try:
            int("x")  # @caught
        except ValueError:
            print("waiting")
        is_waiting = True
        while is_waiting:
            time.sleep(0.01)
        raise KeyError("the end")  # @uncaught
    """)
    d = debug(script, filters=["raised", "uncaught"])
    assert (d.stop()["line"], d.stopped["reason"]) == (script.line("caught"), "exception")
    d.request("setExceptionBreakpoints", filters=["uncaught"])
    d.request("continue", threadId=d.stopped["threadId"])
    d.wait(lambda message: "waiting" in message.get("body", {}).get("output", ""))
    d.request("pause", threadId=d.stopped["threadId"])
    d.stop()
    d.break_on_lines("time.sleep")
    d.go()
    d.text("is_waiting = False", "repl")
    assert d.go()["line"] == script.line("uncaught")
    assert d.request("exceptionInfo", threadId=d.stopped["threadId"])["description"] == "'the end'"
    d.finish(exit_code=1)


@pytest.mark.parametrize("ending", ["disconnect", "editor dies"])
def test_the_script_ends_with_the_session(debug, write, ending):
    d = debug(write("import time\ntime.sleep(1000)  # @sleep\n"), "sleep")
    d.stop()
    script = psutil.Process(d.event("process")["body"]["systemProcessId"])
    # A watch that never returns must not hold the session up.
    d.send("evaluate", expression="time.sleep(1000)", frameId=d.frames[0]["id"], context="watch")
    if ending == "disconnect":
        d.request("disconnect", terminateDebuggee=True)
    else:
        d.process.stdin.close()
    assert d.process.wait(60) == 0
    assert not psutil.wait_procs([script], timeout=10)[1] or script.status() == psutil.STATUS_ZOMBIE


def test_a_thread_is_not_taken_for_one_that_has_ended(debug, write):
    script = write("""
        import threading

        class Handle:
            def __del__(self):
                threading.current_thread()

        def work(number):
            own.handle = Handle()
            print(number)  # @work

        own = threading.local()
        for number in range(4):
            thread = threading.Thread(target=work, args=[number], name=f"worker {number}")
            thread.start()
            thread.join()
    """)
    d = debug(script, "work")
    for number, _ in enumerate(d.stops()):
        names = {each["id"]: each["name"] for each in d.request("threads")["threads"]}
        assert (names.get(d.stopped["threadId"]), d.text("number")) == (f"worker {number}", str(number))
    assert d.stdout.split() == list("0123")

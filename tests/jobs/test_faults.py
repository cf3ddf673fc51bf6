"""Whatever ends a job, nothing of it is left. Whatever else goes wrong, the script goes on."""

import os
import signal
import stat
import sys

import psutil
import pytest

import tensordbg as api
from checking import finding_of
from jobs import assert_all_end, eventually, family_of
from natives import at, gdbs
from test_attach import LOOP

# A child in a session of its own, as a rank of torchrun is, and a helper.
FAMILY = """
    import multiprocessing, os, subprocess, sys, time

    def rest():
        while True:
            time.sleep(0.01)  # @rest

    if __name__ == "__main__" and sys.argv[1:]:
        print("child is up", flush=True)
        rest()
    elif __name__ == "__main__":
        pool = multiprocessing.get_context("fork").Pool(1)
        pool.apply_async(time.sleep, [1000])
        subprocess.Popen([sys.executable, __file__, "child"], start_new_session=True)
        while True:
            time.sleep(0.01)  # @loop
"""


def script_of(d):
    return psutil.Process(d.events("process")[0]["systemProcessId"])


def interrupt(d):
    """As a terminal does. The user then continues any stop, and the editor disconnects at the end."""
    os.killpg(script_of(d).pid, signal.SIGINT)
    while (event := d.event("stopped", "terminated"))["event"] == "stopped":
        d.send("continue", threadId=event["body"]["threadId"])
    d.send("disconnect")


def kill_and_disconnect(d, process):
    process.kill()
    d.event("terminated")
    d.send("disconnect")


ENDINGS = {
    "Stop": lambda d: (d.request("terminate"), d.event("terminated"), d.send("disconnect")),
    "Restart": lambda d: d.send("disconnect", restart=True, terminateDebuggee=True),
    "Ctrl-C": interrupt,
    "the editor is killed": lambda d: d.process.stdin.close(),
    "the adapter is killed": lambda d: d.process.kill(),
    "both adapters are killed": lambda d: [each.kill() for each in family_of(d.process)[:2]],
    "debugpy is killed": lambda d: kill_and_disconnect(d, family_of(d.process)[1]),
    "the script is killed": lambda d: kill_and_disconnect(d, script_of(d)),
}


@pytest.mark.parametrize("is_stopped", [True, False], ids=["at a stop", "in mid-run"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_no_process_is_left(debug, children_of, write, ending, is_stopped):
    script = write(FAMILY)
    d = debug(script, *["loop"] * is_stopped)
    [child] = children_of(d, 1, *["rest"] * is_stopped).values()
    for each in [d, child] * is_stopped:
        each.stop()
    while "child is up" not in d.stdout:
        d.event("output")
    family = family_of(d.process)
    assert len(family) == 6
    ENDINGS[ending](d)
    assert_all_end(family)
    child.event("terminated")


@pytest.mark.parametrize(
    "verb", [["check"], ["run", "--listen", "0", "--on-finding"]], ids=["check", "listen"]
)
@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGTERM", "tensordbg is killed", "the script is killed"])
def test_no_process_is_left_at_a_terminal(tensordbg, write, verb, ending):
    job = tensordbg(*verb, write(FAMILY).path.name)
    job.expect("child is up")
    family = family_of(job.process)
    assert len(family) == 4
    {
        "Ctrl-C": lambda: os.killpg(job.process.pid, signal.SIGINT),
        "SIGTERM": job.process.terminate,
        "tensordbg is killed": job.process.kill,
        "the script is killed": family[1].kill,
    }[ending]()
    assert_all_end(family)


@pytest.mark.parametrize("is_stopped", [True, False], ids=["at a stop", "in mid-run"])
@pytest.mark.parametrize("ending", ["the editor is killed", "the adapter is killed"])
def test_an_attached_script_goes_on(tensordbg, new_debugger, write, folder, ending, is_stopped):
    script = write(LOOP + '    print("past the breakpoint")  # @end\n')
    job = tensordbg("run", "--listen", "0", script.path.name)
    d = new_debugger().attach(script, "step" if is_stopped else "end", **job.configuration)
    is_stopped and d.stop()
    family = family_of(d.process)
    ENDINGS[ending](d)
    assert_all_end(family)
    (folder / "enough").touch()
    assert job.end().endswith("past the breakpoint\n")


def test_ctrl_c_ends_the_wait_for_an_editor(tensordbg, write):
    job = tensordbg("run", "--listen", "0", write(LOOP).path.name)
    port = job.configuration["connect"]["port"]
    eventually(lambda: any(each.num_threads() > 4 for each in family_of(job.process)[1:]))
    os.killpg(job.process.pid, signal.SIGINT)
    assert job.end(130).count("\n") == 1 and str(port) in job.output


@pytest.mark.parametrize("victim", ["gdb", "the adapter", "the script"])
def test_killing_at_a_native_stop(debug, write, built, sums, victim):
    script = write(f"""
        import ctypes

        library = ctypes.CDLL({str(built / "libsums.so")!r})
        values = (ctypes.c_float * 3)(1, 2, 3)
        library.sum_squares.restype = ctypes.c_float
        print("total", library.sum_squares(values, 3))  # @call
    """)
    d = debug(script, "call")
    d.stop()
    at(d, sums, "add")
    assert d.go()["source"]["path"] == str(sums.path)
    family = family_of(d.process)
    {"gdb": gdbs(d)[0], "the adapter": d.process, "the script": script_of(d)}[victim].kill()
    if victim != "the adapter":
        d.event("terminated")
        d.send("disconnect")
    assert_all_end(family)
    assert ("total 14.0" in d.stdout) == (victim == "gdb")


TRAINING = """
    import itertools, sys
    import jax, jax.numpy as jnp

    @jax.jit
    def train(w, floor):
        gradient = jax.grad(lambda w: jnp.log(w * w * floor).sum())(w)  # @log
        return w - 1e-3 * gradient

    w = jnp.full(3, 100.0)
    for step in range(int(sys.argv[1])):
        w = train(w, float(step != int(sys.argv[2])))
        print("step", step, flush=True)  # @print
    print("ended", w.shape)
"""


@pytest.mark.parametrize("ending", ["the script is killed", "both adapters are killed", "Stop"])
def test_nothing_recorded_is_lost_and_it_is_private(debug, write, folder, ending):
    script = write(TRAINING)
    d = debug(
        script, {"line": "print", "hitCondition": "4"}, args=["9", "-1"], record="kept", recordRuns="all"
    )
    d.stop()
    family = family_of(d.process)
    eventually(lambda: list(folder.glob(".tensordbg/index/*/*")))
    ENDINGS[ending](d)
    assert_all_end(family)
    runs = api.load(folder / "kept").runs
    assert [run.number for run in runs if any("log" in name for name, _ in run)] == [1, 2, 3, 4]
    assert {stat.S_IMODE((folder / each).stat().st_mode) for each in ("kept", ".tensordbg")} == {0o700}


# No user, not even root, can make a file in /proc. With no room for a single byte, the disk is as good as full.
WITHOUT_ROOM = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.mark.parametrize("trouble", ["read-only", "full"])
def test_a_folder_that_cannot_be_written_does_not_stop_debugging(debug, write, python, start_job, trouble):
    script = write(TRAINING)
    where = "/proc" if trouble == "read-only" else str(script.path.parent)
    limited = [sys.executable, "-c", WITHOUT_ROOM] * (trouble == "full")
    d = debug(
        script,
        nodes=[{"name": "op:log", "hitCondition": "1"}],
        args=["4", "2"],
        cwd=where,
        python=[*limited, python],
    )
    assert (d.stop()["line"], d.array("out")) == (script.line("log"), pytest.approx([9.21034] * 3))
    assert (d.go()["line"], finding_of(d)[0]) == (script.line("log"), "nonfinite")
    assert "ended (3,)" in d.finish() and d.output.count("the index cannot be written") == 1

    check = [sys.executable, "-m", "tensordbg", "check", "--python", python, script.path, "4", "2"]
    assert "nonfinite at" in start_job(*limited, *check, where=where).end(1)


def test_listening_in_a_read_only_folder(tensordbg, write, new_debugger):
    script = write(LOOP)
    job = tensordbg("run", "--listen", "0", script.path, where="/proc")
    assert new_debugger().attach(script, "step", **job.configuration).stop()["line"] == script.line("step")
    assert stat.S_IMODE(os.stat(os.path.dirname(job.attach_file)).st_mode) == 0o700


def test_a_fault_in_a_hook_is_reported_once_and_training_goes_on(debug, write, run_plain):
    script = write("""
        import sys
        import torch

        def train():
            torch.manual_seed(0)
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for step in range(3):
                model(torch.rand(2, 4)).sqrt().nan_to_num().sum().backward()
                optimizer.step()
            print(model.weight.tolist())

        def sabotage(*args, **kwargs):
            raise ZeroDivisionError("sabotage")

        for module, owner, method in [
            ("runtimes.pytorch.checking.records", "Recorder", "after_op"),
            ("engine.watch", "Watch", "report"),
            ("runtimes.pytorch.nodes", "Nodes", "_begin"),
        ]:
            if found := sys.modules.get(f"tensordbg.{module}"):
                assert hasattr(getattr(found, owner), method)
                setattr(getattr(found, owner), method, sabotage)
            train()
    """)
    d = debug(script, nodes=[{"name": "op:sqrt", "condition": "out.sum() > 1e9"}])
    assert d.event("stopped", "terminated")["event"] == "terminated"
    faults = [
        each["output"].partition("\n")[0] for each in d.events("output") if "A fault in" in each["output"]
    ]
    assert len(faults) == len(set(faults)) >= 2, d.output
    assert (d.events("exited"), d.stdout) == ([{"exitCode": 0}], run_plain(script))


def test_a_subclass_that_raises_or_hangs_cannot_freeze_variables(debug, write):
    script = write("""
        import threading
        import numpy as np
        import torch

        def subclass(base, name, trouble):
            methods = ["__repr__", "__str__", "__len__", "__iter__", "__getitem__", "__array__", "__getattr__", "detach", "numel"]
            members = dict.fromkeys(methods, trouble) | {"shape": property(trouble), "dtype": property(trouble)}
            return type(name, (base,), members | {"__torch_function__": classmethod(trouble)})

        def waits(*args, **kwargs):
            threading.Event().wait()

        def spins(*args, **kwargs):
            while True:
                pass

        def raises(*args, **kwargs):
            raise SystemExit("no")

        def show():
            kinds = [subclass(torch.Tensor, each.__name__, each) for each in (waits, spins, raises)]
            waiting, spinning, raising = (torch.ones(2).as_subclass(kind) for kind in kinds)
            array = np.ones(2).view(subclass(np.ndarray, "Array", raises))
            many, fine = [waiting] * 50, torch.ones(2).as_subclass(type("Fine", (torch.Tensor,), {}))
            return 1  # @stop

        print("went on", show())
    """)
    d = debug(script, "stop")
    d.stop()
    variables = d.children(d.scopes()["Locals"])
    shown = {name: each["value"] for name, each in variables.items()}
    assert shown["fine"] == "f32[2] [1.0, 1.0]"
    assert all(
        "that cannot be read: its own code took over 2 s" in shown[name]
        for name in ("waiting", "spinning", "many")
    )
    assert all("cannot be read" in shown[name] for name in ("raising", "array")), shown
    assert "cannot be read" in str(d.values(d.children(variables["waiting"])["attributes"]))
    assert "attributes" in d.children(variables["raising"]) and d.inline_values()
    process = script_of(d)
    eventually(lambda: process.cpu_percent(0.3) < 25, lambda: "It still spins")
    assert "went on 1" in d.finish()

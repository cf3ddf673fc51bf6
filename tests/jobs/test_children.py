"""`multiprocessing` and `subprocess`: who gets a session, and who stays out of the way."""

import json

import pytest

from checking import finding_of

METHODS = ["fork", "spawn", "forkserver"]
WORKERS = """
    import multiprocessing, os, subprocess, sys

    class Result:
        pass

    def square(x):
        return x * x  # @helper

    def work(method, rank, results=None):
        results and results.put(Result())
        print(method, rank, sorted(set(os.environ) & {"TENSORDBG_START"}), flush=True)  # @work
        if method == "spawn":
            raise ValueError("in a child")  # @raise

    if __name__ == "__main__" and sys.argv[1:]:
        work("subprocess", 0)
    elif __name__ == "__main__":
        for rank, method in enumerate(["fork", "spawn", "forkserver"]):
            context = multiprocessing.get_context(method)
            with context.Pool(1) as pool:
                print(pool.map(square, [2, 3]), flush=True)
            results = context.Queue()
            process = context.Process(target=work, args=(method, rank, results))
            process.start()
            assert type(results.get()) is Result
            process.join()
        subprocess.run([sys.executable, "-c", "print('no session', flush=True)"])
        subprocess.run([sys.executable, __file__, "child"])
        multiprocessing.get_context("fork").Process(target=work, args=("never joined", None), name="last").start()
"""


@pytest.mark.both_pythons
def test_each_child_that_runs_the_users_code_has_a_session(debug, children_of, write):
    script = write(WORKERS)
    d = debug(script, "helper", "work")
    names = ["rank 0", "rank 1", "rank 2", script.path.name, "last"]
    for name, method in zip(names, [*METHODS, "subprocess", "never joined"], strict=True):
        [(found, child)] = children_of(d, 1, "helper", "work").items()
        assert (found, child.stop()["line"], child.text("method")) == (
            name,
            script.line("work"),
            repr(method),
        )
        assert {each["source"]["path"] for each in child.frames} == {str(script.path)}
        if method == "spawn":
            assert (child.go()["line"], child.stopped["reason"]) == (script.line("raise"), "exception")
        child.finish()
    d.finish()
    assert d.stdout.count("[4, 9]\n") == 3 and "subprocess 0 []\nnever joined None []\n" in d.stdout
    assert d.output.count("There is no debugging in the workers of a pool") == 1


def test_a_child_outlives_a_script_that_has_ended_well(debug, children_of, write, folder):
    script = write("""
        import os, subprocess, sys, time

        if not sys.argv[1:]:
            subprocess.Popen([sys.executable, __file__, "child"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            while not os.path.exists("started"):
                time.sleep(0.01)
        else:
            open("started", "w").close()
            open("uploaded", "w").close()  # @upload
    """)
    d = debug(script)
    [child] = children_of(d, 1, "upload").values()
    child.stop()
    d.event("exited")
    d.request("cancel")
    assert not d.events("terminated")
    child.finish()
    d.finish()
    assert (folder / "uploaded").exists()


@pytest.mark.long
def test_children_beyond_the_limit_run_on_without_a_session(debug, write):
    d = debug(
        write("""
        import multiprocessing

        def work():
            print("running", flush=True)

        for _ in range(65):
            multiprocessing.get_context("fork").Process(target=work).start()
    """)
    )
    while "running" not in d.stdout:
        d.event("output")
    assert "At most 64 children" in d.output
    assert len([each for each in d.log if each.get("command") == "startDebugging"]) == 64


def test_subprocess_chooses_all_children_or_none(debug, children_of, write):
    script = write(WORKERS)
    assert "never joined" in debug(script, "helper", "work", subProcess=False).finish()
    unable = debug(script, "work", capabilities={"supportsStartDebuggingRequest": False})
    assert unable.finish().count("runs without the debugger") == 1
    d = debug(script, subProcess=True)
    [worker] = children_of(d, 1, "helper").values()
    assert (worker.stop()["line"], worker.text("x")) == (script.line("helper"), "2")


TRAINERS = """
    import copy, sys
    import torch
    import torch.multiprocessing as mp

    def train(rank, model=None):
        model = copy.deepcopy(model) or torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(3):
            y = model(torch.ones(2, 4)).abs()  # @model
            loss = torch.log(y * (rank + step != 3)).sum()  # @log
            loss.backward()
            optimizer.step()

    if __name__ == "__main__":
        torch.set_num_threads(1)
        if sys.argv[1] == "pool":
            with mp.get_context("fork").Pool(2) as pool:
                pool.map(train, [0, 1])
        else:
            model = torch.nn.Linear(4, 1)
            model(torch.ones(4))
            mp.start_processes(train, (model,), nprocs=2, start_method=sys.argv[1])
"""
SLOW_METHODS = [pytest.param(each, marks=pytest.mark.long) for each in METHODS[1:]]


@pytest.mark.parametrize("method", ["fork", *SLOW_METHODS])
def test_f5_stops_at_nodes_and_findings_in_children(debug, children_of, write, method):
    script = write(TRAINERS)
    d = debug(script, args=[method])
    ranks = children_of(d, 2, nodes=[{"name": "op:abs", "hitCondition": "2"}])
    for each in ranks.values():
        assert (each.stop()["line"], each.text("step")) == (script.line("model"), "1")
        assert each.array("out") == pytest.approx(abs(each.array("inputs[0]")))
    assert ranks["rank 1"].go()["line"] == script.line("log")
    assert finding_of(ranks["rank 1"])[1].startswith("log of 0 gives -Inf")
    for each in [*ranks.values(), d]:
        each.finish()


@pytest.mark.parametrize("method", ["pool", pytest.param("fork", marks=pytest.mark.long), *SLOW_METHODS])
def test_check_finds_the_fault_in_a_child(tensordbg, write, folder, method):
    script = write(TRAINERS)
    output = tensordbg("check", "--json", "found.json", "--record", "kept", script.path.name, method).end(1)
    assert [each["line"] for each in json.loads((folder / "found.json").read_text())["findings"]] == [
        script.line("log")
    ]
    assert "Traceback" not in output
    assert (folder / "kept" / "rank-1" / "journal.jsonl").exists() == (method != "pool")


@pytest.mark.long
def test_a_nan_in_shared_weights_is_not_blamed_on_the_optimizer(tensordbg, write):
    script = write("""
        import os, torch

        model = torch.nn.Linear(4, 1).share_memory()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(4):
            model(torch.ones(4)).sum().backward()
            if step == 2 and not os.fork():
                model.weight.data[0, 0] = torch.nan
                os._exit(0)
            step == 2 and os.wait()
            optimizer.step()
    """)
    assert "The shared parameter weight holds NaN or Inf" in tensordbg("check", script.path.name).end(3)


def test_check_is_not_clean_when_a_child_failed_or_went_unwatched(tensordbg, write):
    assert "No finding, but rank 1 failed" in tensordbg("check", write(WORKERS).path.name).end(3)
    script = write("""
        import subprocess, sys

        if sys.argv[1:] != ["child"]:
            subprocess.run([sys.executable, "-E", __file__, "child"])
    """)
    assert "went unwatched" in tensordbg("check", script.path.name).end(3)


def test_the_prompt_says_that_it_does_not_reach_children(tensordbg, write):
    assert "The prompt does not reach child processes" in tensordbg("run", write(WORKERS).path.name).end()

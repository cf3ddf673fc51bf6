"""Recording a fault, and debugging it once the script and its framework are gone."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensordbg as package
from checking import finding_of
from prompts import Opened, column
from recording import opened_in_editor, record, source_in, tensordbg

HERE = Path(__file__).parent
CASES = ["torch_fully_masked_row", "jax_norm_at_zero", "tf1_log_of_underflow", "keras_identical_pair"]


def test_the_bare_environment_has_no_framework(bare_python):
    code = "import importlib.util as u; print([u.find_spec(n) for n in ('torch', 'jax', 'tensorflow')])"
    assert subprocess.check_output([bare_python, "-c", code], text=True) == "[None, None, None]\n"


@pytest.mark.parametrize("case", CASES)
def test_the_culprit_with_its_source_and_values(write, folder, bare_python, request, case):
    script = write((HERE.parent / "checks" / "cases" / f"{case}.py").read_text())
    report = record(script, "记录", code=1).stdout
    line, live = script.line("# expect:"), " ".join(report.split())
    script.path.unlink()
    shutil.rmtree(folder / ".tensordbg")

    d = opened_in_editor(folder / "记录", request, bare_python)
    assert (d.frames[0]["source"]["path"], d.frames[0]["line"]) == (str(d.script.path), line)
    assert d.script.lines == script.lines and all("tensordbg/agent" not in str(each) for each in d.frames)
    check, message = finding_of(d)
    assert (check, message in live) == ("nonfinite", True)
    inputs = d.scope("Inputs")
    assert inputs and all(" ".join(f"input {name} {text}".split()) in live for name, text in inputs.items())
    assert not np.isfinite(d.array("out")).all() and any(each["name"].startswith("→") for each in d.frames)

    ask = Opened(folder / "记录", bare_python)
    assert f"nonfinite at {d.node} in run " in ask.greeting and script.lines[line - 1].strip() in ask.greeting
    assert ask("pt $out").split("\n")[0] == f"$out  {d.text('$out')}"
    assert "Finding 1: nonfinite" in ask("runs") and "the graph alone" in ask("runs")
    ask.close()
    assert sorted(each.name for each in folder.iterdir()) == ["记录"]


FAULT_ACROSS_RUNS = """
    import jax, jax.numpy as jnp

    TOKEN = "a secret"[::-1]

    @jax.jit
    def shrink(x, token=TOKEN):
        def body(h, _):
            h = h - 1  # @body
            return h, None
        return jax.lax.scan(body, x, length=3)[0]

    @jax.jit
    def loss_of(x):
        logs = jnp.log(x)  # @log
        return logs.sum()  # @sum

    x = jnp.array([20.0, 9.0])
    for step in range(5):
        x = shrink(x)
        loss_of(x)
"""


def test_stepping_breakpoints_and_commands(write, folder, request):
    script = write(FAULT_ACROSS_RUNS)
    record(script, "记录", "--record-runs", "1,3-4", code=1)
    assert not any(b"terces a" in each.read_bytes() for each in folder.glob("记录/runs/*"))
    recording = package.load(folder / "记录")
    assert dict(recording.health) == dict.fromkeys(range(1, 6), "clean") | {6: "finding"}
    assert [(each.number, each.title) for each in recording.runs if each.title != "eager code"] == [
        (1, "shrink"),
        (3, "shrink"),
        (4, "loss_of"),
        (6, "loss_of"),
    ]

    d = opened_in_editor(folder / "记录", request)
    assert (d.where, d.text("run"), d.hover("x", "log", "log(")) == (
        ("loss_of/log", script.line("log")),
        "6",
        "f32[2] [11.0, 0.0]",
    )
    assert d.go("stepIn")["line"] == script.line("sum")
    assert d.go("stepBack")["line"] == script.line("log") and finding_of(d)[0] == "nonfinite"
    d.break_on_lines({"line": "body", "hitCondition": "5"}, {"line": "log", "logMessage": "logs {logs}"})
    d.text("runs 1", "repl")
    d.stop()
    assert d.go()["name"].endswith("iteration 1") and d.text("run") == "3"
    assert (d.text("h"), d.hover("h", "body", "= ")) == (
        "f32[2] [15.0, 4.0] (iteration 1)",
        "f32[2] [16.0, 5.0] (iteration 1)",
    )
    assert d.go("stepOut")["name"].startswith("shrink/scan") and d.text("out") == "f32[2] [14.0, 3.0]"
    assert d.go()["line"] == script.line("log") and d.stopped["reason"] == "exception"
    assert "logs f32[2] [2.6390574, 1.0986123]\n" in d.output
    assert d.go()["line"] == script.line("sum") and "The recording ends here" in d.output

    ask = Opened(folder / "记录")
    assert ask("runs 2").startswith("Paused at loss_of/") and "not kept" in ask("lt")
    assert ask("runs 50").startswith("Run 50 was not kept. 记录 has: 1-4, 6")
    ask("runs 3")
    assert "Paused after run 3" in ask("run")
    assert ask("pt body/sub -n 1").startswith("body/sub:0 (-n 1 of 0 to 2)  f32[2] [15.0, 4.0]")
    assert ask("pf x").startswith("x  f32[2] [17.0, 6.0]")
    assert "# @body\n     └ body/sub" in ask(f"ps '{script.path.name}'")
    assert column(ask("run -f has_inf_or_nan"), "tensor") == ["loss_of/log:0", "loss_of/reduce_sum:0"]
    assert ask("inject $out 1.0") == "This run is a recording, in which nothing can be changed."
    ask(f"break '{script.path.name}:{script.line('sum')}'")
    ask("runs 4")
    assert ask("continue").startswith("Paused at loss_of/reduce_sum in run 4")
    assert ask("runs -f 1").startswith("nonfinite at loss_of/log in run 6")
    ask.close()


def test_an_error_is_recorded_with_its_inputs(write, folder):
    record(write("import torch\na = torch.ones(2, 3)\na @ (a * 2)\n"), "记录", code=1)
    ask = Opened(folder / "记录")
    assert ask.greeting.startswith("error at matmul in run 1\nmatmul raised RuntimeError")
    assert ask("eval inputs[1].sum()").endswith("f32[] 12.0")
    ask.close()


def test_logpoints_save_under_f5_and_at_the_terminal(debug, write, folder):
    script = write("""
        import torch
        for step in range(5):
            x = torch.full((40,), float(step))
            loss = (x * 2).sum()  # @loss
    """)
    point = {
        "line": "loss",
        "logMessage": "{step}: {loss!save} of {x!save}",
        "condition": "step",
        "hitCondition": "%2",
    }
    d = debug(script, point, record="子/记录")
    assert "2: f32[] 160.0 of f32[40] all 2\n4: f32[] 320.0 of f32[40] all 4\n" in d.finish()
    found = list(package.load(folder / "子" / "记录"))
    assert [(label, each.sum()) for label, each in found] == [
        ("loss", 160),
        ("x", 80),
        ("loss", 320),
        ("x", 160),
    ]

    commands = "break op:mul --hits >3 --log '{out!save}'\ncontinue\n"
    done = tensordbg("run", "--python", d.python, script.path.name, cwd=folder, commands=commands)
    assert f"Saving tensors to the recording {folder / '.tensordbg' / 'recording'}." in done.stdout
    found = list(package.load(folder / ".tensordbg" / "recording"))
    assert [(label, each.tolist()) for label, each in found] == [("mul_3:0", [6] * 40), ("mul_4:0", [8] * 40)]


def test_a_recording_of_version_1(tmp_path, request):
    """`version_1` is what its own copy of train.py gave under `check --record version_1 --record-runs 1`."""
    folder = shutil.copytree(HERE / "version_1", tmp_path / "version_1")
    before = {each: each.stat().st_mtime_ns for each in folder.rglob("*")}
    recording = package.load(folder)
    assert dict(recording.health) == {1: "clean", 2: "clean", 3: "finding"}
    assert [(each.check, each.run, each.node) for each in recording.findings] == [
        ("nonfinite", 3, "loss_of/log")
    ]
    assert_allclose(recording.run(1)["loss_of/log"], np.log([2, 4]), rtol=1e-6)
    assert_array_equal(recording["loss_of/sub:0"], [0, 2])
    [node] = [each for each in recording.run(1).nodes if each.op == "log"]
    script = source_in(folder, "train.py")
    assert (node.file, node.line, node.inputs) == (
        str(script.path),
        script.line("jnp.log"),
        ("loss_of/sub:0",),
    )
    d = opened_in_editor(folder, request, name="train.py")
    assert d.hover("gaps", "jnp.log") == "f32[2] [0.0, 2.0]"
    assert {each: os.stat(each).st_mtime_ns for each in folder.rglob("*")} == before


def test_the_player_ends_with_an_editor_that_is_killed(new_debugger, write):
    d = new_debugger().launch(write(""), recording=str(HERE / "version_1"))
    d.stop()
    player = psutil.Process(d.event("process")["body"]["systemProcessId"])
    for each in {psutil.Process(d.process.pid), *psutil.Process(d.process.pid).children(True)} - {player}:
        each.kill()
    assert not psutil.wait_procs([player], timeout=30)[1] or player.status() == psutil.STATUS_ZOMBIE
